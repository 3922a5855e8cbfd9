// A stack for each CUDA thread, and the switch between stacks. swapcontext would do, but for the
// system call that it makes each time.
#pragma once

#include "report.h"

// Hidden, or on Arm their addresses come from the GOT, which cannot tell two local labels apart.
#pragma GCC visibility push(hidden)
// Saves the registers that a call preserves, leaves the stack pointer in *from, and resumes `to`.
extern "C" void attnlab_fiber_switch(void** from, void* to) __asm__("attnlab_fiber_switch");
// The outermost frame of a fiber: calls the function that new_fiber left in a register.
extern "C" void attnlab_fiber_start() __asm__("attnlab_fiber_start");
#pragma GCC visibility pop

#if defined(__x86_64__)
__asm__(R"(
.text
.p2align 4
attnlab_fiber_switch:
  pushq %rbp
  pushq %rbx
  pushq %r12
  pushq %r13
  pushq %r14
  pushq %r15
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  popq %r15
  popq %r14
  popq %r13
  popq %r12
  popq %rbx
  popq %rbp
  ret
attnlab_fiber_start:
  .cfi_startproc
  .cfi_undefined rip
  call *%r15
  ud2
  .cfi_endproc
)");
constexpr int kSavedWords = 7, kReturnWord = 6;
#elif defined(__aarch64__)
__asm__(R"(
.text
.p2align 4
attnlab_fiber_switch:
  stp x19, x20, [sp, #-160]!
  stp x21, x22, [sp, #16]
  stp x23, x24, [sp, #32]
  stp x25, x26, [sp, #48]
  stp x27, x28, [sp, #64]
  stp x29, x30, [sp, #80]
  stp d8, d9, [sp, #96]
  stp d10, d11, [sp, #112]
  stp d12, d13, [sp, #128]
  stp d14, d15, [sp, #144]
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  ldp x21, x22, [sp, #16]
  ldp x23, x24, [sp, #32]
  ldp x25, x26, [sp, #48]
  ldp x27, x28, [sp, #64]
  ldp x29, x30, [sp, #80]
  ldp d8, d9, [sp, #96]
  ldp d10, d11, [sp, #112]
  ldp d12, d13, [sp, #128]
  ldp d14, d15, [sp, #144]
  ldp x19, x20, [sp], #160
  ret
attnlab_fiber_start:
  .cfi_startproc
  .cfi_undefined x30
  blr x19
  brk #0
  .cfi_endproc
)");
constexpr int kSavedWords = 20, kReturnWord = 11;
#else
#error "The CUDA emulator runs on x86-64 and 64-bit Arm only"
#endif

namespace emulator {

// The stack pointer at which a switch starts `main`, which must never return.
inline void* new_fiber(Address top, void (*main)()) {
  void** saved = reinterpret_cast<void**>(top & ~Address{15}) - kSavedWords;
  for (int word = 0; word < kSavedWords; ++word) saved[word] = nullptr;
  saved[0] = reinterpret_cast<void*>(main);
  saved[kReturnWord] = reinterpret_cast<void*>(attnlab_fiber_start);
  return saved;
}

class Stacks {
 public:
  static constexpr size_t kBytes = 576 << 10;  // a thread's 512 KiB of local memory, and the hooks

  // The one last given back, which is still in the cache.
  Range take() {
    if (free_.empty()) {
      const Address slot = all_.begin + made_ * kSlotBytes;
      mprotect(reinterpret_cast<void*>(slot), kSlotBytes - kBytes - kStagger, PROT_NONE);
      // Tops that are a power of two apart would all compete for the same cache sets.
      free_.push_back({slot + kSlotBytes - kBytes - made_++ * 1088 % kStagger, kBytes});
    }
    const Range stack = free_.back();
    free_.pop_back();
    return stack;
  }

  // For a thread that is resumed where it was.
  void claim(Range stack) {
    const auto is_it = [&](Range free) { return free.begin == stack.begin; };
    free_.erase(std::find_if(free_.rbegin(), free_.rend(), is_it).base() - 1);
  }

  void give_back(Range stack) { free_.push_back(stack); }
  bool holds(Address address) const { return all_.holds(address); }

 private:
  static constexpr size_t kSlotBytes = 4 << 20, kStagger = 64 << 10;
  const Range all_ = reserve(kMaxThreads * kSlotBytes);
  size_t made_ = 0;
  std::vector<Range> free_;
};

}  // namespace emulator
