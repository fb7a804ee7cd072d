#include "Runtime/Failure.h"
#include "Runtime/Runtime.h"

#include <cinttypes>
#include <csetjmp>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>

using namespace tirbridge;

namespace {

struct RecoveryPoint {
  sigjmp_buf target;
  Failure *failure;
  RecoveryPoint *outer;
  size_t scratch;
};

thread_local RecoveryPoint *innermost = nullptr;

} // namespace

bool tirbridge::runGuarded(void (*body)(const void *), const void *data,
                           Failure &failure) {
  RecoveryPoint guard;
  guard.failure = &failure;
  guard.outer = innermost;
  guard.scratch = countScratch();
  innermost = &guard;
  if (sigsetjmp(guard.target, 0) != 0) {
    innermost = guard.outer;
    releaseScratch(guard.scratch);
    return false;
  }
  body(data);
  innermost = guard.outer;
  return true;
}

void tirbridge::fail(const char *kind, const char *format, ...) {
  // Only code that bypasses the entry point has no guard.
  if (!innermost)
    std::abort();
  Failure &failure = *innermost->failure;
  failure.kind = kind;
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(failure.message, sizeof failure.message, format, arguments);
  va_end(arguments);
  siglongjmp(innermost->target, 1);
}

void tirbridge_fail(const char *message) {
  fail("RuntimeError", "%s", message);
}

Failure tirbridge::describeCheck(const char *preface, const char *message,
                                 int64_t index, int64_t extent) {
  Failure failure;
  failure.kind = "IndexError";
  if (extent < 0)
    std::snprintf(failure.message, sizeof failure.message, "%s%s", preface,
                  message);
  else
    std::snprintf(failure.message, sizeof failure.message,
                  "%s%s: the index is %" PRId64 " and the extent is %" PRId64,
                  preface, message, index, extent);
  return failure;
}

void tirbridge_fail_bounds(const char *message, int64_t index, int64_t extent) {
  Failure failure = describeCheck("", message, index, extent);
  fail(failure.kind, "%s", failure.message);
}
