// Real threads, one running at a time: each runs to its next barrier, or for a fixed number of
// accesses, so every run is the same.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "races.h"

namespace tracer {

constexpr int kMaxThreads = 64;
constexpr size_t kStackBytes = 8 << 20;

// The iterations of a dynamically scheduled loop that are still this thread's to do.
struct Loop {
  uint64_t start = 0, step = 0, count = 0, chunk = 1, next = 0;
};

// A thread's place in the innermost parallel region.
struct Membership {
  int rank = 0, team_size = 1;
  Loop loop;
};

struct Thread {
  int id = 0;
  Range stack;
  Address stack_top = 0, stack_deepest = 0;
  Address private_below = 0;  // no other thread can know of stack addresses under this
  Membership member;
  std::vector<Membership> outer_regions;
  Locks locks = 0;
  int64_t work = 0, locked_work = 0, work_at_last_barrier = 0, locked_at_last_barrier = 0;
  bool busy = false, at_barrier = false;
  pthread_t handle;
  std::condition_variable scheduled;
};

class Threads {
 public:
  std::vector<std::unique_ptr<Thread>> all;
  Thread* running = nullptr;
  int default_team_size = 1;
  bool in_parallel = false;
  int64_t longest_path = 0;  // work that no number of cores could overlap
  Races races;

  // Runs the whole kernel on thread 0, whose stack we own and so can measure.
  void run(const std::function<void()>& kernel) {
    allow_alarm(false);
    task_ = &kernel;
    spawn();
    {
      std::lock_guard<std::mutex> lock(mutex_);
      switch_to(*all[0]);
    }
    pthread_join(all[0]->handle, nullptr);
    task_ = nullptr;
    for (size_t id = 1; id < all.size(); ++id) {
      {
        std::lock_guard<std::mutex> lock(mutex_);
        switch_to(*all[id]);
      }
      pthread_join(all[id]->handle, nullptr);
    }
    running = nullptr;
    running_stack = {};
    allow_alarm(true);
  }

  void parallel(int requested, const std::function<void()>& body) {
    const int size = std::min(requested > 0 ? requested : default_team_size, kMaxThreads);
    if (in_parallel || size == 1) {
      enter_serial_region();
      body();
      return leave_serial_region();
    }
    end_epoch();
    while (int(all.size()) < size) spawn();
    const Membership outside = running->member;
    for (int id = 0; id < size; ++id) {
      all[id]->member = {id, size, {}};
      all[id]->busy = true;
    }
    running->private_below = reinterpret_cast<Address>(__builtin_frame_address(0));
    task_ = &body;
    in_parallel = true;
    body();
    running->busy = false;
    yield();
    in_parallel = false;
    running->member = outside;
  }

  void enter_serial_region() {
    running->outer_regions.push_back(running->member);
    running->member = {};
  }

  void leave_serial_region() {
    running->member = running->outer_regions.back();
    running->outer_regions.pop_back();
  }

  void barrier() {
    if (running->member.team_size > 1) yield();
  }

  // Lets the next thread that can run do so, as a thread on another core would.
  void preempt() {
    if (Thread* next = next_to_run(); next != running) hand_over(*next);
  }

  Locks lock_named(const void* name) {
    size_t bit = std::find(lock_names_.begin(), lock_names_.end(), name) - lock_names_.begin();
    if (bit == lock_names_.size()) lock_names_.push_back(name);
    return Locks{2} << bit % 15;  // bit 0 stands for atomic operations
  }

 private:
  static constexpr size_t kGuard = 64 << 20;  // wide enough that a huge array cannot jump it
  static constexpr size_t kPoisonedBytes = 1 << 20, kSignalStackBytes = 1 << 17;

  // The time limit's signal should interrupt the thread that is in the kernel.
  static void allow_alarm(bool allowed) {
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(allowed ? SIG_UNBLOCK : SIG_BLOCK, &alarm, nullptr);
  }

  void spawn() {
    all.push_back(std::make_unique<Thread>());
    Thread& thread = *all.back();
    thread.id = all.size() - 1;
    static Range stacks[kMaxThreads];  // kept, as faulting one in takes longer than a small call
    if (!stacks[thread.id].size) {
      const Range memory = reserve(kGuard + kStackBytes);
      mprotect(reinterpret_cast<void*>(memory.begin), kGuard, PROT_NONE);
      stacks[thread.id] = {memory.begin + kGuard, kStackBytes};
    }
    thread.stack = stacks[thread.id];
    thread.private_below = thread.stack.end();
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, reinterpret_cast<void*>(thread.stack.begin), kStackBytes);
    const auto start = [](void* argument) -> void* {
      const std::unique_ptr<std::function<void()>> life{(std::function<void()>*)argument};
      (*life)();
      return nullptr;
    };
    auto* life = new std::function<void()>([this, &thread] { live(thread); });
    if (pthread_create(&thread.handle, &attributes, start, life) != 0) {
      fputs("attnlab: the tracer could not start a thread\n", stderr);
      _exit(EX_TEMPFAIL);
    }
    pthread_attr_destroy(&attributes);
  }

  void live(Thread& self) {
    char spare_stack[kSignalStackBytes];  // for the crash guard, after a stack overflow
    stack_t spare = {};
    spare.ss_sp = spare_stack;
    spare.ss_size = sizeof spare_stack;
    sigaltstack(&spare, nullptr);
    wait_until_scheduled(self);
    self.stack_top = self.stack_deepest = reinterpret_cast<Address>(spare_stack);
    poison_stack();
    if (self.id == 0) {
      (*task_)();
      end_epoch();
    }
    while (self.id != 0 && task_) {
      (*task_)();
      self.busy = false;
      yield();
    }
    spare.ss_flags = SS_DISABLE;
    sigaltstack(&spare, nullptr);
  }

  __attribute__((noinline)) static void poison_stack() {
    uint32_t below[kPoisonedBytes / 4];
    poison({reinterpret_cast<Address>(below), sizeof below});
    asm volatile("" : : "r"(below) : "memory");
  }

  void switch_to(Thread& next) {
    running = &next;
    running_stack = next.stack;
    next.scheduled.notify_one();
  }

  void wait_until_scheduled(Thread& self) {
    allow_alarm(false);
    std::unique_lock<std::mutex> lock(mutex_);
    self.scheduled.wait(lock, [&] { return running == &self; });
    allow_alarm(true);
  }

  // Round the team from the running thread, which comes last.
  Thread* next_to_run() const {
    for (size_t step = 1; step <= all.size(); ++step) {
      Thread& thread = *all[(running->id + step) % all.size()];
      if (thread.busy && !thread.at_barrier) return &thread;
    }
    return nullptr;
  }

  void hand_over(Thread& next) {
    Thread& self = *running;
    {
      std::lock_guard<std::mutex> lock(mutex_);
      switch_to(next);
    }
    wait_until_scheduled(self);
  }

  // The next busy thread goes on; after the last, the barrier opens and the first does.
  void yield() {
    running->at_barrier = true;
    if (Thread* next = next_to_run()) return hand_over(*next);
    end_epoch();
    for (auto& thread : all) thread->at_barrier = false;
    const auto first = std::find_if(all.begin(), all.end(), [](auto& each) { return each->busy; });
    hand_over(first == all.end() ? *all[0] : **first);
  }

  // Between two barriers the busiest thread sets the time, and work under a lock adds up.
  void end_epoch() {
    int64_t busiest = 0, locked = 0;
    for (auto& thread : all) {
      const int64_t under_lock = thread->locked_work - thread->locked_at_last_barrier;
      busiest = std::max(busiest, thread->work - thread->work_at_last_barrier - under_lock);
      locked += under_lock;
      thread->work_at_last_barrier = thread->work;
      thread->locked_at_last_barrier = thread->locked_work;
    }
    longest_path += busiest + locked;
    races.synchronise();
  }

  std::mutex mutex_;
  const std::function<void()>* task_ = nullptr;
  std::vector<const void*> lock_names_;
};

}  // namespace tracer
