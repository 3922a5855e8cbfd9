// The largest few of many values, found without sorting the many.

// BEGIN SOLUTION
// A value that at least `count` of the values reach, and seldom many more. They are dealt into
// 2 * count or more piles, and it is the count-th largest of the piles' largest.
float bar_for(const float* values, int64_t size, int64_t count) {
  const int64_t piles = (2 * count / vec::width + 1) * vec::width;
  if (size < 2 * piles) return -INFINITY;
  std::vector<float> tops(piles, -INFINITY);
  for (int64_t j0 = 0; j0 + piles <= size; j0 += piles) {
    for (int64_t n = 0; n < piles; n += vec::width) {
      vec::store(&tops[n], vec::max(vec::load(values + j0 + n), vec::load(&tops[n])));
    }
  }
  std::nth_element(tops.begin(), tops.end() - count, tops.end());
  return tops[piles - count];
}

// The indices of the `count` largest values, rising. A tie goes to the lower index, and a NaN is
// never chosen.
std::vector<int64_t> top_of(const float* values, int64_t size, int64_t count) {
  if (count == 0) return {};
  const float bar = bar_for(values, size, count);
  std::vector<int64_t> indices;
  indices.reserve(2 * count);
  int64_t j = 0;
  for (; j + 64 <= size; j += 64) {
    uint64_t reached = 0;  // a bit for each value
    for (int n = 0; n < 64; n += vec::width) {
      reached |= uint64_t{vec::lanes_at_least(vec::load(values + j + n), bar)} << n;
    }
    for (; reached; reached &= reached - 1) indices.push_back(j + __builtin_ctzll(reached));
  }
  for (; j < size; ++j) {
    if (values[j] >= bar) indices.push_back(j);
  }
  if (int64_t(indices.size()) <= count) return indices;

  std::vector<float> best(indices.size());
  for (size_t n = 0; n < best.size(); ++n) best[n] = values[indices[n]];
  std::nth_element(best.begin(), best.end() - count, best.end());
  const float least = *(best.end() - count);
  int64_t ties = std::count(best.end() - count, best.end(), least), kept = 0;
  for (int64_t index : indices) {
    if (values[index] > least || (values[index] == least && ties-- > 0)) indices[kept++] = index;
  }
  indices.resize(count);
  return indices;
}
// END SOLUTION
