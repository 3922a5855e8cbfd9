// The indices of the largest values, as many as `chosen` has room for, in rising order of index.
// Of equal values, the lower index is chosen first. No value is NaN.
//   values [n]   chosen [count], with 1 <= count <= n

void top_indices(View1<const float> values, View1<int> chosen) {
  const int64_t n = values.shape[0], count = chosen.shape[0];
  // BEGIN SOLUTION
  std::vector<int> order(n);
  for (int i = 0; i < n; ++i) order[i] = i;
  const auto comes_first = [&](int a, int b) {
    return values(a) != values(b) ? values(a) > values(b) : a < b;
  };
  // It moves the winners to the front, in no order, and takes time in proportion to n.
  std::nth_element(order.begin(), order.begin() + count - 1, order.end(), comes_first);
  std::sort(order.begin(), order.begin() + count);
  for (int64_t i = 0; i < count; ++i) chosen(i) = order[i];
  // END SOLUTION
}
