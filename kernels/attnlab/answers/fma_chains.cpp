// Applies x[n] = x[n] * a + b to each of the `size` neighbouring floats of x, `steps` times over.
// Use vec::fma, keep at least 8 independent ones in flight, and fetch x from memory only once.
void fma_chains(float* x, int64_t size, float a, float b, int64_t steps) {
  // BEGIN SOLUTION
  constexpr int chains = 12;  // with a and b, that fills 14 of 16 vector registers
  constexpr int block = chains * vec::width;
  const Vec a_lanes = vec::broadcast(a), b_lanes = vec::broadcast(b);
  int64_t n = 0;
  for (; n + block <= size; n += block) {
    Vec value[chains];
    for (int c = 0; c < chains; ++c) value[c] = vec::load(x + n + c * vec::width);
    for (int64_t step = 0; step < steps; ++step) {
      for (int c = 0; c < chains; ++c) value[c] = vec::fma(value[c], a_lanes, b_lanes);
    }
    for (int c = 0; c < chains; ++c) vec::store(x + n + c * vec::width, value[c]);
  }
  // The floats that do not fill a block.
  for (int64_t step = 0; step < steps; ++step) {
    for (int64_t rest = n; rest < size; ++rest) x[rest] = x[rest] * a + b;
  }
  // END SOLUTION
}
