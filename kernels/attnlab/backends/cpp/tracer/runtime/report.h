// How the tracer speaks to Python: JSON objects, with call stacks for the source lines.
#pragma once

#include <sys/mman.h>
#include <sysexits.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string>

#include "attnlab/frames.h"

namespace tracer {

using Address = uintptr_t;
using Stack = std::array<void*, 12>;

struct Range {
  Address begin = 0, size = 0;
  bool holds(Address address) const { return address - begin < size; }
  Address end() const { return begin + size; }
};

// Zeroed memory that costs nothing until it is touched.
inline Range reserve(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) {
    perror("attnlab: the tracer could not reserve address space");
    _exit(EX_TEMPFAIL);
  }
  return {reinterpret_cast<Address>(memory), bytes};
}

// Fresh heap, stack and outputs hold this NaN, so that a read before any write shows.
constexpr uint32_t kPoison = 0x7FC0DEAD;

inline void poison(Range range) {
  uint32_t* words = reinterpret_cast<uint32_t*>(range.begin);
  for (size_t i = 0; i < range.size / 4; ++i) words[i] = kPoison;
}

class Json {
 public:
  Json& add(const char* key, int64_t number) { return raw(key, std::to_string(number)); }
  Json& text(const char* key, const char* word) { return raw(key, '"' + std::string(word) + '"'); }
  Json& stack(const char* key, const Stack& frames) {
    char json[attnlab::kFramesJsonBytes];
    attnlab::frames_as_json(frames.data(), frames.size(), json);
    return raw(key, json);
  }
  template <class Numbers>
  Json& list(const char* key, const Numbers& numbers) {
    std::string items;
    for (int64_t number : numbers) items += (items.empty() ? "" : ",") + std::to_string(number);
    return raw(key, '[' + items + ']');
  }
  Json& raw(const char* key, const std::string& value) {
    members_ += (members_.empty() ? "\"" : ",\"") + std::string(key) + "\":" + value;
    return *this;
  }
  std::string str() const { return '{' + members_ + '}'; }

 private:
  std::string members_;
};

inline int report_fd = -1;
inline Range running_stack;  // of the one thread that is running

// Traced code is built at -O0, so its frames form a linked list.
__attribute__((noinline)) inline Stack call_stack() {
  Stack stack = {};
  const auto is_on_stack = [](void** frame) {
    const Address address = reinterpret_cast<Address>(frame);
    return running_stack.holds(address) && running_stack.holds(address + 15);
  };
  attnlab::walk_frames(static_cast<void**>(__builtin_frame_address(0)), stack.data(), stack.size(),
                       is_on_stack);
  return stack;
}

inline Json finding(const char* kind) {
  return Json().text("kind", kind).stack("frames", call_stack());
}

// Ends the process before a bad access can corrupt it.
[[noreturn]] inline void stop(const Json& why) {
  const std::string line = Json().raw("stop", why.str()).str() + '\n';
  _exit(write(report_fd, line.data(), line.size()) < 0);
}

}  // namespace tracer
