// The emulated card: its limits, which are those of compute capability 8.0, and its error state.
#pragma once

#include "memory.h"

namespace emulator {

constexpr unsigned kMaxThreads = 1024;
constexpr dim3 kMaxBlock = {1024, 1024, 64}, kMaxGrid = {0x7fffffff, 65535, 65535};
constexpr size_t kSharedBytes = 48 << 10, kOptInSharedBytes = 163 << 10, kConstantBytes = 64 << 10;

struct Device {
  cudaError_t last_error = cudaSuccess;
  cudaError_t sticky_error = cudaSuccess;  // after a kernel's fault, every later call fails
  bool work_was_lost = false;              // so outputs that stay unwritten are not reported
  int64_t syncs = 0;                       // times that the host has waited for the device
  int64_t bytes_to_host = 0;
  std::map<const void*, size_t> dynamic_shared_limits;  // by kernel

  // To test a host function's error checks, the nth call that can fail is made to.
  int64_t failing_call = 0, fallible_calls = 0;

  // What a cell's cudaStream_t parameter holds, if it has one.
  cudaStream_t given_stream = nullptr;

  void check_stream(const char* call, cudaStream_t stream) {
    if (given_stream && !stream) report.add_finding(finding("default-stream").text("call", call));
  }

  cudaError_t fail(cudaError_t error) { return last_error = error; }

  cudaError_t admit(const char* call, cudaError_t injected) {
    if (sticky_error) return fail(sticky_error);
    if (++fallible_calls != failing_call) return cudaSuccess;
    report.add("injected", finding("injected").text("call", call));
    work_was_lost = true;
    return fail(injected);
  }

  cudaError_t refuse(cudaError_t error, const Json& why) {
    report.add_finding(why);
    work_was_lost = true;
    return fail(error);
  }

  cudaError_t synchronise() {
    ++syncs;
    return sticky_error ? fail(sticky_error) : cudaSuccess;
  }
};

inline Device device;

alignas(
    128) inline char dynamic_shared_zone[2 * attnlab_cuda::kSharedGuardBytes + kOptInSharedBytes];

inline Region& dynamic_shared() {
  const Range zone = {reinterpret_cast<Address>(dynamic_shared_zone), sizeof dynamic_shared_zone};
  static Region& region =
      memory.add(Space::shared, "", zone, {zone.begin + attnlab_cuda::kSharedGuardBytes, 0});
  region.is_dynamic = true;
  return region;
}

}  // namespace emulator
