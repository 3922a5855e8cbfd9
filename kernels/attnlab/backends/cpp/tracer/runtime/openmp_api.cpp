// The omp_* functions that a kernel calls by name.
#include <chrono>

#include "openmp.h"

using namespace tracer;

EXPORT int omp_get_thread_num() { return self().member.rank; }
EXPORT int omp_get_num_threads() { return self().member.team_size; }
EXPORT int omp_get_max_threads() { return trace ? trace->threads.default_team_size : 4; }
EXPORT int omp_get_num_procs() { return omp_get_max_threads(); }
EXPORT int omp_in_parallel() { return trace && trace->threads.in_parallel; }
EXPORT void omp_set_dynamic(int) {}
EXPORT void omp_set_num_threads(int count) {
  if (trace) trace->threads.default_team_size = std::clamp(count, 1, kMaxThreads);
}
EXPORT double omp_get_wtime() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}
EXPORT void omp_init_lock(void*) {}
EXPORT void omp_destroy_lock(void*) {}
EXPORT void omp_set_lock(void* name) { lock(name); }
EXPORT void omp_unset_lock(void* name) { unlock(name); }
