// Inline PTX, each instruction beside what the ISA says that it gives.
#include <cuda_fp16.h>
#include <stdint.h>

#include "check.cuh"

__device__ int wrong;
#define EXPECT(condition) \
  if (!(condition)) atomicAdd(&wrong, 1), printf("line %d\n", __LINE__)

__global__ void in_registers(uint32_t seven, float three) {
  uint32_t r, s;
  int i;
  uint64_t l;
  uint16_t h;
  float f;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(f) : "f"(three));
  EXPECT(fabsf(f - 8) < 1e-5f);
  asm("{ .reg .f32 t; lg2.approx.f32 t, %1; fma.rn.f32 %0, t, 0f40000000, 1.0; }"
      : "=f"(f)
      : "f"(three + 1));
  EXPECT(fabsf(f - 5) < 1e-5f);
  asm("mul.wide.s32 %0, %1, -2;" : "=l"(l) : "r"(seven));
  EXPECT(int64_t(l) == -14);
  asm("mul.hi.u32 %0, %1, 0x80000000;" : "=r"(r) : "r"(seven));
  EXPECT(r == 3);
  asm("shr.s32 %0, %2, 40; shl.b32 %1, %2, 32;" : "=r"(i), "=r"(r) : "r"(-int(seven)));
  EXPECT(i == -1 && r == 0);
  asm("bfe.s32 %0, %1, 1, 2;" : "=r"(i) : "r"(seven));
  EXPECT(i == -1);
  asm("bfi.b32 %0, %1, 0xff00, 7, 2;" : "=r"(r) : "r"(seven - 2));
  EXPECT(r == 0xfe80);
  asm("lop3.b32 %0, %1, 12, 16, %2;" : "=r"(r) : "r"(seven), "n"((0xf0 & 0xcc) | 0xaa));
  EXPECT(r == 20);
  asm("prmt.b32 %0, %1, 0x80, 0xc410;" : "=r"(r) : "r"(seven));
  EXPECT(r == 0xff800007);
  asm("{ .reg .pred p, q; setp.ltu.f32 p|q, %1, 2.0; selp.u32 %0, 1, 2, q; @p add.u32 %0, %0, 8; }"
      : "=r"(r)
      : "f"(three));
  EXPECT(r == 1);
  asm("{ .reg .pred p; mov.u32 %0, 0; NEXT: add.u32 %0, %0, 2; setp.lt.u32 p, %0, %1; @p bra NEXT; "
      "}"
      : "=r"(r)
      : "r"(seven));
  EXPECT(r == 8);
  asm("{ .reg .b32 t; mov.b32 t, 1; { .reg .b32 t; mov.b32 t, 2; } mov.b32 %0, t; }" : "=r"(r));
  EXPECT(r == 1);

  asm("cvt.rn.f16x2.f32 %0, %1, 1.0;" : "=r"(r) : "f"(three));
  EXPECT(r == 0x42003c00);
  asm("fma.rn.f16x2 %0, %1, %1, %1;" : "=r"(s) : "r"(r));
  EXPECT(s == 0x4a004000);
  asm("{ .reg .b16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(f) : "r"(r));
  EXPECT(f == 3);
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(three));
  EXPECT(h == 0x4040);
  asm("cvt.rmi.s32.f32 %0, %2; cvt.rzi.u32.f32 %1, %2;" : "=r"(i), "=r"(r) : "f"(-three / 2));
  EXPECT(i == -2 && r == 0);
  asm("mov.b64 %0, {%1, %2};" : "=l"(l) : "r"(seven), "r"(1));
  EXPECT(l == 0x100000007);
}

__global__ void in_a_warp(const uint4* from, uint32_t* count) {
  __shared__ uint4 staged[32];
  uint32_t lane, below, a, b, c, d;
  asm("mov.u32 %0, %%laneid; mov.u32 %1, %%lanemask_lt;" : "=r"(lane), "=r"(below));
  EXPECT(lane == threadIdx.x && __popc(below) == lane);
  asm volatile("ld.global.nc.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
               : "l"(from + lane));
  const uint32_t to = __cvta_generic_to_shared(staged);
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4}; bar.warp.sync -1;" ::"r"(to + 16 * lane),
               "r"(a), "r"(b), "r"(c), "r"(d)
               : "memory");
  asm volatile("ld.shared.u8 %0, [%1 + 8];" : "=r"(a) : "r"(to + 16 * (31 - lane)) : "memory");
  EXPECT(a == 4 * (31 - lane) + 2);

  asm volatile("{ .reg .pred p; shfl.sync.up.b32 %0|p, %2, 1, 0x1800, -1; selp.u32 %1, 1, 0, p; }"
               : "=r"(a), "=r"(b)
               : "r"(lane));
  EXPECT(b == (lane % 8 > 0) && a == lane - b);
  asm volatile("redux.sync.max.u32 %0, %1, -1;" : "=r"(a) : "r"(lane));
  EXPECT(a == 31);
  asm volatile("{ .reg .pred p; setp.lt.u32 p, %1, 5; bar.red.popc.u32 %0, 3, p; }"
               : "=r"(a)
               : "r"(lane));
  EXPECT(a == 5);
  asm volatile("red.global.add.u32 [%0], 2;" ::"l"(count) : "memory");
  const uint32_t row = lane / 4, column = lane % 4 * 2;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;"
               : "=r"(a)
               : "r"((8 * row + column) * 0x10001 + 0x10000));
  EXPECT(a == (8 * column + row) * 0x10001 + 0x80000);
}

__device__ int left(int i, int k) { return (5 * i + k * k) % 7 - 3; }
__device__ int right(int k, int j) { return (3 * k + j * k + j) % 5 - 2; }
__device__ int product(int i, int j, int depth) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) sum += left(i, k) * right(k, j);
  return sum;
}

// The layouts are written out from the ISA's figures, with g for groupID and t for the rest.
__global__ void on_tensor_cores() {
  const int g = threadIdx.x / 4, t = threadIdx.x % 4;
  const auto bits = [](int x) { return __float_as_uint(x); };
  float f[4] = {};
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3])
      : "r"(bits(left(g, t))), "r"(bits(left(g + 8, t))), "r"(bits(left(g, t + 4))),
        "r"(bits(left(g + 8, t + 4))), "r"(bits(right(t, g))), "r"(bits(right(t + 4, g))));
  for (int i = 0; i < 4; ++i) EXPECT(f[i] == product(g + i / 2 * 8, 2 * t + i % 2, 8));

  const auto pair = [](int low, int high) {
    return __half_as_ushort(__int2half_rn(low)) | uint32_t(__half_as_ushort(__int2half_rn(high)))
                                                      << 16;
  };
  uint32_t h[2] = {};
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3}, {%4}, {%0, %1};"
      : "+r"(h[0]), "+r"(h[1])
      : "r"(pair(left(g, 2 * t), left(g, 2 * t + 1))),
        "r"(pair(left(g + 8, 2 * t), left(g + 8, 2 * t + 1))),
        "r"(pair(right(2 * t, g), right(2 * t + 1, g))));
  for (int i = 0; i < 4; ++i)
    EXPECT(float(__ushort_as_half(h[i / 2] >> i % 2 * 16)) ==
           product(g + i / 2 * 8, 2 * t + i % 2, 8));

  uint32_t a[4] = {}, b[2] = {};
  for (int i = 0; i < 16; ++i)
    a[i / 4] |= (left(g + i / 4 % 2 * 8, 4 * t + i % 4 + i / 8 * 16) & 255u) << i % 4 * 8;
  for (int i = 0; i < 8; ++i)
    b[i / 4] |= (right(4 * t + i % 4 + i / 4 * 16, g) & 255u) << i % 4 * 8;
  int n[4] = {};
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, "
      "%9}, {%0, %1, %2, %3};"
      : "+r"(n[0]), "+r"(n[1]), "+r"(n[2]), "+r"(n[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  for (int i = 0; i < 4; ++i) EXPECT(n[i] == product(g + i / 2 * 8, 2 * t + i % 2, 32));

  double d[2] = {0.5, 0.5};
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
               : "+d"(d[0]), "+d"(d[1])
               : "d"(double(left(g, t))), "d"(double(right(t, g))));
  for (int i = 0; i < 2; ++i) EXPECT(d[i] == 0.5 + product(g, 2 * t + i, 4));
}

int main() {
  uint32_t host[128], counted;
  int failures;
  for (int i = 0; i < 128; ++i) host[i] = i;
  Buffer<uint32_t> from(host, 128), count(1);
  count.zero();
  in_registers<<<1, 1>>>(7, 3);
  in_a_warp<<<1, 32>>>(reinterpret_cast<uint4*>(from.get()), count);
  on_tensor_cores<<<1, 32>>>();
  count.read(&counted);
  CHECK(cudaMemcpyFromSymbol(&failures, wrong, sizeof failures));
  return verdict(failures + (counted != 64));
}
