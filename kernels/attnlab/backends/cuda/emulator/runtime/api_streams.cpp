// Streams and events.
#include <optional>

#include "device.h"

using namespace emulator;

namespace {

struct Event {
  bool keeps_time;
  std::optional<Progress> recorded;
};

std::map<cudaEvent_t, Event> events;

// No handle is used twice, so one that has been destroyed is always recognised.
template <class Handle>
Handle new_handle() {
  static Address last = 1 << 12;
  return reinterpret_cast<Handle>(last += 8);
}

template <class Use>
cudaError_t with_event(cudaEvent_t handle, const char* call, Use use) {
  const auto found = events.find(handle);
  return found == events.end() ? device.refuse_handle(call) : use(found->second);
}

cudaError_t wait_for(cudaStream_t stream, const char* call) {
  const cudaError_t error = device.check_stream(call, stream);
  return error ? error : device.wait(streams.reach(stream));
}

cudaError_t wait_for(cudaEvent_t handle, const char* call) {
  return with_event(handle, call,
                    [](Event& event) { return device.wait(event.recorded.value_or(Progress{})); });
}

}  // namespace

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  report.note("streams");
  streams.all[*stream = new_handle<cudaStream_t>()] = {!(flags & cudaStreamNonBlocking), priority};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const bool is_own = reinterpret_cast<Address>(stream) >> 12;
  return is_own && streams.all.erase(stream) ? cudaSuccess
                                             : device.refuse_handle("cudaStreamDestroy");
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  if (const cudaError_t error = device.check_stream("cudaStreamGetPriority", stream)) return error;
  return *priority = streams.find(stream)->priority, cudaSuccess;
}

cudaError_t cudaStreamGetFlags(cudaStream_t stream, unsigned* flags) {
  if (const cudaError_t error = device.check_stream("cudaStreamGetFlags", stream)) return error;
  return *flags = streams.find(stream)->is_blocking ? cudaStreamDefault : cudaStreamNonBlocking,
         cudaSuccess;
}

// A query that says that the work is over is as good as a wait.
cudaError_t cudaStreamQuery(cudaStream_t stream) { return wait_for(stream, "cudaStreamQuery"); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return wait_for(event, "cudaEventQuery"); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return wait_for(stream, "cudaStreamSynchronize");
}
cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return wait_for(event, "cudaEventSynchronize");
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t handle, unsigned) {
  if (const cudaError_t error = device.check_stream("cudaStreamWaitEvent", stream)) return error;
  return with_event(handle, "cudaStreamWaitEvent", [&](Event& event) {
    if (event.recorded) join(streams.find(stream)->progress, *event.recorded);
    streams.enqueue(stream);
    return cudaSuccess;
  });
}

// The function sees the stream's work as done. The rest of the host does not.
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  if (const cudaError_t error = device.check_stream("cudaLaunchHostFunc", stream)) return error;
  const Streams before = streams;
  streams.wait(streams.reach(stream));
  function(data);
  streams = before;
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  events[*event = new_handle<cudaEvent_t>()] = {!(flags & cudaEventDisableTiming)};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return events.erase(event) ? cudaSuccess : device.refuse_handle("cudaEventDestroy");
}

cudaError_t cudaEventRecord(cudaEvent_t handle, cudaStream_t stream) {
  if (const cudaError_t error = device.check_stream("cudaEventRecord", stream)) return error;
  return with_event(handle, "cudaEventRecord", [&](Event& event) {
    streams.enqueue(stream);
    return event.recorded = streams.reach(stream), cudaSuccess;
  });
}

// Always 0: how long the emulator took says nothing about a GPU.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  for (cudaEvent_t handle : {start, end}) {
    const cudaError_t error = with_event(handle, "cudaEventElapsedTime", [](const Event& event) {
      if (event.recorded && event.keeps_time) return cudaSuccess;
      return device.refuse(cudaErrorInvalidResourceHandle,
                           finding(event.recorded ? "untimed-event" : "unrecorded-event"));
    });
    if (error) return error;
  }
  report.note("no-time");
  *milliseconds = 0;
  return cudaSuccess;
}
