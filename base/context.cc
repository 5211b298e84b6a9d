#include "base/context.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <new>

#if __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#define IF_ASAN(statement) statement
#else
#define IF_ASAN(statement)
#endif

#if __has_feature(thread_sanitizer)
#include <sanitizer/tsan_interface.h>
#define IF_TSAN(statement) statement
#else
#define IF_TSAN(statement)
#endif

namespace warmset {
namespace {

// Only the pages that are used take memory, which is about 40 KiB for a request over TLS.
constexpr std::size_t kStackBytes = 512 << 10;

}  // namespace

Context::Context() { IF_TSAN(tsan_fiber_ = __tsan_get_current_fiber()); }

Context::Context(void (*entry)()) : stack_bytes_(kStackBytes) {
  const std::size_t guard_bytes = getpagesize();
  void* const mapped = mmap(nullptr, guard_bytes + kStackBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {static_cast<char*>(mapped), guard_bytes + kStackBytes};
  mprotect(mapped, guard_bytes, PROT_NONE);
  stack_ = &mapping_[guard_bytes];
  getcontext(&registers_);
  registers_.uc_stack = {.ss_sp = &mapping_[guard_bytes], .ss_size = kStackBytes};
  makecontext(&registers_, entry, 0);
  IF_TSAN(tsan_fiber_ = __tsan_create_fiber(0));
}

Context::~Context() {
  if (mapping_.empty()) return;
  IF_TSAN(__tsan_destroy_fiber(tsan_fiber_));
  IF_ASAN(__asan_unpoison_memory_region(stack_, stack_bytes_));
  munmap(mapping_.data(), mapping_.size());
}

void Context::SwitchTo(Context& next) {
  IF_ASAN(void* saved = nullptr);
  IF_ASAN(__sanitizer_start_switch_fiber(&saved, next.stack_, next.stack_bytes_));
  IF_TSAN(__tsan_switch_to_fiber(next.tsan_fiber_, 0));
  swapcontext(&registers_, &next.registers_);
  IF_ASAN(__sanitizer_finish_switch_fiber(saved, nullptr, nullptr));
}

void Context::Enter([[maybe_unused]] Context& thread) {
  IF_ASAN(__sanitizer_finish_switch_fiber(nullptr, &thread.stack_, &thread.stack_bytes_));
}

void Context::Leave(Context& thread) {
  IF_ASAN(__sanitizer_start_switch_fiber(nullptr, thread.stack_, thread.stack_bytes_));
  IF_TSAN(__tsan_switch_to_fiber(thread.tsan_fiber_, 0));
  setcontext(&thread.registers_);
  std::abort();
}

}  // namespace warmset
