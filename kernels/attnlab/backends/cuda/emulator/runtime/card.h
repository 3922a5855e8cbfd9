// The emulated card is an A100 with 40 GB. backends/cuda/occupancy.py has its SM's numbers too.
#pragma once

#include "report.h"

namespace emulator {

constexpr cudaDeviceProp kCard = [] {
  cudaDeviceProp p = {.name = "NVIDIA A100-SXM4-40GB"};
  const auto fill = [](int* axes, std::initializer_list<int> sizes) {
    for (int size : sizes) *axes++ = size;
  };
  p.major = 8, p.minor = 0, p.multiProcessorCount = 108, p.warpSize = kWarp;
  p.clockRate = 1410000, p.singleToDoublePrecisionPerfRatio = 2;

  p.maxThreadsPerBlock = kMaxThreads, p.maxThreadsPerMultiProcessor = 2048;
  p.maxBlocksPerMultiProcessor = 32, p.regsPerBlock = p.regsPerMultiprocessor = 65536;
  fill(p.maxThreadsDim, {1024, 1024, 64}), fill(p.maxGridSize, {0x7fffffff, 65535, 65535});

  p.sharedMemPerBlock = 48 << 10, p.sharedMemPerBlockOptin = 163 << 10;
  p.sharedMemPerMultiprocessor = 164 << 10, p.reservedSharedMemPerBlock = 1 << 10;
  p.totalGlobalMem = 42298834944, p.totalConstMem = 64 << 10, p.memPitch = 0x7fffffff;
  p.memoryClockRate = 1215000, p.memoryBusWidth = 5120;
  p.l2CacheSize = 40 << 20, p.persistingL2CacheMaxSize = 30 << 20;
  p.accessPolicyMaxWindowSize = (128 << 20) - 4096;

  p.textureAlignment = p.surfaceAlignment = 512, p.texturePitchAlignment = 32;
  p.maxTexture1D = 131072, p.maxTexture1DLinear = 1 << 28;
  p.maxTexture1DMipmap = p.maxTextureCubemap = p.maxSurface1D = p.maxSurfaceCubemap = 32768;
  fill(p.maxTexture2D, {131072, 65536}), fill(p.maxSurface2D, {131072, 65536});
  fill(p.maxTexture2DMipmap, {32768, 32768}), fill(p.maxTexture2DGather, {32768, 32768});
  fill(p.maxTexture2DLinear, {131072, 65000, 2097120}),
      fill(p.maxTexture3DAlt, {8192, 8192, 32768});
  fill(p.maxTexture3D, {16384, 16384, 16384}), fill(p.maxSurface3D, {16384, 16384, 16384});
  fill(p.maxTexture1DLayered, {32768, 2048}), fill(p.maxSurface1DLayered, {32768, 2048});
  fill(p.maxTexture2DLayered, {32768, 32768, 2048}),
      fill(p.maxSurface2DLayered, {32768, 32768, 2048});
  fill(p.maxTextureCubemapLayered, {32768, 2046}), fill(p.maxSurfaceCubemapLayered, {32768, 2046});

  p.asyncEngineCount = 3;
  p.deviceOverlap = p.concurrentKernels = p.streamPrioritiesSupported = p.ECCEnabled = 1;
  p.canMapHostMemory = p.unifiedAddressing = p.managedMemory = p.concurrentManagedAccess = 1;
  p.hostRegisterSupported = p.canUseHostPointerForRegisteredMem = p.memoryPoolsSupported = 1;
  p.globalL1CacheSupported = p.localL1CacheSupported = p.computePreemptionSupported = 1;
  p.cooperativeLaunch = p.cooperativeMultiDeviceLaunch = 1;
  return p;
}();

}  // namespace emulator
