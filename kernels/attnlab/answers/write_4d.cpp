// Stores value at (b, h, i, d) of a tensor laid out as for read_4d.
void write_4d(float* data, const int64_t* stride, int64_t b, int64_t h, int64_t i, int64_t d,
              float value) {
  // BEGIN SOLUTION
  data[b * stride[0] + h * stride[1] + i * stride[2] + d * stride[3]] = value;
  // END SOLUTION
}
