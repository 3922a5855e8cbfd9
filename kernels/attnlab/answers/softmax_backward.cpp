// The gradient of the scores, from the probabilities and their gradient. Each row is one softmax.
//   p, dp, ds [rows, Lk]

void softmax_backward(View2<const float> p, View2<const float> dp, View2<float> ds) {
  const int64_t rows = p.shape[0], Lk = p.shape[1];
  // BEGIN SOLUTION
  for (int64_t i = 0; i < rows; ++i) {
    float delta = 0.0f;
    for (int64_t j = 0; j < Lk; ++j) delta += p(i, j) * dp(i, j);
    for (int64_t j = 0; j < Lk; ++j) ds(i, j) = p(i, j) * (dp(i, j) - delta);
  }
  // END SOLUTION
}
