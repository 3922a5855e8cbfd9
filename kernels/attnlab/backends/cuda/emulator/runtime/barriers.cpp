// The ways in which device code arrives at a barrier, and waits for one.
#include "accesses.h"

using namespace emulator;

namespace {

bool wait_at(Barrier& barrier, uint64_t phase, BarrierWait how, Caller caller) {
  Thread& self = device_thread();
  self.barrier = &barrier, self.phase = phase, self.how = how;
  return launch->wait(State::at_barrier, caller);
}

// Returns the phase that it arrived in.
uint64_t arrive_at(Barrier& barrier, int64_t count, Caller caller) {
  if (count < 1 || count > barrier.pending) {
    launch->fault(cudaErrorLaunchFailure,
                  finding("too-many-arrivals").add("count", count).add("pending", barrier.pending));
  }
  const uint64_t phase = barrier.phase;
  if (barrier.arrive(running->id, count)) {
    ++launch->sites[launch->sites.at(caller, Op::barrier, nullptr)].requests;
  }
  return phase;
}

// Its state is kept apart, but its eight bytes are checked: init writes them, and the rest read.
template <Op op>
Address touch_mbarrier(const void* pointer, Caller caller) {
  device_thread();
  const Address address = reinterpret_cast<Address>(pointer);
  const Region* region = memory.at(address);
  if (!region || region->space != Space::shared) {
    attnlab_cuda_refuse("A barrier object outside shared memory");
  }
  if (address % 8) {
    launch->fault(cudaErrorMisalignedAddress, access_finding("misaligned", address, 8, op, region));
  }
  device_access<op>(address, 8, caller, false);
  return address;
}

Barrier& mbarrier(const void* pointer, Caller caller) {
  device_thread();
  Barrier* barrier = launch->barriers.find(reinterpret_cast<Address>(pointer));
  if (!barrier && attnlab_cuda_space_of(pointer) == Space::shared) {
    launch->fault(cudaErrorLaunchFailure, finding("unset-barrier"));
  }
  touch_mbarrier<Op::read>(pointer, caller);
  return *barrier;
}

// By the parity of the phase, as a thread may post again before a slower one has read.
std::array<uint64_t, attnlab_cuda::kTileWords> posted[2][kMaxThreads];

}  // namespace

int attnlab_cuda_barrier(bool vote) {
  Barrier& barrier = Barriers::of_whole_block[0];
  barrier.votes += vote;
  wait_at(barrier, 0, BarrierWait::aligned, CALLER);
  return barrier.completed_votes;
}

int attnlab_cuda_named_barrier(unsigned number, unsigned count, bool waits, bool vote) {
  const int lane = device_thread().id % kWarp;
  if (number >= Barriers::kNamed || count % kWarp || (!count && !waits)) {
    launch->fault(cudaErrorLaunchFailure,
                  finding("named-barrier").add("number", number).add("count", count));
  }
  if (!count) {
    Barrier& barrier = Barriers::of_whole_block[number];
    barrier.votes += vote;
    wait_at(barrier, 0, BarrierWait::anywhere, CALLER);
    return barrier.completed_votes;
  }
  // A warp arrives as one, and counts for 32 however many of its lanes have exited.
  running->op = WarpOp::ballot, running->mask = ~0u, running->value = 1;
  const uint32_t alive = launch->wait(State::at_warp_op, CALLER);
  const int exited = lane == __builtin_ctz(alive) ? kWarp - __builtin_popcount(alive) : 0;
  Barrier& barrier = launch->barriers.counting(number, count);
  barrier.votes += vote;
  const uint64_t phase = arrive_at(barrier, 1 + exited, CALLER);
  if (waits) wait_at(barrier, phase, BarrierWait::anywhere, CALLER);
  return barrier.completed_votes;
}

const void* attnlab_cuda_tile_barrier(unsigned size, const void* value, size_t bytes) {
  const uint32_t id = device_thread().id, first = id / size * size;
  Barrier& barrier = launch->barriers.counting(Barriers::kNamed + first + size / 2, size);
  auto* slots = posted[barrier.phase % 2];
  if (bytes) memcpy(&slots[id], value, bytes);
  wait_at(barrier, arrive_at(barrier, 1, CALLER), BarrierWait::anywhere, CALLER);
  return slots + first;
}

void attnlab_cuda_tile_read(const void* slots, unsigned rank, void* value, size_t bytes) {
  memcpy(value, static_cast<const uint64_t*>(slots) + rank * attnlab_cuda::kTileWords, bytes);
}

bool attnlab_cuda_is_cooperative() { return device_thread(), launch->configuration.is_cooperative; }

void attnlab_cuda_grid_barrier() {
  if (!attnlab_cuda_is_cooperative())
    launch->fault(cudaErrorLaunchFailure, finding("not-cooperative"));
  wait_at(Barriers::of_grid, 0, BarrierWait::anywhere, CALLER);
}

void attnlab_cuda_mbarrier_init(void* pointer, int64_t count) {
  launch->barriers.init(touch_mbarrier<Op::write>(pointer, CALLER), count);
}

uint64_t attnlab_cuda_mbarrier_arrive(const void* pointer, int64_t count, bool drops) {
  Barrier& barrier = mbarrier(pointer, CALLER);
  barrier.expected -= drops * count;
  return arrive_at(barrier, count, CALLER);
}

bool attnlab_cuda_mbarrier_wait(const void* pointer, uint64_t phase, bool polls) {
  Barrier& barrier = mbarrier(pointer, CALLER);
  // Only the parity counts: it names the phase that is going on, or else the one before.
  const uint64_t awaited = barrier.phase - (barrier.phase ^ phase) % 2;
  return wait_at(barrier, awaited, polls ? BarrierWait::polling : BarrierWait::anywhere, CALLER);
}

void attnlab_cuda_mbarrier_tie_copies(const void* pointer) {
  Barrier& barrier = mbarrier(pointer, CALLER);
  running->copies.tie_to(&barrier, barrier.phase);
  barrier.has_copies = true;
}
