// Errors, the device's properties, streams and events. All work is done at once, in the order in
// which the host asks for it, which is an order that any streams allow.
#include "device.h"

using namespace emulator;

struct CUstream_st {};
struct CUevent_st {
  bool recorded = false;
};

namespace {

struct ErrorText {
  cudaError_t error;
  const char *name, *text;
};

#define ERROR(error, text) {error, #error, text}
constexpr ErrorText kErrors[] = {
    ERROR(cudaSuccess, "no error"),
    ERROR(cudaErrorInvalidValue, "invalid argument"),
    ERROR(cudaErrorMemoryAllocation, "out of memory"),
    ERROR(cudaErrorInvalidConfiguration, "invalid configuration argument"),
    ERROR(cudaErrorInvalidPitchValue, "invalid pitch argument"),
    ERROR(cudaErrorInvalidSymbol, "invalid device symbol"),
    ERROR(cudaErrorInvalidMemcpyDirection, "invalid copy direction for memcpy"),
    ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
    ERROR(cudaErrorInvalidResourceHandle, "invalid resource handle"),
    ERROR(cudaErrorIllegalAddress, "an illegal memory access was encountered"),
    ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
    ERROR(cudaErrorAssert, "device-side assert triggered"),
    ERROR(cudaErrorMisalignedAddress, "misaligned address"),
    ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
    ERROR(cudaErrorUnknown, "unknown error"),
};

const ErrorText& text_of(cudaError_t error) {
  const auto is_it = [&](const ErrorText& known) { return known.error == error; };
  return *std::find_if(std::begin(kErrors), std::end(kErrors) - 1, is_it);
}

std::set<const void*> handles;

template <class Handle>
cudaError_t create(Handle** handle) {
  handles.insert(*handle = new Handle);
  return cudaSuccess;
}

cudaError_t check_handle(const void* handle, const char* call) {
  if (handles.count(handle) || (handle && handle == device.given_stream)) return cudaSuccess;
  return device.refuse(cudaErrorInvalidResourceHandle, finding("bad-handle").text("call", call));
}

template <class Handle>
cudaError_t destroy(Handle* handle, const char* call) {
  if (const cudaError_t error = check_handle(handle, call)) return error;
  handles.erase(handle);
  delete handle;
  return cudaSuccess;
}

cudaError_t wait_for(const void* handle, const char* call) {
  const cudaError_t error = check_handle(handle, call);
  return error ? error : device.synchronise();
}

}  // namespace

cudaError_t cudaPeekAtLastError() { return device.last_error; }
cudaError_t cudaGetLastError() {
  // A kernel's fault is not known until the host has waited for it, and is never forgotten after.
  const cudaError_t error = device.last_error;
  if (error != device.sticky_error) device.last_error = cudaSuccess;
  return error;
}
const char* cudaGetErrorName(cudaError_t error) { return text_of(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return text_of(error).text; }

cudaError_t cudaDeviceSynchronize() { return device.synchronise(); }
cudaError_t cudaDeviceReset() {
  for (Region* region : memory.live_allocations()) memory.release(*region);
  device.last_error = device.sticky_error = cudaSuccess;
  return device.synchronise();
}

cudaError_t cudaGetDeviceCount(int* count) { return *count = 1, cudaSuccess; }
cudaError_t cudaGetDevice(int* index) { return *index = 0, cudaSuccess; }
cudaError_t cudaSetDevice(int index) {
  return index ? device.fail(cudaErrorInvalidDevice) : cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int index) {
  cudaDeviceProp& p = *properties = {};
  strcpy(p.name, "attnlab emulator");
  p.major = 8, p.minor = 0, p.warpSize = kWarp, p.regsPerBlock = 65536;
  p.totalGlobalMem = Memory::kDeviceBytes, p.totalConstMem = kConstantBytes;
  p.sharedMemPerBlock = kSharedBytes, p.sharedMemPerBlockOptin = kOptInSharedBytes;
  p.sharedMemPerMultiprocessor = kOptInSharedBytes + 1024;
  p.multiProcessorCount = 4;  // few, so that a grid sized from it is quick to emulate
  p.maxThreadsPerBlock = kMaxThreads, p.maxThreadsPerMultiProcessor = 2048;
  for (int axis = 0; axis < 3; ++axis) {
    p.maxThreadsDim[axis] = xyz(kMaxBlock)[axis], p.maxGridSize[axis] = xyz(kMaxGrid)[axis];
  }
  return cudaSetDevice(index);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  cudaDeviceProp p;
  if (const cudaError_t error = cudaGetDeviceProperties(&p, index)) return error;
  const std::map<cudaDeviceAttr, int> values = {
      {cudaDevAttrMaxThreadsPerBlock, p.maxThreadsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, p.sharedMemPerBlock},
      {cudaDevAttrWarpSize, p.warpSize},
      {cudaDevAttrMultiProcessorCount, p.multiProcessorCount},
      {cudaDevAttrMaxThreadsPerMultiProcessor, p.maxThreadsPerMultiProcessor},
      {cudaDevAttrComputeCapabilityMajor, p.major},
      {cudaDevAttrComputeCapabilityMinor, p.minor},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, p.sharedMemPerBlockOptin},
  };
  if (!values.count(attribute)) return device.fail(cudaErrorInvalidValue);
  *value = values.at(attribute);
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void* kernel, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaSuccess;
  if (size_t(value) > kOptInSharedBytes) {
    return device.refuse(cudaErrorInvalidValue, finding("opt-in-limit").add("bytes", value));
  }
  device.dynamic_shared_limits[kernel] = value;
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  report.note("streams");
  return create(stream);
}
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  return cudaStreamCreate(stream);
}
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return destroy(stream, "cudaStreamDestroy"); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return stream ? wait_for(stream, "cudaStreamSynchronize") : device.synchronise();
}
cudaError_t cudaStreamQuery(cudaStream_t stream) { return cudaStreamSynchronize(stream); }
cudaError_t cudaStreamWaitEvent(cudaStream_t, cudaEvent_t event, unsigned) {
  return check_handle(event, "cudaStreamWaitEvent");
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return create(event); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return create(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return destroy(event, "cudaEventDestroy"); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(event, "cudaEventSynchronize");
}
cudaError_t cudaEventQuery(cudaEvent_t event) { return wait_for(event, "cudaEventQuery"); }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t) {
  if (const cudaError_t error = check_handle(event, "cudaEventRecord")) return error;
  event->recorded = true;
  return cudaSuccess;
}

// Always 0: how long the emulator took says nothing about a GPU.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t event : {start, end}) {
    const bool is_usable = handles.count(event) && event->recorded;
    if (!is_usable) return check_handle(nullptr, "cudaEventElapsedTime");
  }
  report.note("no-time");
  *milliseconds = 0;
  return cudaSuccess;
}
