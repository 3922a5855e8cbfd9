// Stores value in row i and column j of a matrix laid out as for read_2d.
void write_2d(float* data, int64_t row_stride, int64_t col_stride, int64_t i, int64_t j,
              float value) {
  // BEGIN SOLUTION
  data[i * row_stride + j * col_stride] = value;
  // END SOLUTION
}
