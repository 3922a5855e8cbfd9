// Each of these fails on a GPU.
#include <cstdio>
__global__ void big(float* o) {
  __shared__ float s[16384];
  extern __shared__ float d[];
  s[threadIdx.x] = 1;
  d[0] = 0;
  o[0] = s[threadIdx.x];
}
__global__ void mixed(float* o) {
  __shared__ float s[8192];
  s[0] = 1;
  o[0] = s[0];
}
__global__ void unused(float* o, int n) {
  __shared__ float s[16384];
  if (n) {
    s[0] = 1;
    o[0] = s[0];
  } else
    o[0] = 0;
}
__global__ void w(float* o) { o[0] = 1; }
int main() {
  float* o;
  cudaMalloc(&o, 4);
  cudaFuncSetAttribute(big, cudaFuncAttributeMaxDynamicSharedMemorySize, 1024);
  big<<<1, 1, 16>>>(o);
  printf("64 KiB static after opt-in: %s\n", cudaGetErrorName(cudaGetLastError()));
  printf("32 KiB static + 163 KiB opt-in: %s\n",
         cudaGetErrorName(
             cudaFuncSetAttribute(mixed, cudaFuncAttributeMaxDynamicSharedMemorySize, 163 * 1024)));
  unused<<<1, 1>>>(o, 0);
  printf("untouched 64 KiB static: %s\n", cudaGetErrorName(cudaGetLastError()));
  printf("%s %s\n", cudaGetErrorName(cudaErrorNotReady), cudaGetErrorName(cudaErrorNoDevice));
  cudaEvent_t a, b;
  cudaEventCreateWithFlags(&a, cudaEventDisableTiming);
  cudaEventCreateWithFlags(&b, cudaEventDisableTiming);
  cudaEventRecord(a);
  cudaEventRecord(b);
  float ms;
  printf("DisableTiming: %s\n", cudaGetErrorName(cudaEventElapsedTime(&ms, a, b)));
  float* m;
  cudaMallocManaged(&m, 4);
  w<<<1, 1>>>(m);
  cudaEventSynchronize(a);
  printf("old event, managed read %g\n", m[0]);
  float* o2;
  cudaMalloc(&o2, 4);
  w<<<1, 1>>>(m);
  cudaMemcpy(o2, o, 4, cudaMemcpyDeviceToDevice);
  printf("D2D, managed read %g\n", m[0]);
  cudaFree(o);
  cudaFree(o2);
  cudaFree(m);
}
