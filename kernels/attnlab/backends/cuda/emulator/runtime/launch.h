// Runs one grid: a block at a time, a warp at a time, and each lane until it has to wait.
#pragma once

#include "findings.h"

namespace emulator {

class Launch;
inline Launch* launch = nullptr;
class Launch {
 public:
  Sites sites;
  Findings findings;
  size_t shared_bytes;  // dynamic, and each static variable that has been touched
  const size_t shared_limit;
  int64_t scalar_flops = 0;

  Launch(const attnlab_cuda::Body& body, Configuration configuration, size_t shared_limit)
      : findings(configuration, sites),
        shared_bytes(configuration.dynamic_bytes),
        shared_limit(shared_limit),
        name_(body.name),
        configuration_(configuration),
        size_(configuration.block.x * configuration.block.y * configuration.block.z),
        scheduler_(body, size_) {}

  void run() {
    const dim3 grid = configuration_.grid;
    attnlab_cuda_ids.grid_size = grid, attnlab_cuda_ids.block_size = configuration_.block;
    for (uint32_t id = 0; id < size_; ++id) {
      threads[id].id = id, threads[id].index = unflatten(id, configuration_.block);
      threads[id].path = &lockstep.paths[id % kWarp];
    }
    ordering.start_launch();
    for (uint64_t block = 0; block < uint64_t{grid.x} * grid.y * grid.z && !scheduler_.stopped;
         ++block) {
      attnlab_cuda_ids.block = unflatten(block, grid);
      run_block();
    }
    finish();
  }

  uint64_t wait(State state, Caller caller) {
    Thread& self = *running;
    self.state = state;
    const Op in_warp = self.op == WarpOp::mma ? Op::mma : Op::warp;
    self.site = sites.at(caller, state == State::at_barrier ? Op::barrier : in_warp, nullptr);
    *cursor.step++ = self.place = cursor.position(caller);
    if (state == State::at_barrier || is_at_matrix_op(self)) self.place = hash_of_callers(caller);
    scheduler_.yield();
    return self.result;
  }

  // As on a GPU, a fault ends the launch and the host hears of it from its next call.
  [[noreturn]] COLD void fault(cudaError_t error, Json found) {
    abort(error, found, *running);
    scheduler_.yield();
    __builtin_unreachable();
  }

 private:
  // After this many path buffers a warp is preempted, since it may be spinning on another warp.
  static constexpr int kRefillsInATimeSlice = 512;

  static Step hash_of_callers(Caller caller) {
    Step hash = caller.pc;
    for (Address frame = caller.frame; running->stack.holds(frame);) {
      hash = hash * 0x9E3779B97F4A7C15 + reinterpret_cast<Address*>(frame)[1];
      frame = *reinterpret_cast<Address*>(frame);
    }
    return hash;
  }

  void abort(cudaError_t error, const Json& found, const Thread& thread) {
    findings.add(found, thread);
    scheduler_.stopped = device.work_was_lost = true;
    (error == cudaErrorInvalidValue ? device.last_error : device.sticky_error) = error;
  }

  Thread* first_that_is(State state) const {
    const auto is = [&](const Thread& thread) { return thread.state == state; };
    Thread* found = std::find_if(threads, threads + size_, is);
    return found == threads + size_ ? nullptr : found;
  }

  void run_block() {
    ordering.start_block();
    for (Thread* thread = threads; thread < threads + size_; ++thread) {
      thread->state = State::ready, thread->accesses = 0, thread->bad_index.address = 0;
      thread->copies.clear();
    }
    while (!scheduler_.stopped) {
      for (uint32_t first = 0; first < size_ && !scheduler_.stopped; first += kWarp) {
        run_warp(threads + first, std::min<int>(kWarp, size_ - first));
      }
      if (scheduler_.stopped || first_that_is(State::ready)) continue;
      if (Thread* stuck = first_that_is(State::at_warp_op)) return report_deadlock(*stuck);
      Thread* waiting = first_that_is(State::at_barrier);
      if (!waiting) return;
      open_barrier(*waiting);
    }
  }

  static uint32_t lanes_that_are(State state, const Thread* warp, int size) {
    uint32_t lanes = 0;
    for (int lane = 0; lane < size; ++lane) lanes |= uint32_t{warp[lane].state == state} << lane;
    return lanes;
  }

  void run_warp(Thread* warp, int size) {
    const auto count = [&](const Request& request) { this->count(request, warp); };
    for (int refills = 0; refills < kRefillsInATimeSlice && !scheduler_.stopped;) {
      for (Thread* thread = warp; thread < warp + size && !scheduler_.stopped; ++thread) {
        if (Scheduler::can_run(*thread)) thread = scheduler_.resume(*thread);
      }
      const uint32_t ready = lanes_that_are(State::ready, warp, size);
      const uint32_t waiting = lanes_that_are(State::at_warp_op, warp, size);
      if (waiting && complete_warp_ops(warp, size, waiting)) continue;
      if (!ready && !complete_active_mask(warp, waiting)) break;
      if (!ready) continue;
      if (!lockstep.replay(ready | waiting, count)) lockstep.replay(0, count);
      ++refills;
    }
    lockstep.replay(0, count);
  }

  void count(const Request& request, const Thread* warp) {
    const uint32_t id = request.of[__builtin_ctz(request.lanes)].site;
    Site& site = sites[id];
    count_request(request, site);
    if (site.op == Op::read) return;
    for_each_lane(request.lanes, [&](int lane) {
      if (request.of[lane].bytes < 4) return;
      const uint32_t stored = *reinterpret_cast<uint32_t*>(request.of[lane].address) & 0x7fffffff;
      if (stored != kUnsetVariable && stored != kAbsentLane) return;
      if (has_stored_undefined_) return;  // it would be reported again wherever it is copied
      has_stored_undefined_ = true;
      findings.add(finding(stored == kAbsentLane ? "absent-lane" : "unset-variable", site.frames),
                   warp[lane]);
    });
  }

  // An operation completes when each live lane of its mask waits at the same one, with that mask.
  bool complete_warp_ops(Thread* warp, int size, uint32_t waiting) {
    const uint32_t exited = lanes_that_are(State::exited, warp, size);
    const uint32_t alive = uint32_t((uint64_t{1} << size) - 1) & ~exited;
    bool completed = false;
    while (waiting) {
      const Thread& first = warp[__builtin_ctz(waiting)];
      uint32_t alike = 0;
      for_each_lane(waiting, [&](int lane) {
        alike |= uint32_t{warp[lane].op == first.op && warp[lane].mask == first.mask} << lane;
      });
      waiting &= ~alike;
      if (first.op == WarpOp::active || alike != (first.mask & alive)) continue;
      is_at_matrix_op(first) ? complete_matrix_op(first)
                             : complete(warp, alike, first.mask & exited);
      completed = true;
    }
    return completed;
  }

  // __activemask() waits until no lane can go further, and so sees as many as could be together.
  bool complete_active_mask(Thread* warp, uint32_t waiting) {
    Step earliest = ~Step{0};
    uint32_t together = 0;
    for_each_lane(waiting, [&](int lane) {
      if (warp[lane].op != WarpOp::active || warp[lane].place > earliest) return;
      together = (warp[lane].place == earliest ? together : 0) | 1u << lane;
      earliest = warp[lane].place;
    });
    if (together) complete(warp, together, 0);
    return together;
  }

  void complete(Thread* warp, uint32_t lanes, uint32_t exited) {
    const Thread& first = warp[__builtin_ctz(lanes)];
    if (first.op == WarpOp::sync) ordering.sync_warp(warp->id, lanes);
    if (is_shuffle(first.op)) ++sites[first.site].requests;
    for_each_lane(lanes, [&](int lane) {
      Thread& thread = warp[lane];
      thread.state = State::ready;
      if (!is_shuffle(thread.op)) {
        const bool is_own = &thread == &first || thread.op == WarpOp::match;
        thread.result = is_own ? combine(thread, warp, lanes) : first.result;
        return;
      }
      // Reductions often read an absent lane and ignore the value, so that alone is legal.
      const int source = source_lane(thread);
      thread.result = lanes >> source & 1 ? warp[source].value : kAbsentLane * 0x100000001;
      if (exited >> source & 1 && findings.is_unreported(Findings::kDivergence, thread.site)) {
        has_stored_undefined_ = true;
        findings.add(finding("exited-lane", sites[thread.site].frames).add("lane", source), thread);
      }
    });
  }

  // Unlike a shuffle, these need all 32 lanes, and at the very same instruction.
  bool report_partial_warp(const Thread& first) {
    const uint32_t begin = first.id / kWarp * kWarp, end = std::min(begin + kWarp, size_);
    int arrived = 0;
    const Thread* absent = nullptr;
    for (const Thread* thread = threads + begin; thread < threads + end; ++thread) {
      const bool is_here = is_at_matrix_op(*thread) && thread->place == first.place;
      arrived += is_here;
      if (!is_here && !absent) absent = thread;
    }
    if (arrived == kWarp) return false;
    Json found = finding("partial-warp", sites[first.site].frames).add("arrived", arrived);
    found.text("instruction", first.op == WarpOp::mma ? "mma" : "ldmatrix");
    abort(cudaErrorLaunchFailure, absent ? about(*absent, found) : found, first);
    findings.put_last_first();
    return true;
  }

  void complete_matrix_op(const Thread& first) {
    if (report_partial_warp(first)) return;
    MatrixOperands* operands[kWarp];
    for (int lane = 0; lane < kWarp; ++lane) {
      Thread& thread = threads[first.id + lane];
      operands[lane] = thread.operands, thread.state = State::ready;
    }
    if (first.op == WarpOp::ldmatrix) return deal_matrices(operands);
    ++sites[first.site].requests;
    multiply_fragments(operands, sites[first.site].first_product);
  }

  void open_barrier(const Thread& first) {
    int votes = 0, arrived = 0;
    const Thread* absent = nullptr;
    for (const Thread* thread = threads; thread < threads + size_; ++thread) {
      const bool is_here = thread->state == State::at_barrier && thread->place == first.place;
      arrived += is_here, votes += thread->state == State::at_barrier && thread->value;
      if (!is_here && !absent) absent = thread;
    }
    if (absent && !has_diverged_) {
      has_diverged_ = true;  // the threads are out of step from here on, at every barrier
      findings.add(about(*absent, finding("barrier", sites[first.site].frames))
                       .add("arrived", arrived)
                       .add("threads", size_),
                   first);
      findings.put_last_first();
    }
    ++sites[first.site].requests;
    ordering.barrier();
    for (Thread* thread = threads; thread < threads + size_; ++thread) {
      if (thread->state == State::at_barrier) thread->state = State::ready, thread->result = votes;
    }
  }

  Json about(const Thread& absent, Json found) {
    found.list("other_thread", xyz(absent.index)).add("exited", absent.state == State::exited);
    if (absent.state != State::exited) found.raw("other_frames", sites[absent.site].frames);
    return found;
  }

  void report_deadlock(const Thread& stuck) {
    const Thread* at_matrix_op = std::find_if(threads, threads + size_, is_at_matrix_op);
    if (at_matrix_op != threads + size_ && report_partial_warp(*at_matrix_op)) return;
    const Thread* absent = &stuck;
    for_each_lane(stuck.mask, [&](int lane) {
      const uint32_t id = stuck.id / kWarp * kWarp + lane;
      if (id >= size_ || absent != &stuck || threads[id].state == State::exited) return;
      const Thread& other = threads[id];
      if (other.state != stuck.state || other.op != stuck.op || other.mask != stuck.mask) {
        absent = &other;
      }
    });
    const Json found = finding("deadlock", sites[stuck.site].frames).add("mask", stuck.mask);
    abort(cudaErrorLaunchFailure, about(*absent, found), stuck);
    findings.put_last_first();
  }

  void finish() {
    for (Thread* thread = threads; thread < threads + size_; ++thread) scheduler_.retire(*thread);
    findings.add_to_report();
    report.add("launch", Json()
                             .text("kernel", name_)
                             .list("grid", xyz(configuration_.grid))
                             .list("block", xyz(configuration_.block))
                             .add("shared_bytes", shared_bytes)
                             .add("busiest_thread", scheduler_.busiest)
                             .add("scalar_flops", scalar_flops)
                             .raw("sites", sites.str()));
  }

  const char* const name_;
  const Configuration configuration_;
  const uint32_t size_;
  Scheduler scheduler_;
  bool has_diverged_ = false, has_stored_undefined_ = false;
};

}  // namespace emulator
