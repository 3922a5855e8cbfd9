// Loaded into the runner before any kernel: a dying process says where it was.
#include <execinfo.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <unistd.h>

#include <atomic>

#include "attnlab/frames.h"

namespace {

constexpr int kMaxFrames = 48;

int report_fd = -1;
std::atomic_flag reporting = ATOMIC_FLAG_INIT;
// A walk up a damaged stack can fault. The handler is then entered again, and jumps back.
std::atomic<pthread_t> walking_thread;
sigjmp_buf end_of_walk;

struct Registers {
  uintptr_t pc, frame_pointer, link;  // x86 has no link register
};

Registers interrupted(const ucontext_t& context) {
#if defined(__APPLE__) && defined(__aarch64__)
  const auto& state = context.uc_mcontext->__ss;
  return {uintptr_t(state.__pc), uintptr_t(state.__fp), uintptr_t(state.__lr)};
#elif defined(__APPLE__)
  return {uintptr_t(context.uc_mcontext->__ss.__rip), uintptr_t(context.uc_mcontext->__ss.__rbp),
          0};
#elif defined(__aarch64__)
  const auto& state = context.uc_mcontext;
  return {uintptr_t(state.pc), uintptr_t(state.regs[29]), uintptr_t(state.regs[30])};
#else
  const auto& state = context.uc_mcontext.gregs;
  return {uintptr_t(state[REG_RIP]), uintptr_t(state[REG_RBP]), 0};
#endif
}

// Static, so that they keep what a walk had written before it faulted.
void* by_frame_pointers[kMaxFrames];
void* by_unwind_tables[kMaxFrames];

void walk_frame_pointers(const Registers& at) {
  void** next = by_frame_pointers;
  *next++ = reinterpret_cast<void*>(at.pc + 1);  // as if it were a return address
  // A leaf function of a library has no frame, so its caller is in the link register alone.
  if (!attnlab::offset_in_kernel(by_frame_pointers[0])) *next++ = reinterpret_cast<void*>(at.link);
  attnlab::walk_frames(reinterpret_cast<void**>(at.frame_pointer), next, kMaxFrames - 2,
                       [](void**) { return true; });
}

void walk_unwind_tables(const Registers& at) {
  const int count = backtrace(by_unwind_tables, kMaxFrames);
  for (int i = 0; i < count; ++i) {
    if (uintptr_t(by_unwind_tables[i]) == at.pc) by_unwind_tables[i] = (char*)at.pc + 1;
  }
}

int count_in_kernel(void* const (&frames)[kMaxFrames]) {
  int count = 0;
  for (void* frame : frames) count += attnlab::offset_in_kernel(frame) != 0;
  return count;
}

// Frame pointers work on a fiber and on a signal stack, where Apple's backtrace() gives nothing.
// But glibc and optimised x86 code keep none, so the unwind tables count if they find more.
void* const* call_stack(const Registers& at) {
  walking_thread = pthread_self();
  if (!sigsetjmp(end_of_walk, 0)) walk_frame_pointers(at);
  if (!sigsetjmp(end_of_walk, 0)) walk_unwind_tables(at);
  walking_thread = pthread_t();
  const bool tables_win = count_in_kernel(by_unwind_tables) > count_in_kernel(by_frame_pointers);
  return tables_win ? by_unwind_tables : by_frame_pointers;
}

void report_and_exit(int number, siginfo_t* info, void* context) {
  if (pthread_equal(walking_thread, pthread_self())) siglongjmp(end_of_walk, 1);
  while (reporting.test_and_set()) pause();  // another thread is already writing
  char where[attnlab::kFramesJsonBytes], line[attnlab::kFramesJsonBytes + 128];
  const Registers at = interrupted(*static_cast<ucontext_t*>(context));
  attnlab::frames_as_json(call_stack(at), kMaxFrames, where);
  const int length =
      snprintf(line, sizeof line,
               "{\"stop\":{\"kind\":\"signal\",\"signal\":%d,\"address\":%lu,\"frames\":%s}}\n",
               number, reinterpret_cast<unsigned long>(info->si_addr), where);
  _exit(write(report_fd, line, length) == length ? 0 : 1);
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void attnlab_guard_install(int fd) {
  report_fd = fd;
  void* warm_up[1];
  backtrace(warm_up, 1);  // its first call loads a library, which a handler must not do

  static char spare_stack[1 << 17];  // a stack overflow leaves the handler no room of its own
  stack_t stack = {};
  stack.ss_sp = spare_stack;
  stack.ss_size = sizeof spare_stack;
  sigaltstack(&stack, nullptr);

  struct sigaction action = {};
  action.sa_sigaction = report_and_exit;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  sigemptyset(&action.sa_mask);
  sigaddset(&action.sa_mask, SIGALRM);  // the time limit's signal repeats
  const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGABRT, SIGALRM};
  for (int number : fatal) sigaction(number, &action, nullptr);
}
