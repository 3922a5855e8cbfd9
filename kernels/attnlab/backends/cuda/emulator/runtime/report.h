// What the emulator tells Python: findings, launches and notes, each a JSON object.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "../../../cpp/tracer/runtime/report.h"
#include "../include/emulated/abi.h"
#include "../include/emulated/api.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
#define HOT inline __attribute__((always_inline))
#define COLD __attribute__((noinline, cold))

namespace emulator {

using attnlab_cuda::Space;
using tracer::Address;
using tracer::Json;
using tracer::Range;
using tracer::reserve;

constexpr int kWarp = 32;
constexpr unsigned kMaxThreads = 1024;  // in a block

// NaNs that stand for undefined values. Arithmetic keeps a NaN's bits, so a store shows them.
constexpr uint32_t kUnsetVariable = 0x7FC1BAD1, kAbsentLane = 0x7FD2BAD2;

inline bool is_in_emulator(const void* address) {
  Dl_info found, own;
  return dladdr(address, &found) && dladdr(&kUnsetVariable, &own) &&
         found.dli_fbase == own.dli_fbase;
}

// Where the emulated code is, as a JSON list. It and the emulator both keep frame pointers, and
// whatever called them may not, so the walk ends there.
COLD inline std::string frames() {
  void* stack[32];
  bool is_ours = true;
  const auto is_frame = [&](void** frame) {
    if (!is_ours) return false;
    is_ours = attnlab::offset_in_kernel(frame[1]) || is_in_emulator(frame[1]);
    return true;
  };
  void** innermost = static_cast<void**>(__builtin_frame_address(0));
  char json[attnlab::kFramesJsonBytes];
  attnlab::frames_as_json(stack, attnlab::walk_frames(innermost, stack, 32, is_frame), json);
  return json;
}

inline Json finding(const char* kind, const std::string& where = frames()) {
  return Json().text("kind", kind).raw("frames", where);
}

inline std::array<int64_t, 3> xyz(dim3 v) { return {v.x, v.y, v.z}; }

class Report {
 public:
  // A whole program may end in any way, so its records leave as they are made.
  bool streaming = false;

  void add(const char* type, const Json& record) {
    const std::string line = Json().raw(type, record.str()).str();
    if (!streaming) return records_.push_back(line);
    if (dprintf(tracer::report_fd, "%s\n", line.c_str()) < 0) _exit(1);
  }

  // One bug in a loop is one finding.
  void add_finding(const Json& found, const std::string& identity) {
    if (seen_.size() < kMaxFindings && seen_.insert(identity).second) add("finding", found);
  }

  void add_finding(const Json& found) { add_finding(found, found.str()); }

  void note(const char* kind) {
    if (noted_.insert(kind).second) add("note", Json().text("kind", kind));
  }

  std::string take() {
    std::string list;
    for (const std::string& record : records_) list += (list.empty() ? "" : ",") + record;
    *this = {};
    return '[' + list + ']';
  }

  // For the host's own faults, after which a real process would be dead.
  [[noreturn]] void stop(const Json& found) {
    fflush(nullptr);
    add("finding", found);
    tracer::stop(Json().text("kind", "emulator").raw("records", take()));
  }

 private:
  static constexpr size_t kMaxFindings = 100;
  std::vector<std::string> records_;
  std::set<std::string> seen_, noted_;
};

inline Report report;

}  // namespace emulator
