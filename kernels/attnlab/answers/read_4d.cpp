// The element at batch b, head h, position i and component d.
// stride[0] to stride[3] are the steps along those four axes, in floats.
float read_4d(const float* data, const int64_t* stride, int64_t b, int64_t h, int64_t i,
              int64_t d) {
  // BEGIN SOLUTION
  return data[b * stride[0] + h * stride[1] + i * stride[2] + d * stride[3]];
  // END SOLUTION
}
