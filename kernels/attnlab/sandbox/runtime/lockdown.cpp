// The runner calls this just before it loads an untrusted answer. From then on the process can
// compute, allocate, start threads, read files and use the descriptors that it has. It cannot start
// a process, open a socket, write a file, or hold memory that its resident size would not show.
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <omp.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <vector>

namespace {

#if defined(__x86_64__)
constexpr unsigned architecture = AUDIT_ARCH_X86_64;
#elif defined(__aarch64__)
constexpr unsigned architecture = AUDIT_ARCH_AARCH64;
#else
#error "The sandbox knows the system calls of x86-64 and 64-bit Arm only."
#endif

// clang-format off
constexpr unsigned always_allowed[] = {
    SYS_read, SYS_pread64, SYS_write, SYS_writev, SYS_lseek, SYS_close, SYS_dup, SYS_fcntl,
    SYS_fstat, SYS_newfstatat, SYS_statx, SYS_recvfrom, SYS_recvmsg, SYS_sendto,
    SYS_brk, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise,
    SYS_futex, SYS_set_robust_list, SYS_sched_yield, SYS_sched_getaffinity, SYS_exit, SYS_exit_group,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_sigaltstack, SYS_restart_syscall,
    SYS_clock_gettime, SYS_clock_getres, SYS_gettimeofday, SYS_clock_nanosleep, SYS_nanosleep,
    SYS_pselect6, SYS_getpid, SYS_getppid, SYS_gettid, SYS_getuid,
    SYS_getrandom, SYS_getrusage, SYS_sysinfo,
#ifdef SYS_rseq
    SYS_rseq,
#endif
};
// clang-format on

constexpr unsigned allow = SECCOMP_RET_ALLOW, deny = SECCOMP_RET_ERRNO | EPERM;

class Filter {
 public:
  Filter() {
    load(offsetof(seccomp_data, arch));
    jump_if(architecture, 1, 0);
    answer(SECCOMP_RET_KILL_PROCESS);
  }

  void rule(unsigned call, unsigned verdict) {
    load(offsetof(seccomp_data, nr));
    jump_if(call, 0, 1);
    answer(verdict);
  }

  // Applies only where (the argument & mask) == value.
  void rule(unsigned call, int argument, unsigned mask, unsigned value, unsigned verdict) {
    load(offsetof(seccomp_data, nr));
    jump_if(call, 0, 4);
    load(offsetof(seccomp_data, args) + 8 * argument);
    steps.push_back(BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask));
    jump_if(value, 0, 1);
    answer(verdict);
  }

  // Returns 0, or an errno.
  int install() {
    answer(deny);
    sock_fprog program{static_cast<unsigned short>(steps.size()), steps.data()};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)) return errno;
    const long failed =
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &program);
    return failed < 0 ? errno : failed ? EAGAIN : 0;
  }

 private:
  void load(unsigned offset) { steps.push_back(BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offset)); }
  void answer(unsigned verdict) { steps.push_back(BPF_STMT(BPF_RET | BPF_K, verdict)); }
  void jump_if(unsigned value, unsigned char equal, unsigned char unequal) {
    steps.push_back(BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, equal, unequal));
  }

  std::vector<sock_filter> steps;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) int attnlab_lock_down(int uses_openmp) {
  // clang's runtime writes a file when it starts, so it has to start now.
  if (uses_openmp) omp_get_max_threads();
  Filter filter;
  // So that these always mean that somebody else stopped the process. The first rule that
  // fits decides, and bubblewrap reports a signal as an exit with 128 added.
  for (unsigned signal : {SIGKILL, SIGTERM, SIGHUP, SIGINT, SIGQUIT}) {
    filter.rule(SYS_kill, 1, ~0u, signal, deny);
    filter.rule(SYS_tgkill, 2, ~0u, signal, deny);
    for (unsigned call : {SYS_exit, SYS_exit_group}) {
      filter.rule(call, 0, 0xff, 128 + signal, SECCOMP_RET_KILL_PROCESS);
    }
  }
  for (unsigned call : always_allowed) filter.rule(call, allow);
  filter.rule(SYS_openat, 2, O_ACCMODE | O_CREAT | O_TRUNC, O_RDONLY, allow);
  filter.rule(SYS_mmap, 3, MAP_SHARED | MAP_ANONYMOUS, MAP_SHARED | MAP_ANONYMOUS, deny);
  filter.rule(SYS_mmap, allow);
  filter.rule(SYS_clone, 0, CLONE_THREAD, CLONE_THREAD, allow);
#ifdef SYS_clone3
  // Its flags are in memory, where a filter cannot look. On this error glibc uses clone.
  filter.rule(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS);
#endif
  for (unsigned call : {SYS_kill, SYS_tgkill}) filter.rule(call, 0, ~0u, getpid(), allow);
  // A process id of 0 means the caller.
  for (unsigned call : {SYS_prlimit64, SYS_sched_setaffinity}) filter.rule(call, 0, ~0u, 0, allow);
  return filter.install();
}
