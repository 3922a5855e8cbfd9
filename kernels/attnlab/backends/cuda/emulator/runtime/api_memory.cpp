// cudaMalloc, cudaMemcpy, cudaMemset, cudaFree and their kin.
#include <optional>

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
    memory.release(*region), memory.trim_quarantine();
  } else if (pointer) {
    report.add_finding(misuse("bad-free", call, region).add("address", address));
    return device.fail(cudaErrorInvalidValue);
  }
  return cudaSuccess;
}

bool is_seen_by_host(const Region* region) {
  return region && (region->space == Space::managed || region->space == Space::pinned);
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
  if (side == Side::host && !is_seen_by_host(region)) return refuse("copy-wants-host");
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

// A rectangle of bytes. A plain copy or fill has one row.
struct Rows {
  size_t width, height = 1, to_pitch = width, from_pitch = width;

  Range span(const void* start, size_t pitch) const {
    return {reinterpret_cast<Address>(start), height ? (height - 1) * pitch + width : 0};
  }
};

// No stream stands for a call without Async in its name.
using OnStream = std::optional<cudaStream_t>;

cudaError_t admit(const char* call, Rows rows, OnStream stream) {
  if (const cudaError_t error = device.admit(call, cudaErrorUnknown)) return error;
  if (rows.width > std::min(rows.to_pitch, rows.from_pitch))
    return device.fail(cudaErrorInvalidPitchValue);
  return device.check_stream(call, stream.value_or(nullptr));
}

// The host waits as the runtime's "API synchronization behavior" says.
cudaError_t transfer(const char* call, void* to, const void* from, Rows rows, cudaMemcpyKind kind,
                     OnStream stream) {
  cudaError_t error = admit(call, rows, stream);
  for (size_t row = 0; row < rows.height && !error; ++row) {
    error = copy(call, static_cast<char*>(to) + row * rows.to_pitch,
                 static_cast<const char*>(from) + row * rows.from_pitch, rows.width, kind);
  }
  if (error) return error;
  const Range written = rows.span(to, rows.to_pitch), read = rows.span(from, rows.from_pitch);
  const Region *destination = memory.at(written.begin), *source = memory.at(read.begin);
  const Work work = streams.enqueue(stream.value_or(nullptr));
  if (is_seen_by_host(destination))
    streams.add_transfer(work, written, rows.width, rows.to_pitch, true);
  if (is_seen_by_host(source)) streams.add_transfer(work, read, rows.width, rows.from_pitch, false);
  const bool is_within_device =
      kind == cudaMemcpyDeviceToDevice ||
      (destination && source && !is_seen_by_host(destination) && !is_seen_by_host(source));
  const auto is_host = [](const Region* region) {
    return !region || region->space == Space::pinned;
  };
  const bool waits =
      stream ? !destination || (is_host(destination) && is_host(source)) : !is_within_device;
  return waits ? device.wait(streams.reach(work.stream)) : cudaSuccess;
}

cudaError_t fill(const char* call, void* to, int byte, Rows rows, OnStream stream) {
  device.expect_given_stream(call, stream.value_or(nullptr));
  if (const cudaError_t error = admit(call, rows, stream)) return error;
  for (size_t row = 0; row < rows.height && rows.width; ++row) {
    const Range written = {reinterpret_cast<Address>(to) + row * rows.to_pitch, rows.width};
    if (const cudaError_t error = check(call, "destination", written, Side::device)) return error;
    memset(reinterpret_cast<void*>(written.begin), byte, written.size);
    memory.at(written.begin)->mark(written, kWritten);
  }
  const Work work = streams.enqueue(stream.value_or(nullptr));
  if (!is_seen_by_host(memory.at(reinterpret_cast<Address>(to)))) return cudaSuccess;
  if (!stream) return device.wait(streams.reach(nullptr));
  return streams.add_transfer(work, rows.span(to, rows.to_pitch), rows.width, rows.to_pitch, true),
         cudaSuccess;
}

Region* find_symbol(const void* symbol) {
  Region* region = memory.at(reinterpret_cast<Address>(symbol));
  if (region && *region->name && region->space != Space::shared) return region;
  return device.refuse(cudaErrorInvalidSymbol, finding("not-a-symbol")), nullptr;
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

cudaError_t cudaFree(void* pointer) {
  const cudaError_t error = release("cudaFree", pointer, false);
  return error ? error : device.synchronise();
}
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) {
  return release("cudaFreeAsync", pointer, false);
}
cudaError_t cudaFreeHost(void* pointer) {
  const cudaError_t error = release("cudaFreeHost", pointer, true);
  return error ? error : device.synchronise();
}

cudaError_t cudaHostRegister(void* pointer, size_t bytes, unsigned) {
  const Range data = {reinterpret_cast<Address>(pointer), bytes};
  if (!pointer || !bytes) return device.fail(cudaErrorInvalidValue);
  if (memory.at(data.begin) || memory.at(data.end() - 1)) {
    return device.fail(cudaErrorHostMemoryAlreadyRegistered);
  }
  memory.add(Space::pinned, "", data, data).allocated_at = frames();
  return memory.at(data.begin)->mark(data, kWritten), cudaSuccess;
}

cudaError_t cudaHostUnregister(void* pointer) {
  Region* region = memory.at(reinterpret_cast<Address>(pointer));
  if (!region || region->space != Space::pinned || region->owns_zone) {
    return device.fail(cudaErrorHostMemoryNotRegistered);
  }
  return memory.remove(*region), device.synchronise();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  const Region* region = memory.at(reinterpret_cast<Address>(pointer));
  void* const address = const_cast<void*>(pointer);
  if (!region || region->freed)
    return *attributes = {cudaMemoryTypeUnregistered, -2, nullptr, address}, cudaSuccess;
  const cudaMemoryType type = region->space == Space::pinned    ? cudaMemoryTypeHost
                              : region->space == Space::managed ? cudaMemoryTypeManaged
                                                                : cudaMemoryTypeDevice;
  return *attributes = {type, 0, address, is_seen_by_host(region) ? address : nullptr}, cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *total = kCard.totalGlobalMem, *free = Memory::kDeviceBytes - memory.allocated_bytes;
  return cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return transfer("cudaMemcpy", to, from, {bytes}, kind, {});
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return transfer("cudaMemcpyAsync", to, from, {bytes}, kind, stream);
}
cudaError_t cudaMemcpy2D(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                         size_t width, size_t height, cudaMemcpyKind kind) {
  return transfer("cudaMemcpy2D", to, from, {width, height, to_pitch, from_pitch}, kind, {});
}
cudaError_t cudaMemcpy2DAsync(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                              size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream) {
  return transfer("cudaMemcpy2DAsync", to, from, {width, height, to_pitch, from_pitch}, kind,
                  stream);
}

cudaError_t cudaMemset(void* to, int byte, size_t bytes) {
  return fill("cudaMemset", to, byte, {bytes}, {});
}
cudaError_t cudaMemsetAsync(void* to, int byte, size_t bytes, cudaStream_t stream) {
  return fill("cudaMemsetAsync", to, byte, {bytes}, stream);
}
cudaError_t cudaMemset2D(void* to, size_t pitch, int byte, size_t width, size_t height) {
  return fill("cudaMemset2D", to, byte, {width, height, pitch}, {});
}
cudaError_t cudaMemset2DAsync(void* to, size_t pitch, int byte, size_t width, size_t height,
                              cudaStream_t stream) {
  return fill("cudaMemset2DAsync", to, byte, {width, height, pitch}, stream);
}

cudaError_t cudaGetSymbolAddress(void** pointer, const void* symbol) {
  Region* region = find_symbol(symbol);
  if (!region) return cudaErrorInvalidSymbol;
  region->is_only_a_symbol = false;
  return *pointer = const_cast<void*>(symbol), cudaSuccess;
}

cudaError_t cudaGetSymbolSize(size_t* bytes, const void* symbol) {
  const Region* region = find_symbol(symbol);
  return region ? (*bytes = region->data.size, cudaSuccess) : cudaErrorInvalidSymbol;
}

cudaError_t attnlab_cuda_copy_symbol(const void* symbol, size_t offset, void* other, size_t bytes,
                                     cudaMemcpyKind kind, bool to_symbol,
                                     const cudaStream_t* stream) {
  Region* region = find_symbol(symbol);
  if (!region) return cudaErrorInvalidSymbol;
  const bool was_only_a_symbol = std::exchange(region->is_only_a_symbol, false);
  char* const own = static_cast<char*>(const_cast<void*>(symbol)) + offset;
  const cudaError_t error =
      transfer(to_symbol ? "cudaMemcpyToSymbol" : "cudaMemcpyFromSymbol", to_symbol ? own : other,
               to_symbol ? other : own, {bytes}, kind, stream ? OnStream(*stream) : OnStream());
  region->is_only_a_symbol = was_only_a_symbol;
  return error;
}
