// out = a + s * b, for matrices of one shape and one layout, which may be row-major or
// column-major. Each cache line should be fetched once.
void stream_triad(View2<const float> a, View2<const float> b, float s, View2<float> out) {
  const int64_t rows = out.shape[0], cols = out.shape[1];
  // BEGIN SOLUTION
  // The inner loop takes the axis with the smaller stride, and so walks along cache lines.
  if (out.stride[1] <= out.stride[0]) {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < cols; ++j) out(i, j) = a(i, j) + s * b(i, j);
    }
  } else {
    for (int64_t j = 0; j < cols; ++j) {
      for (int64_t i = 0; i < rows; ++i) out(i, j) = a(i, j) + s * b(i, j);
    }
  }
  // END SOLUTION
}
