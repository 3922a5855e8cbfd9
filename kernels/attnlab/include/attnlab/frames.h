// Call stacks, as offsets in the kernel's library, which Python maps to source lines.
// Nothing here allocates: a signal handler calls it.
#pragma once

#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

namespace attnlab {

constexpr int kFramesJsonBytes = 1024;

// A frame starts with its caller's frame pointer and its return address, on x86-64 and on Arm.
// `is_frame` says whether a frame may be read. Returns how many return addresses were written.
template <class IsFrame>
int walk_frames(void** frame, void* volatile* addresses, int most, IsFrame is_frame) {
  int count = 0;
  for (; count < most && frame && is_frame(frame); frame = static_cast<void**>(frame[0])) {
    addresses[count++] = frame[1];
  }
  return count;
}

// 0 if the address is not in the kernel's library.
inline long offset_in_kernel(const void* address) {
  Dl_info info;
  if (!address || !dladdr(address, &info) || !strstr(info.dli_fname, "/kernel.so")) return 0;
  return static_cast<const char*>(address) - static_cast<const char*>(info.dli_fbase);
}

// Writes a JSON list, innermost first.
inline void frames_as_json(void* const* frames, int count, char (&json)[kFramesJsonBytes]) {
  int length = snprintf(json, sizeof json, "[");
  for (int i = 0; i < count && length < kFramesJsonBytes - 32; ++i) {
    const long offset = offset_in_kernel(frames[i]);
    if (!offset) continue;
    // A return address is the instruction after the call, which may belong to the next line.
    length +=
        snprintf(json + length, sizeof json - length, length > 1 ? ",%ld" : "%ld", offset - 1);
  }
  snprintf(json + length, sizeof json - length, "]");
}

}  // namespace attnlab
