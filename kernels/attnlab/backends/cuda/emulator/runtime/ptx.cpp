// The instructions of PTX that have no counterpart in C++: mma, ldmatrix, cp.async and cvta.
#include "accesses.h"

using namespace emulator;

namespace {

// A shared address is a number for the array, and then an offset into it and its guards.
constexpr int kWindowBits = 22;
std::vector<Region*> windows = {nullptr};

Address from_shared(uint64_t address) {
  const uint64_t window = address >> kWindowBits;
  if (!window || window >= windows.size()) return 0;
  const Address generic = windows[window]->zone.begin + address % (1 << kWindowBits);
  return windows[window]->zone.holds(generic) ? generic : 0;
}

void check_alignment(const char* instruction, Address address, size_t bytes, Op op) {
  if (address % bytes == 0) return;
  launch->fault(cudaErrorMisalignedAddress,
                access_finding("misaligned-row", address, bytes, op, memory.at(address))
                    .text("instruction", instruction));
}

Address shared_operand(const char* instruction, uint64_t address, size_t bytes, Op op) {
  const Address generic = from_shared(address);
  if (!generic) {
    launch->fault(cudaErrorIllegalAddress, finding("not-shared").text("instruction", instruction));
  }
  check_alignment(instruction, generic, bytes, op);
  return generic;
}

void join_the_warp(WarpOp op, MatrixOperands& operands, Caller caller) {
  running->op = op, running->mask = ~0u, running->operands = &operands;
  launch->wait(State::at_warp_op, caller);
}

void read_source(Address from, size_t bytes, size_t source_bytes, Caller caller) {
  check_alignment("cp.async", from, bytes, Op::read);
  const Region* region = memory.at(from);
  if (stacks.holds(from) ||
      (region && (region->space == Space::shared || region->space == Space::constant))) {
    launch->fault(cudaErrorIllegalAddress, finding("not-global"));
  }
  access<Op::read>(reinterpret_cast<void*>(from), source_bytes, caller);
}

}  // namespace

uint64_t attnlab_cuda_ptx_to_shared(const void* pointer) {
  const Address address = reinterpret_cast<Address>(pointer);
  Region* region = memory.at(address);
  if (!region || region->space != Space::shared) return 0;
  const uint64_t window = std::find(windows.begin(), windows.end(), region) - windows.begin();
  if (window == windows.size()) windows.push_back(region);
  return (window << kWindowBits) + (address - region->zone.begin);
}

void* attnlab_cuda_ptx_from_shared(uint64_t address) {
  return reinterpret_cast<void*>(from_shared(address));
}

attnlab_cuda::Space attnlab_cuda_space_of(const void* pointer) {
  const Address address = reinterpret_cast<Address>(pointer);
  const Region* region = memory.at(address);
  return region ? region->space : stacks.holds(address) ? Space::local : Space::unchecked;
}

void* attnlab_cuda_ptx_shared_operand(uint64_t address) {
  return reinterpret_cast<void*>(shared_operand("this instruction", address, 1, Op::read));
}

attnlab_cuda::Four<float> attnlab_cuda_ptx_mma(attnlab_cuda::MmaForm form, uint32_t a0, uint32_t a1,
                                               uint32_t a2, uint32_t a3, uint32_t b0, uint32_t b1,
                                               float c0, float c1, float c2, float c3) {
  ++device_thread().copies.mmas;
  MatrixOperands mine = {form, {a0, a1, a2, a3}, {b0, b1}, {c0, c1, c2, c3}};
  join_the_warp(WarpOp::mma, mine, CALLER);
  return {mine.c[0], mine.c[1], mine.c[2], mine.c[3]};
}

attnlab_cuda::Four<uint32_t> attnlab_cuda_ptx_ldmatrix(uint64_t address, int matrices,
                                                       bool transposes) {
  MatrixOperands mine = {};
  mine.matrices = matrices, mine.transposes = transposes;
  if (int(device_thread().id % kWarp) < 8 * matrices) {  // the other lanes' addresses are ignored
    const Range row = {shared_operand("ldmatrix", address, 16, Op::read), 16};
    device_access<Op::read>(row.begin, row.size, CALLER, false);
    Region& region = *memory.at(row.begin);
    const uint32_t site = launch->sites.at(CALLER, Op::read, &region);
    launch->sites[site].is_ldmatrix = true;
    for (History* history = region.history(row.begin); history < region.history(row.end());
         ++history) {
      for (Stamp& read : history->reads)
        read.bits |= (read.site() == site && read.bits) * Stamp::kByWholeWarp;
    }
    // Unlike a struct, a row has no padding, so every byte must have been written.
    if (region.find(row, kUnwritten)) note_unwritten(region, row, Op::read, site);
    memcpy(mine.row, reinterpret_cast<void*>(row.begin), row.size);
  }
  join_the_warp(WarpOp::ldmatrix, mine, CALLER);
  attnlab_cuda::Four<uint32_t> registers;
  memcpy(&registers, mine.loaded, sizeof registers);
  return registers;
}

void attnlab_cuda_ptx_copy(uint64_t to, uint64_t from, uint32_t bytes, uint32_t source_bytes,
                           uint32_t least_bytes) {
  Copies& copies = device_thread().copies;
  if (bytes < least_bytes || bytes > 16 || bytes & (bytes - 1)) {
    launch->fault(cudaErrorLaunchFailure, finding("copy-size").add("size_given", bytes));
  }
  if (source_bytes > bytes) {
    launch->fault(
        cudaErrorLaunchFailure,
        finding("source-size").add("size_given", int32_t(source_bytes)).add("most", bytes));
  }
  Copy copy = {};
  if (source_bytes) {
    read_source(from, bytes, source_bytes, CALLER);
    memcpy(copy.data, reinterpret_cast<void*>(from), source_bytes);
  }
  copy.to = {shared_operand("cp.async", to, bytes, Op::write), bytes};
  device_access<Op::write>(copy.to.begin, bytes, CALLER, false);
  copy.region = memory.at(copy.to.begin);
  copy.region->mark(copy.to, kInFlight);
  copy.site = launch->sites.at(CALLER, Op::write, copy.region);
  copy.tick = ordering.now(), copy.group = copies.committed, copy.mmas_before = copies.mmas;
  launch->sites[copy.site].async_bytes += bytes;
  copies.in_flight.push_back(copy);
}

void attnlab_cuda_ptx_commit() { ++device_thread().copies.committed; }

void attnlab_cuda_ptx_wait(int groups_allowed) {
  Thread& self = device_thread();
  self.copies.wait(groups_allowed, self.id, launch->sites);
}
