// One traced call: every load and store of the kernel comes through Trace::access.
#pragma once

#include <cstring>
#include <unordered_set>

#include "cache.h"
#include "heap.h"
#include "reach.h"
#include "tensors.h"
#include "threads.h"

namespace tracer {

// As running/runner_main.py passes them.
struct Settings {
  int64_t cache_lines, cache_ways, find_races, record_limit, interleave, is_sealed, tensor_count;
};

// An index outside its axis. Taking its address is legal; touching it next is the error.
struct BadIndex {
  Address address = 0, view_data = 0;
  int64_t axis = 0;
  std::vector<int64_t> index, shape;
};

class Trace {
 public:
  Threads threads;
  BadIndex bad_index;

  Trace(const Settings& settings, const TensorLayout* layouts)
      : settings_(settings), tensors_(layouts, layouts + settings.tensor_count) {
    if (settings.cache_lines) cache_ = Cache(settings.cache_lines, settings.cache_ways);
    heap.peak_bytes = heap.live_bytes;
    // A thread that is switched away from, after its hook, would find its page closed.
    is_guarding_ = settings.is_sealed && !settings.interleave;
    for (Tensor& tensor : tensors_) {
      if (is_guarding_ && tensor.span > 0 && tensor.span < kWidestGuarded)
        tensor.guard = PageGuard({tensor.data, Address(tensor.span)}, tensor.writable);
    }
  }

  ~Trace() {
    for (Tensor& tensor : tensors_) tensor.guard.set_all(true), tensor.discard();
  }

  // For the hook of a single load or store. A block's copy comes after several hooks.
  __attribute__((always_inline)) void pace() {
    if (--until_pause_ > 0) return;
    pause();
  }

  __attribute__((always_inline)) void access(Address address, size_t bytes, bool is_write,
                                             Locks implied_locks = 0) {
    Thread& thread = *threads.running;
    ++thread.work;
    if (thread.locks) ++thread.locked_work;
    const Address depth = reinterpret_cast<Address>(__builtin_frame_address(0));
    if (depth < thread.stack_deepest) thread.stack_deepest = depth;

    const bool on_own_stack = thread.stack.holds(address);
    Tensor* tensor = on_own_stack ? nullptr : check(address, bytes, is_write);
    if (tensor) {
      if (is_guarding_) open(*tensor, address, bytes);
      if (!is_write && threads.default_team_size > 1)
        tensor->note_reader(address, bytes, threads.in_parallel ? thread.id : -1);
    }
    if (bytes == 4 && !is_write && *reinterpret_cast<const uint32_t*>(address) == kPoison) {
      note_unwritten(address);
    }

    bool missed = false;
    if (settings_.cache_lines) {
      // No access is longer than a line, so it touches two at most.
      const Address line = address >> kLineShift, last_line = (address + bytes - 1) >> kLineShift;
      int misses = cache_.touch(line);
      if (last_line != line) misses += touch_second(last_line);
      missed = misses;
      if (misses && tensor) tensor->misses += misses;
    }
    if (tensor && settings_.record_limit) record(*tensor, address, is_write, missed);
    if (threads.in_parallel && settings_.find_races &&
        !(on_own_stack && address < thread.private_below)) {
      threads.races.access(address, bytes, is_write, thread.id, thread.locks | implied_locks);
    }
  }

  void forget(Address address, size_t bytes) {
    if (settings_.find_races && threads.in_parallel) threads.races.forget(address, bytes);
  }

  // An FMA depends on a recent one if an operand equals its result. At -O0 no register shows that.
  void fma(float a, float b, float c, float result) {
    size_t age = 1;
    for (; age < kFmaWindow; ++age) {
      const float earlier = recent_fmas_[(fma_count_ - age) % kFmaWindow];
      if (age <= fma_count_ && (earlier == a || earlier == b || earlier == c)) break;
    }
    ++fma_distances_[age];
    recent_fmas_[fma_count_++ % kFmaWindow] = result;
  }

  std::string counts() const {
    std::vector<int64_t> work, read, written, misses, serial, most;
    int64_t stack_bytes = 0;
    for (const auto& thread : threads.all) {
      work.push_back(thread->work);
      stack_bytes += thread->stack_top - thread->stack_deepest;
    }
    for (const Tensor& tensor : tensors_) {
      read.push_back(tensor.elements_read);
      written.push_back(tensor.elements_written);
      misses.push_back(tensor.misses);
      serial.push_back(tensor.serial_reads);
      most.push_back(*std::max_element(tensor.read_by_thread, tensor.read_by_thread + kMaxThreads));
    }
    const std::string& race = threads.races.first_race;
    const char* comma = race.empty() || unwritten_.empty() ? "" : ",";
    return Json()
        .add("misses", cache_.misses)
        .add("heap_bytes", heap.peak_bytes)
        .add("stack_bytes", stack_bytes)
        .add("static_bytes", static_lines_.size() << kLineShift)
        .add("longest_path", threads.longest_path)
        .add("heap_begin", heap.arena.begin)
        .add("heap_end", heap.arena.end())
        .list("work", work)
        .list("elements_read", read)
        .list("elements_written", written)
        .list("serial_reads", serial)
        .list("most_read_by_a_thread", most)
        .list("tensor_misses", misses)
        .list("fma_distances", fma_distances_)
        .list("log", log_)
        .raw("findings", '[' + race + comma + unwritten_ + ']')
        .str();
  }

 private:
  static constexpr size_t kFmaWindow = 16;
  static constexpr int64_t kTimeSlice = 500, kGuardPeriod = 1 << 19, kWidestGuarded = 1 << 28;

  struct Announced {
    Tensor* tensor;
    Address address;
    size_t bytes;
  };

  void open(Tensor& tensor, Address address, size_t bytes) {
    announced_[announcements_++ % announced_.size()] = {&tensor, address, bytes};
    tensor.guard.open(address, bytes);
  }

  __attribute__((noinline)) void pause() {
    until_pause_ = settings_.interleave ? kTimeSlice : kGuardPeriod;
    if (settings_.interleave && threads.in_parallel && !threads.running->locks) threads.preempt();
    if (!is_guarding_) return;
    for (Tensor& tensor : tensors_) tensor.guard.set_all(false);
    // The last few may not have been carried out yet.
    for (const auto& [tensor, address, bytes] : announced_) {
      if (tensor) tensor->guard.open(address, bytes);
    }
  }

  __attribute__((noinline)) bool touch_second(Address line) { return cache_.touch(line); }

  // Stops at an illegal access. Returns the argument that the address lies in, if any.
  __attribute__((always_inline)) Tensor* check(Address address, size_t bytes, bool is_write) {
    if (bad_index.address) check_bad_index(address, is_write);
    if (heap.arena.holds(address)) {
      heap.check(address, bytes, is_write);
      return nullptr;
    }
    for (Tensor& tensor : tensors_) {
      if (!tensor.zone.holds(address)) continue;
      return tensor.is_repeat(address, bytes, is_write) ? &tensor
                                                        : check_element(address, bytes, is_write);
    }
    if (is_write) note_static(address, bytes);
    return nullptr;
  }

  // Slices of one buffer share a zone, so an address that fails one may belong to another.
  __attribute__((noinline)) Tensor* check_element(Address address, size_t bytes, bool is_write) {
    Address culprit = address;
    bool read_only = false;
    for (Tensor& tensor : tensors_) {
      if (!tensor.zone.holds(address) || !tensor.has_element(address)) continue;
      read_only = is_write && !tensor.writable;
      if (read_only) continue;
      culprit = tensor.note(address, bytes, is_write);
      if (!culprit) return &tensor;
    }
    stop(
        finding(read_only ? "read-only" : "tensor").add("address", culprit).add("write", is_write));
  }

  __attribute__((noinline)) void check_bad_index(Address address, bool is_write) {
    if (address == bad_index.address) {
      stop(finding("index")
               .add("address", bad_index.view_data)
               .add("write", is_write)
               .add("axis", bad_index.axis)
               .list("index", bad_index.index)
               .list("shape", bad_index.shape));
    }
    bad_index.address = 0;
  }

  // Static and thread-local arrays, and memory from any allocator but ours, are scratch too.
  __attribute__((noinline)) void note_static(Address address, size_t bytes) {
    for (const auto& thread : threads.all) {
      if (thread->stack.holds(address)) return;
    }
    const Address last_line = (address + bytes - 1) >> kLineShift;
    for (Address line = address >> kLineShift; line <= last_line; ++line) {
      const bool is_new = static_lines_.insert(line).second;
      if (is_new && settings_.is_sealed && !is_within_reach(address)) stop(finding("foreign"));
    }
  }

  __attribute__((noinline)) void note_unwritten(Address address) {
    if (unwritten_.empty()) unwritten_ = finding("unwritten").add("address", address).str();
  }

  __attribute__((noinline)) void record(const Tensor& tensor, Address address, bool is_write,
                                        bool missed) {
    if (int64_t(log_.size()) >= 5 * settings_.record_limit) return;
    log_.insert(log_.end(), {&tensor - tensors_.data(), tensor.offset_of(address), is_write, missed,
                             threads.running->id});
  }

  const Settings settings_;
  std::vector<Tensor> tensors_;
  Cache cache_;
  bool is_guarding_ = false;
  int64_t until_pause_ = 0;
  std::array<Announced, 4> announced_ = {};
  size_t announcements_ = 0;
  std::unordered_set<Address> static_lines_;
  std::string unwritten_;
  std::vector<int64_t> log_;
  size_t fma_count_ = 0;
  float recent_fmas_[kFmaWindow] = {};
  int64_t fma_distances_[kFmaWindow + 1] = {};
};

inline Trace* trace = nullptr;  // null outside a call

}  // namespace tracer

#define EXPORT extern "C" __attribute__((visibility("default")))
