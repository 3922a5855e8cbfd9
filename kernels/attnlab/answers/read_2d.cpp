// The element in row i and column j of a matrix whose element (0, 0) is data[0].
// One step down a column moves row_stride floats; one step along a row, col_stride floats.
float read_2d(const float* data, int64_t row_stride, int64_t col_stride, int64_t i, int64_t j) {
  // BEGIN SOLUTION
  return data[i * row_stride + j * col_stride];
  // END SOLUTION
}
