// CUDA's language: launches, variables, barriers, warp operations, atomics and 16-bit floats.
#include <cmath>
#include <utility>

#include "accesses.h"

using namespace emulator;

namespace {

// A stack, because a kernel's arguments may themselves come from a launch.
std::vector<Configuration> configurations;

// Between an atomic's read and its write the path is set aside, so that the thread cannot yield.
Step* step_before_atomic;

bool fits(dim3 size, dim3 most) { return size.x <= most.x && size.y <= most.y && size.z <= most.z; }
bool is_empty(dim3 size) { return !size.x || !size.y || !size.z; }

// Why a GPU would refuse this launch, or null.
const char* refusal(Configuration launch, unsigned max_threads, size_t dynamic_limit) {
  const uint64_t threads = uint64_t{launch.block.x} * launch.block.y * launch.block.z;
  if (is_empty(launch.grid) || is_empty(launch.block)) return "empty";
  if (!fits(launch.block, kMaxBlock) || threads > kMaxThreads) return "block";
  if (!fits(launch.grid, kMaxGrid)) return "grid";
  if (threads > max_threads) return "bounds";
  return launch.dynamic_bytes > dynamic_limit ? "shared" : nullptr;
}

void resize_dynamic_shared(size_t bytes) {
  Region& region = dynamic_shared();
  region.mark(region.data, kAbsent);
  unmap(region.histories);
  region.histories = {}, region.grain = 2, region.data.size = bytes;
}

// On the host, a __device__ variable's name is only a handle. Its address there is no device
// pointer, and a kernel that follows it faults.
void check_arguments(const attnlab_cuda::Body& body) {
  for (size_t word = 0; word < body.closure_bytes / sizeof(Address); ++word) {
    Address address;
    memcpy(&address, static_cast<const Address*>(body.closure) + word, sizeof address);
    if (const Region* region = memory.at(address); region && region->is_only_a_symbol) {
      report.add_finding(finding("symbol-as-pointer")
                             .text("call", "the launch")
                             .raw("region", region->describe().str()));
      device.sticky_error = cudaErrorIllegalAddress;
    }
  }
}

}  // namespace

void attnlab_cuda_configure(dim3 grid, dim3 block, size_t shared_bytes, cudaStream_t stream) {
  configurations.push_back({grid, block, shared_bytes, stream});
}

const void* attnlab_cuda_this_kernel() {
  const Address inside = reinterpret_cast<Address>(__builtin_return_address(0));
  return reinterpret_cast<const void*>(inside & -attnlab_cuda::kKernelAlignment);
}

void attnlab_cuda_run(const attnlab_cuda::Body* body) {
  if (running) launch->fault(cudaErrorLaunchFailure, finding("nested-launch"));
  if (configurations.empty()) report.stop(finding("no-configuration").text("kernel", body->name));
  const Configuration configuration = configurations.back();
  configurations.pop_back();
  if (device.admit("the launch", cudaErrorLaunchOutOfResources)) return;

  const auto& limits = device.dynamic_shared_limits;
  const auto raised = limits.find(body->kernel);
  const size_t dynamic_limit = raised == limits.end() ? kSharedBytes : raised->second;
  if (const char* why = refusal(configuration, body->max_threads, dynamic_limit)) {
    device.refuse(cudaErrorInvalidValue,  // CUDA 13's answer, whatever the reason
                  finding("launch")
                      .text("why", why)
                      .text("kernel", body->name)
                      .list("grid_size", xyz(configuration.grid))
                      .list("block_size", xyz(configuration.block))
                      .add("max_threads", body->max_threads)
                      .add("dynamic", configuration.dynamic_bytes)
                      .add("limit", dynamic_limit));
    return;
  }
  check_arguments(*body);
  if (device.sticky_error) return;
  device.check_stream("the launch", configuration.stream);
  resize_dynamic_shared(configuration.dynamic_bytes);
  const size_t shared_limit = raised == limits.end() ? kSharedBytes : kOptInSharedBytes;
  const auto grid = std::make_unique<Launch>(*body, configuration, shared_limit);
  launch = grid.get();
  launch->run();
  launch = nullptr;
}

void attnlab_cuda_variable(const volatile void* address, size_t bytes, const char* name,
                           Space space) {
  const Range data = {reinterpret_cast<Address>(address), bytes};
  const size_t guard = space == Space::shared ? attnlab_cuda::kSharedGuardBytes : 0;
  Region& region = memory.add(space, name, {data.begin - guard, bytes + 2 * guard}, data);
  region.mark(data, kWritten);
  region.writable = space != Space::constant;
  region.is_only_a_symbol = space == Space::global || space == Space::constant;
  static size_t constant_bytes = 0;
  if (space == Space::constant && (constant_bytes += bytes) > kConstantBytes) {
    report.stop(finding("constant-limit").text("name", name).add("bytes", constant_bytes));
  }
}

void* attnlab_cuda_dynamic_shared(const char* name) {
  Region& region = dynamic_shared();
  region.name = name;
  return reinterpret_cast<void*>(region.data.begin);
}

bool attnlab_cuda_on_device() { return running; }

int attnlab_cuda_barrier(bool vote) {
  device_thread().value = vote;
  return launch->wait(State::at_barrier, CALLER);
}

uint64_t attnlab_cuda_warp(WarpOp op, unsigned mask, uint64_t value, int operand, int width) {
  Thread& self = device_thread();
  if (!(mask >> self.id % kWarp & 1)) {
    launch->fault(cudaErrorLaunchFailure,
                  finding("not-in-mask").add("mask", mask).add("lane", self.id % kWarp));
  }
  if (width < 1 || width > kWarp || width & (width - 1)) {
    launch->fault(cudaErrorLaunchFailure, finding("shuffle-width").add("width", width));
  }
  self.op = op, self.mask = mask, self.value = value, self.operand = operand, self.width = width;
  return launch->wait(State::at_warp_op, CALLER);
}

void attnlab_cuda_fence(bool across_blocks) {
  device_thread();
  ordering.fence(across_blocks);
}

uint64_t attnlab_cuda_atomic_begin(void* pointer, size_t bytes, bool compares) {
  const Address address = reinterpret_cast<Address>(pointer);
  if (device_thread().stack.holds(address)) {
    launch->fault(cudaErrorIllegalAddress, finding("local-atomic"));
  }
  if (address % bytes) {
    launch->fault(cudaErrorMisalignedAddress,
                  access_finding("misaligned", address, bytes, Op::atomic, memory.at(address)));
  }
  launch->findings.has_atomics = true;
  if (compares)
    launch->sites[launch->sites.at(CALLER, Op::atomic, memory.at(address))].is_compare_and_swap =
        true;
  device_access<Op::atomic>(address, bytes, CALLER, false);
  ordering.atomic(address, running->id);
  step_before_atomic = std::exchange(cursor.step, nullptr);
  uint64_t old = 0;
  memcpy(&old, pointer, bytes);
  return old;
}

void attnlab_cuda_atomic_commit(void* address, size_t bytes, uint64_t value) {
  memcpy(address, &value, bytes);
  cursor.step = step_before_atomic;
}

void attnlab_cuda_assert_fail(const char* condition, const char* file, unsigned line) {
  if (condition) fprintf(stderr, "%s:%u: Assertion `%s` failed.\n", file, line, condition);
  if (!running) abort();
  launch->fault(condition ? cudaErrorAssert : cudaErrorLaunchFailure, finding("assert"));
}

void attnlab_cuda_not_implemented() {
  launch->fault(cudaErrorLaunchFailure, finding("not-implemented"));
}

// Rounds to the nearest 16-bit float with this many exponent bits, ties to even.
uint16_t attnlab_cuda_narrow(double value, int exponent_bits) {
  if (std::isnan(value)) return 0x7fff;
  const int fraction_bits = 15 - exponent_bits, bias = (1 << (exponent_bits - 1)) - 1;
  const int infinity = ((1 << exponent_bits) - 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = std::max(std::ilogb(value), 1 - bias);
  const int steps = std::rint(std::ldexp(std::fabs(value), fraction_bits - exponent));
  // The leading 1 of `steps` carries into the exponent, as does a fraction that rounds up.
  return sign | std::min(((exponent + bias - 1) << fraction_bits) + steps, infinity);
}

float attnlab_cuda_widen_half(uint16_t bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  float size = fraction ? NAN : INFINITY;
  if (exponent < 31)
    size = (exponent ? (fraction + 1024.0f) * (1 << (exponent - 1)) : fraction) * 0x1p-24f;
  return bits >> 15 ? -size : size;
}

float attnlab_cuda_widen_bfloat16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  memcpy(&value, &wide, sizeof value);
  return value;
}
