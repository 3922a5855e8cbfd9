// cudaMalloc, cudaMemcpy, cudaMemset, cudaFree and their kin.
#include "accesses.h"
#include "host_heap.h"

using namespace emulator;

namespace {

enum class Side { host, device, either };

Json misuse(const char* kind, const char* call, const Region* region) {
  return finding(kind).text("call", call).raw("region", region ? region->describe().str() : "null");
}

cudaError_t allocate(const char* call, Space space, void** pointer, size_t bytes) {
  if (!pointer) return device.refuse(cudaErrorInvalidValue, misuse("null-argument", call, nullptr));
  host_access(reinterpret_cast<Address>(pointer), sizeof *pointer, Op::write);
  if (const cudaError_t error = device.admit(call, cudaErrorMemoryAllocation)) return error;
  const Region* region = bytes ? memory.allocate(space, bytes) : nullptr;
  *pointer = region ? reinterpret_cast<void*>(region->data.begin) : nullptr;
  if (region || !bytes) return cudaSuccess;
  report.note("out-of-memory");
  return device.fail(cudaErrorMemoryAllocation);
}

cudaError_t release(const char* call, void* pointer, bool is_pinned) {
  const Address address = reinterpret_cast<Address>(pointer);
  Region* region = memory.at(address);
  const bool is_live = region && region->owns_zone && !region->freed;
  if (is_live && address == region->data.begin && is_pinned == (region->space == Space::pinned)) {
    memory.release(*region);
  } else if (pointer) {
    report.add_finding(misuse("bad-free", call, region).add("address", address));
    return device.fail(cudaErrorInvalidValue);
  }
  return device.synchronise();
}

// Checks one end of a copy. `role` is "source" or "destination".
cudaError_t check(const char* call, const char* role, Range bytes, Side side) {
  const Region* region = memory.at(bytes.begin);
  const auto refuse = [&](const char* kind) {
    const Range block = region ? region->data : host_heap.around(bytes.begin);
    return device.refuse(cudaErrorInvalidValue, misuse(kind, call, region)
                                                    .text("role", role)
                                                    .add("offset", bytes.begin - block.begin)
                                                    .add("room", block.size)
                                                    .add("bytes", bytes.size));
  };
  if (!bytes.begin) return refuse("null-argument");
  if (!region) {
    if (side == Side::device) return refuse("copy-wants-device");
    const Range block = host_heap.around(bytes.begin);
    return block.size && bytes.size > block.end() - bytes.begin ? refuse("copy-outside")
                                                                : cudaSuccess;
  }
  if (region->is_only_a_symbol) return refuse("symbol-as-pointer");
  const bool on_both = region->space == Space::managed || region->space == Space::pinned;
  if (side == Side::host && !on_both) return refuse("copy-wants-host");
  if (region->find(bytes, kAbsent)) return refuse("copy-outside");
  const bool is_input = region->tensor >= 0 && !region->writable;
  return is_input && !strcmp(role, "destination") ? refuse("copy-to-input") : cudaSuccess;
}

// Copying bytes that were never written is legal, and is reported only if none of them was.
void deliver_to_host(const char* call, const Region& source, Range from, void* to) {
  device.bytes_to_host += from.size;
  if (device.work_was_lost || !source.find(from, kUnwritten)) return;
  if (!source.find(from, kWritten))
    return report.add_finding(misuse("copy-unwritten", call, &source));
  unwritten_copy = frames();
  for (size_t at = 0; at + 4 <= from.size; at += 4) {
    if (source.find({from.begin + at, 4}, kWritten)) continue;
    memcpy(static_cast<char*>(to) + at, &tracer::kPoison, 4);
  }
}

cudaError_t copy(const char* call, void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (unsigned(kind) > cudaMemcpyDefault) return device.fail(cudaErrorInvalidMemcpyDirection);
  if (!bytes) return cudaSuccess;
  const auto side = [&](int bit) {
    return kind == cudaMemcpyDefault ? Side::either : kind & bit ? Side::device : Side::host;
  };
  const Range written = {reinterpret_cast<Address>(to), bytes};
  const Range read = {reinterpret_cast<Address>(from), bytes};
  if (const cudaError_t error = check(call, "destination", written, side(1))) return error;
  if (const cudaError_t error = check(call, "source", read, side(2))) return error;

  memmove(to, from, bytes);
  Region *destination = memory.at(written.begin), *source = memory.at(read.begin);
  if (destination && destination->space == Space::global) {
    source ? void(memmove(destination->state(written.begin), source->state(read.begin), bytes))
           : destination->mark(written, kWritten);
  } else if (source) {
    deliver_to_host(call, *source, read, to);
  }
  return cudaSuccess;
}

cudaError_t fill(const char* call, void* to, int byte, size_t bytes) {
  if (const cudaError_t error = device.admit(call, cudaErrorUnknown)) return error;
  const Range written = {reinterpret_cast<Address>(to), bytes};
  if (!bytes) return cudaSuccess;
  if (const cudaError_t error = check(call, "destination", written, Side::device)) return error;
  memset(to, byte, bytes);
  memory.at(written.begin)->mark(written, kWritten);
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return allocate("cudaMalloc", Space::global, pointer, bytes);
}
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t) {
  return allocate("cudaMallocAsync", Space::global, pointer, bytes);
}
cudaError_t cudaMallocPitch(void** pointer, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return allocate("cudaMallocPitch", Space::global, pointer, *pitch * height);
}
cudaError_t cudaMallocManaged(void** pointer, size_t bytes, unsigned) {
  return allocate("cudaMallocManaged", Space::managed, pointer, bytes);
}
cudaError_t cudaMallocHost(void** pointer, size_t bytes) {
  return allocate("cudaMallocHost", Space::pinned, pointer, bytes);
}
cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  return allocate("cudaHostAlloc", Space::pinned, pointer, bytes);
}

cudaError_t cudaFree(void* pointer) { return release("cudaFree", pointer, false); }
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) {
  return release("cudaFreeAsync", pointer, false);
}
cudaError_t cudaFreeHost(void* pointer) { return release("cudaFreeHost", pointer, true); }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = Memory::kDeviceBytes, *free = *total - memory.allocated_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  if (const cudaError_t error = device.admit("cudaMemcpy", cudaErrorUnknown)) return error;
  device.synchronise();
  return copy("cudaMemcpy", to, from, bytes, kind);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t) {
  if (const cudaError_t error = device.admit("cudaMemcpyAsync", cudaErrorUnknown)) return error;
  Region* destination = memory.at(reinterpret_cast<Address>(to));
  if (destination) destination->busy_until_sync = device.syncs;
  if (!destination) device.synchronise();  // a copy to pageable memory waits after all
  return copy("cudaMemcpyAsync", to, from, bytes, kind);
}

cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  cudaError_t error = device.admit("cudaMemcpy2D", cudaErrorUnknown);
  if (!error && width > std::min(to_pitch, from_pitch))
    error = device.fail(cudaErrorInvalidPitchValue);
  device.synchronise();
  for (size_t row = 0; row < height && !error; ++row) {
    error = copy("cudaMemcpy2D", static_cast<char*>(to) + row * to_pitch,
                 static_cast<const char*>(from) + row * from_pitch, width, kind);
  }
  return error;
}

cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  device.check_stream("cudaMemset", nullptr);
  return fill("cudaMemset", to, byte, bytes);
}
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  device.check_stream("cudaMemsetAsync", stream);
  return fill("cudaMemsetAsync", to, byte, bytes);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  Region* region = memory.at(reinterpret_cast<Address>(symbol));
  if (!region || !*region->name || region->space == Space::shared) {
    return device.refuse(cudaErrorInvalidSymbol, finding("not-a-symbol"));
  }
  region->is_only_a_symbol = false;
  *pointer = const_cast<void*>(symbol);
  return cudaSuccess;
}

cudaError_t attnlab_cuda_copy_symbol(const void* symbol, size_t offset, void* other, size_t bytes,
                                     cudaMemcpyKind kind, bool to_symbol) {
  Region* region = memory.at(reinterpret_cast<Address>(symbol));
  const bool was_only_a_symbol = region && region->is_only_a_symbol;
  void* start;
  if (const cudaError_t error = cudaGetSymbolAddress(&start, symbol)) return error;
  char* const own = static_cast<char*>(start) + offset;
  const char* const call = to_symbol ? "cudaMemcpyToSymbol" : "cudaMemcpyFromSymbol";
  cudaError_t error = device.admit(call, cudaErrorUnknown);
  device.synchronise();
  if (!error) error = copy(call, to_symbol ? own : other, to_symbol ? other : own, bytes, kind);
  region->is_only_a_symbol = was_only_a_symbol;
  return error;
}

cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  cudaError_t error = cudaSuccess;
  for (size_t row = 0; row < height && !error; ++row) {
    error = fill("cudaMemset2D", static_cast<char*>(to) + row * pitch, byte, width);
  }
  return error;
}
