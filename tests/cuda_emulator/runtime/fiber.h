// A stack and a place to resume on it. Every CUDA thread of a block is a fiber of one OS thread.
#pragma once

#include <ucontext.h>

#include <cstddef>

namespace emulator {

class Fiber {
 public:
  // Stands for the stack that the OS thread is already on.
  Fiber() = default;

  // `entry` starts at the first switch to this fiber, and must not return.
  Fiber(void (*entry)(), char* stack, size_t stack_bytes)
      : entry_(entry), stack_(stack), stack_bytes_(stack_bytes) {}

  // swapcontext would make a system call at every switch; the builtins move a few registers.
  void switch_to(Fiber& next) {
    if (__builtin_setjmp(resume_point_) == 0) next.resume();
  }

 private:
  [[gnu::noinline]] void resume() {
    if (entry_ != nullptr) start();
    __builtin_longjmp(resume_point_, 1);
  }

  [[gnu::noinline]] void start() {
    ucontext_t context;
    getcontext(&context);
    context.uc_link = nullptr;
    context.uc_stack.ss_sp = stack_;
    context.uc_stack.ss_size = stack_bytes_;
    makecontext(&context, entry_, 0);
    entry_ = nullptr;
    setcontext(&context);
  }

  void* resume_point_[5] = {};
  void (*entry_)() = nullptr;
  char* stack_ = nullptr;
  size_t stack_bytes_ = 0;
};

}  // namespace emulator
