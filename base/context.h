#pragma once

#include <ucontext.h>

#include <cstddef>
#include <span>

namespace warmset {

// A stack and the registers of a suspended computation. It also tells the sanitizers of each
// switch. A context stays on the thread that made it.
class Context {
 public:
  // Stands for the calling thread's own stack.
  Context();
  // The first switch to this context calls `entry` on a new stack. `entry` must begin by calling
  // Enter, and end by calling Leave.
  explicit Context(void (*entry)());
  ~Context();
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;

  // Suspends this context, which must be running, until another switches back to it.
  void SwitchTo(Context& next);

  static void Enter(Context& thread);
  [[noreturn]] static void Leave(Context& thread);

 private:
  ucontext_t registers_{};
  std::span<char> mapping_;  // Empty for a thread's context.
  const void* stack_ = nullptr;
  [[maybe_unused]] std::size_t stack_bytes_ = 0;
  [[maybe_unused]] void* tsan_fiber_ = nullptr;
};

}  // namespace warmset
