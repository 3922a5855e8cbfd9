// CUDA's language: variables, warp operations and atomics.
#include <utility>

#include "accesses.h"

using namespace emulator;

namespace {

// Between an atomic's read and its write the path is set aside, so that the thread cannot yield.
Step* step_before_atomic;

void observe_atomics(Range bytes) {
  Region* region = memory.at(bytes.begin);
  if (!region || !region->histories.size) return;
  if (!region->data.holds(bytes.begin) || !region->data.holds(bytes.end() - 1)) return;
  for (History* history = region->history(bytes.begin); history <= region->history(bytes.end() - 1);
       ++history) {
    ordering.observe_atomics(*history, running->id);
  }
}

}  // namespace

void attnlab_cuda_variable(const volatile void* address, size_t bytes, const char* name,
                           Space space) {
  const Range data = {reinterpret_cast<Address>(address), bytes};
  if (space == Space::host_constant) return void(host_constants[data.begin] = name);
  const size_t guard = space == Space::shared ? attnlab_cuda::kSharedGuardBytes : 0;
  Region& region = memory.add(space, name, {data.begin - guard, bytes + 2 * guard}, data);
  region.mark(data, kWritten);
  region.writable = space != Space::constant;
  region.is_only_a_symbol = space == Space::global || space == Space::constant;
  static size_t constant_bytes = 0;
  if (space == Space::constant && (constant_bytes += bytes) > kCard.totalConstMem) {
    report.stop(finding("constant-limit").text("name", name).add("bytes", constant_bytes));
  }
}

void* attnlab_cuda_dynamic_shared(const char* name) {
  Region& region = dynamic_shared();
  region.name = name;
  return reinterpret_cast<void*>(region.data.begin);
}

bool attnlab_cuda_on_device() { return running; }

// It only goes forward, and fast, so that a kernel that waits for it soon ends.
int64_t attnlab_cuda_clock() {
  device_thread();
  report.note("no-clock");
  return launch->clock += 1 << 10;
}

// emulator/refusals.py points calls of pthread_create and its kin here.
EXPORT void attnlab_cuda_refuse_thread() {
  attnlab_cuda_refuse("A second host thread or process (std::thread, pthread_create, fork)");
}

void attnlab_cuda_refuse(const char* name) { report.stop(finding("refused").text("name", name)); }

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

void attnlab_cuda_result_unused() {
  if (running) running->ignores_result = true;
}

void attnlab_cuda_atomic_only_stores() {
  Thread& self = device_thread();
  self.ignores_result = self.only_stores = true;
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
  if (Region* region = memory.at(address); region && std::exchange(running->only_stores, false)) {
    if (region->space == Space::shared && region->entered_at != ordering.block_tick) enter(*region);
    if (!region->find({address, bytes}, kAbsent)) region->mark({address, bytes}, kWritten);
  }
  if (!std::exchange(running->ignores_result, false)) observe_atomics({address, bytes});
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
