// Shares tasks among threads, and lets Ctrl-C stop them.
#include <pthread.h>
#include <sched.h>

#include <atomic>

// BEGIN SOLUTION
constexpr double kWorthThreads = 1e5;  // multiply-adds
constexpr double kPollSeconds = 0.1;   // a poll may have to wait for the GIL

inline int threads_for(double multiply_adds) {
  return multiply_adds < kWorthThreads ? 1 : omp_get_max_threads();
}

// Functions of Python's C API, which native.py hands over. Only its main thread handles signals.
struct Python {
  pthread_t main_thread;
  int (*take_gil)();
  void (*release_gil)(int);
  int (*check_signals)();
  void (*fetch_error)(void**, void**, void**);
  void (*restore_error)(void*, void*, void*);
};
inline Python python = {};
inline void* raised[3];  // by a signal's handler: the type, the value and the traceback

inline bool can_handle_signals() {
  return python.check_signals && pthread_equal(pthread_self(), python.main_thread);
}

inline bool has_a_handler_raised() {
  const int gil = python.take_gil();
  const bool has_raised = python.check_signals() != 0;
  if (has_raised) python.fetch_error(&raised[0], &raised[1], &raised[2]);
  python.release_gil(gil);
  return has_raised;
}

ATTNLAB_EXPORT void attnlab_use_python(const Python* given) { python = *given; }
ATTNLAB_EXPORT void attnlab_raise() { python.restore_error(raised[0], raised[1], raised[2]); }

// One thread of a team.
class Worker {
 public:
  Worker(int number, std::atomic<bool>& stop)
      : number(number), stop_(stop), polls_(number == 0 && can_handle_signals()) {}

  // Cheap enough to ask for every tile.
  bool must_stop() {
    if (polls_ && ++asked_ % 32 == 0) poll();
    return stop_.load(std::memory_order_relaxed);
  }

  // The others could not be stopped while the thread that polls waits at a barrier.
  void poll_while(const std::atomic<int>& busy) {
    while (polls_ && busy > 0 && !must_stop()) sched_yield();
  }

  const int number;

 private:
  void poll() {
    const double now = omp_get_wtime();
    if (last_poll_ == 0) last_poll_ = now;
    if (now < last_poll_ + kPollSeconds || stop_) return;
    if (has_a_handler_raised()) stop_ = true;
    last_poll_ = omp_get_wtime();
  }

  std::atomic<bool>& stop_;
  const bool polls_;
  unsigned asked_ = 0;
  double last_poll_ = 0;
};

// Calls work(task, worker) for each task, and starts them in order. False if it was stopped.
template <class Work>
[[nodiscard]] bool run_tasks(int64_t count, int threads, Work work) {
  std::atomic<int> busy = 0;
  std::atomic<bool> stop = false;
  const auto run = [&](int64_t task, Worker& worker) __attribute__((noinline)) {
    if (!worker.must_stop()) work(task, worker);
  };
  if (threads == 1 || count <= 1) {
    Worker worker(0, stop);
    for (int64_t task = 0; task < count; ++task) run(task, worker);
    return !stop;
  }
#pragma omp parallel
  {
    Worker worker(omp_get_thread_num(), stop);
    ++busy;
#pragma omp for schedule(monotonic : dynamic) nowait
    for (int64_t task = 0; task < count; ++task) run(task, worker);
    --busy;
    worker.poll_while(busy);
  }
  return !stop;
}
// END SOLUTION
