// H2D copy counts elements, not bytes.
#include <memory>
#include <stdexcept>
#include <string>
template <class T>
using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
template <class T>
__global__ void add_diagonal(const T* matrix, int64_t cols, int64_t n, Sum<T>* total) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= n) return;
  using Bits = std::conditional_t<std::is_integral_v<T>, unsigned long long, float>;
  atomicAdd(reinterpret_cast<Bits*>(total), Bits(matrix[i * cols + i]));
}
#define CUDA_CHECK(x)                                                                              \
  do {                                                                                             \
    cudaError_t e_ = (x);                                                                          \
    if (e_ != cudaSuccess)                                                                         \
      throw std::runtime_error(std::string(cudaGetErrorName(e_)) + ": " + cudaGetErrorString(e_) + \
                               " at line " + std::to_string(__LINE__));                            \
  } while (0)
struct Free {
  void operator()(void* p) const { cudaFree(p); }
};
template <class T>
std::unique_ptr<T, Free> dev_alloc(size_t n) {
  T* p = nullptr;
  CUDA_CHECK(cudaMalloc((void**)&p, n * sizeof(T)));
  return std::unique_ptr<T, Free>(p);
}
template <class T>
Sum<T> cuda_trace_host(const std::vector<T>& matrix, int64_t rows, int64_t cols) {
  const int64_t n = std::min(rows, cols);
  if (n == 0) return 0;
  auto d_a = dev_alloc<T>(matrix.size());
  auto d_t = dev_alloc<Sum<T>>(1);
  // The bug is in the next line.
  CUDA_CHECK(cudaMemcpy(d_a.get(), matrix.data(), matrix.size(), cudaMemcpyHostToDevice));
  CUDA_CHECK(cudaMemset(d_t.get(), 0, sizeof(Sum<T>)));
  add_diagonal<T><<<(n + 255) / 256, 256>>>(d_a.get(), cols, n, d_t.get());
  CUDA_CHECK(cudaPeekAtLastError());
  CUDA_CHECK(cudaDeviceSynchronize());
  Sum<T> r;
  CUDA_CHECK(cudaMemcpy(&r, d_t.get(), sizeof(r), cudaMemcpyDeviceToHost));
  return r;
}
INSTANTIATE(cuda_trace_host, int, float);
