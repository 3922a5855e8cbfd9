// Directed rounding, 16-bit comparisons, SIMD on bytes, rarer functions, and memory in 3D.
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>

#include "check.cuh"

__device__ int wrong;
#define EXPECT(condition) \
  if (!(condition)) atomicAdd(&wrong, 1), printf("line %d\n", __LINE__)

__global__ void numbers(float one, cudaPitchedPtr volume) {
  EXPECT(__fadd_ru(one, 1e-20f) == 1 + 0x1p-23f && __fadd_rd(one, 1e-20f) == 1);
  EXPECT(__fdiv_rz(-one, 3) == -0x1.555554p-2f && __fdiv_rd(-one, 3) == -0x1.555556p-2f);
  EXPECT(__dsqrt_ru(2 * one) - __dsqrt_rd(2 * one) == 0x1p-52 &&
         __int2float_rz(0x1ffffff) == 0x1fffffe);
  EXPECT(float(__float2half_rz(1e6f * one)) == 65504 && __hisinf(__float2half_ru(65505 * one)));
  EXPECT(float(__int2half_rd(-2049)) == -2050 && float(__float2bfloat16_ru(1.001f)) == 1 + 0x1p-7f);
  EXPECT(__half2short_rd(half(-1.5f)) == -2 && __half2uint_rn(half(-3.0f)) == 0);

  const half2 pair = __halves2half2(CUDART_ONE_FP16, CUDART_NAN_FP16), twos = __float2half2_rn(2);
  EXPECT(__hlt2_mask(pair, twos) == 0xffff && __hbltu2(pair, twos) && !__hbne2(pair, twos));
  EXPECT(__hisnan(__hmax_nan(pair.y, pair.x)) && float(__hfma_sat(twos.x, twos.x, twos.x)) == 1);

  EXPECT(__vaddus4(0xff01ff80, 0x01010080) == 0xff02ffff &&
         __vsubss2(0x80000001, 0x00010002) == 0x8000ffff);
  EXPECT(__vcmpgts4(0x7f80, 0x0101) == 0xff00 && __vsadu4(0x0a00, 0x0103) == 12 &&
         __vabs2(0xffff0002) == 0x10002);
  EXPECT(fabsf(erfinvf(erff(-0.7f * one)) + 0.7f) < 1e-5f &&
         fabs(normcdfinv(0.975) - 1.959964) < 1e-6);
  const cuComplex i = cuCdivf(make_cuComplex(-2, 2), make_cuComplex(2, 2));
  EXPECT(fabsf(i.x) + fabsf(i.y - 1) < 1e-6f &&
         fabsf(sinf(CUDART_PIO4_F) - CUDART_SQRT_HALF_F) < 1e-6f);

  const char* corner = static_cast<char*>(volume.ptr) + (1 * 3 + 2) * volume.pitch;
  EXPECT(corner[0] == 0 && corner[1] == 'g' && corner[2] == 'h');
}

int main() {
  cudaPitchedPtr volume;
  CHECK(cudaMalloc3D(&volume, make_cudaExtent(4, 3, 2)));
  CHECK(cudaMemset3D(volume, 0, make_cudaExtent(4, 3, 2)));
  char letters[] = "abcdefgh";
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = make_cudaPitchedPtr(letters, 2, 2, 2), copy.dstPtr = volume;
  copy.dstPos = make_cudaPos(1, 1, 0), copy.extent = make_cudaExtent(2, 2, 2);
  copy.kind = cudaMemcpyHostToDevice;
  CHECK(cudaMemcpy3D(&copy));
  numbers<<<1, 1>>>(1, volume);
  int failures;
  CHECK(cudaMemcpyFromSymbol(&failures, wrong, sizeof failures));
  CHECK(cudaFree(volume.ptr));
  return verdict(failures);
}
