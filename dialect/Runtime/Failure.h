// Ends a kernel early. Generated frames own nothing but scratch, so a failure
// jumps over them and frees that.

#ifndef TIR_RUNTIME_FAILURE_H
#define TIR_RUNTIME_FAILURE_H

#include <cstddef>
#include <cstdint>

namespace tirbridge {

/// Trivial, so that a jump may leave one behind.
struct Failure {
  /// The name of a Python exception.
  const char *kind;
  char message[1024];
};

/// Runs `body(data)`. Returns false, and fills `failure`, if it calls `fail`.
bool runGuarded(void (*body)(const void *), const void *data, Failure &failure);

[[noreturn]] void fail(const char *kind, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

/// The failure of a check, which names its index unless `extent` is negative.
Failure describeCheck(const char *preface, const char *message, int64_t index,
                      int64_t extent);

/// The number of scratch buffers that this thread holds.
size_t countScratch();

/// Frees this thread's scratch, all but the oldest `count` buffers.
void releaseScratch(size_t count);

/// Frees the buffers that this thread keeps for later calls.
void freeKeptScratch();

} // namespace tirbridge

#endif // TIR_RUNTIME_FAILURE_H
