// Errors, and what the host can ask about the device.
#include "device.h"

using namespace emulator;

cudaError_t cudaPeekAtLastError() { return device.last_error; }
cudaError_t cudaGetLastError() {
  // A kernel's fault is not known until the host has waited for it, and is never forgotten after.
  const cudaError_t error = device.last_error;
  if (error != device.sticky_error) device.last_error = cudaSuccess;
  return error;
}

const char* cudaGetErrorName(cudaError_t error) {
#define NAME_OF(name, number, text) \
  if (error == name) return #name;
  EMULATED_ERRORS(NAME_OF)
  return "unrecognized error code";
}

const char* cudaGetErrorString(cudaError_t error) {
#define TEXT_OF(name, number, text) \
  if (error == name) return text;
  EMULATED_ERRORS(TEXT_OF)
  return "unrecognized error code";
}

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
  return *properties = kCard, cudaSetDevice(index);
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int index) {
  const cudaDeviceProp& p = kCard;
#define VALUE_OF(name, number, property) \
  if (attribute == cudaDevAttr##name) return *value = property, cudaSetDevice(index);
  EMULATED_ATTRIBUTES(VALUE_OF)
  return device.fail(cudaErrorInvalidValue);
}

static std::map<cudaLimit, size_t> limits = {
    {cudaLimitStackSize, 1024},          {cudaLimitPrintfFifoSize, 1 << 20},
    {cudaLimitMallocHeapSize, 8 << 20},  {cudaLimitMaxL2FetchGranularity, 64},
    {cudaLimitPersistingL2CacheSize, 0},
};

cudaError_t cudaDeviceSetLimit(cudaLimit limit, size_t value) {
  return limits[limit] = value, cudaSuccess;
}
cudaError_t cudaDeviceGetLimit(size_t* value, cudaLimit limit) {
  return *value = limits[limit], cudaSuccess;
}
