// Work is done at once, in the order of the host's calls, which is an order that any streams allow.
// This keeps track of the work that the host has not waited for, and so must not depend on.
#pragma once

#include "memory.h"

namespace emulator {

// For each stream, how many pieces of its work are over.
using Progress = std::map<cudaStream_t, int64_t>;

inline void join(Progress& progress, const Progress& other) {
  for (const auto& [stream, done] : other) progress[stream] = std::max(progress[stream], done);
}

struct Work {
  cudaStream_t stream;
  int64_t number;
};

struct Stream {
  bool is_blocking = true;  // it takes turns with the default stream
  int priority = 0;
  Progress progress;  // once its last piece of work is over
};

class Streams {
 public:
  std::map<cudaStream_t, Stream> all = {{nullptr, {}}, {cudaStreamPerThread, {}}};

  Stream* find(cudaStream_t handle) {
    const auto found = all.find(handle == cudaStreamLegacy ? nullptr : handle);
    return found == all.end() ? nullptr : &found->second;
  }

  // What is over once a piece of work that joins this stream now has started.
  const Progress& reach(cudaStream_t handle) {
    Stream& stream = *find(handle);
    Stream& by_default = all[nullptr];
    if (stream.is_blocking)
      join(stream.progress, &stream == &by_default ? blocking_ : by_default.progress);
    return stream.progress;
  }

  Work enqueue(cudaStream_t handle) {
    reach(handle);
    Stream& stream = *find(handle);
    stream.progress[handle] = everything_[handle] = ++count_;
    if (stream.is_blocking) join(blocking_, stream.progress);
    return {handle, count_};
  }

  void add_launch(Work work, uint32_t first_tick, uint32_t last_tick) {
    launches_.push_back({work, first_tick, last_tick});
  }

  // For memory that the host can touch.
  void add_transfer(Work work, Range bytes, size_t width, size_t pitch, bool writes) {
    std::erase_if(transfers_, [&](const Transfer& old) {
      return old.work.stream == work.stream && old.writes == writes &&
             old.bytes.begin == bytes.begin && old.bytes.size == bytes.size && old.width <= width;
    });
    transfers_.push_back({work, bytes, width, pitch, writes});
  }

  void wait(const Progress& progress) {
    join(waited_, progress);
    std::erase_if(launches_, [&](const Launched& launched) { return is_over(launched.work); });
    std::erase_if(transfers_, [&](const Transfer& transfer) { return is_over(transfer.work); });
  }

  void wait_for_all() { wait(everything_); }

  // Whether work that may still be going on conflicts with this access by the host.
  bool is_in_use(const Region& region, Range bytes, bool writes) const {
    for (const Transfer& transfer : transfers_) {
      if ((writes || transfer.writes) && transfer.overlaps(bytes)) return true;
    }
    if (launches_.empty() || !region.histories.size) return false;
    for (const History* history = region.history(bytes.begin);
         history <= region.history(bytes.end() - 1); ++history) {
      if (is_unfinished(history->write)) return true;
      for (Stamp read : history->reads) {
        if ((writes || read.is_atomic()) && is_unfinished(read)) return true;
      }
    }
    return false;
  }

 private:
  struct Launched {
    Work work;
    uint32_t first_tick, last_tick;
  };

  struct Transfer {
    Work work;
    Range bytes;  // of which the first `width` in each `pitch` are moved
    size_t width, pitch;
    bool writes;

    bool overlaps(Range other) const {
      if (bytes.end() <= other.begin || other.end() <= bytes.begin) return false;
      const size_t column = other.begin > bytes.begin ? (other.begin - bytes.begin) % pitch : 0;
      return column < width || column + other.size > pitch;
    }
  };

  bool is_over(Work work) { return work.number <= waited_[work.stream]; }

  bool is_unfinished(Stamp stamp) const {
    const auto is_earlier = [&](const Launched& each) { return each.last_tick < stamp.tick(); };
    const auto found = std::partition_point(launches_.begin(), launches_.end(), is_earlier);
    return found != launches_.end() && found->first_tick <= stamp.tick();
  }

  int64_t count_ = 0;
  Progress everything_, blocking_, waited_;
  std::vector<Launched> launches_;
  std::vector<Transfer> transfers_;
};

inline Streams streams;

}  // namespace emulator
