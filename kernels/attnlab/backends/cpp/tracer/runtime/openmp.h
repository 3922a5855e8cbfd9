// What the two compilers' OpenMP entry points have in common.
#pragma once

#include "trace.h"

namespace tracer {

// Static initialisers run outside any call, where there is one thread and nothing to count.
inline Thread& self() {
  static Thread lone;
  return trace ? *trace->threads.running : lone;
}

inline void parallel(int requested, const std::function<void()>& body) {
  trace ? trace->threads.parallel(requested, body) : body();
}

inline void barrier() {
  if (trace) trace->threads.barrier();
}

inline void lock(const void* name) {
  if (trace) self().locks |= trace->threads.lock_named(name);
}

inline void unlock(const void* name) {
  if (trace) self().locks &= ~trace->threads.lock_named(name);
}

// Chunks go round-robin, as they would among threads of equal speed.
inline void begin_loop(uint64_t start, uint64_t step, uint64_t count, int64_t chunk) {
  const uint64_t size = std::max<int64_t>(chunk, 1);
  self().member.loop = {start, step, count, size, self().member.rank * size};
}

// The loop variable's first value in the next chunk, and the value after its last.
inline bool next_chunk(uint64_t& first, uint64_t& after) {
  Loop& loop = self().member.loop;
  if (loop.next >= loop.count) return false;
  first = loop.start + loop.next * loop.step;
  after = loop.start + std::min(loop.next + loop.chunk, loop.count) * loop.step;
  loop.next += self().member.team_size * loop.chunk;
  return true;
}

}  // namespace tracer
