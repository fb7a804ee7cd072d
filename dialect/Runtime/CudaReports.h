// How the host learns that a check failed in a kernel.

#ifndef TIR_RUNTIME_CUDAREPORTS_H
#define TIR_RUNTIME_CUDAREPORTS_H

#include "Runtime/Failure.h"

#include <cstdint>

namespace tirbridge::cuda {

/// What the first thread to report a failed check wrote.
struct KernelFailure {
  /// Counts from 1, and is negative unless it is a bounds check. It is written
  /// last.
  int64_t check;
  int64_t index, extent;
  /// Set by the thread that writes the rest.
  int64_t isClaimed;
};

/// `checks` holds the messages, each ending in a zero byte.
Failure describe(const KernelFailure &recorded, const char *checks,
                 const char *preface);

/// Takes a failure that nothing has raised yet, if there is one.
bool takeAnyFailure(Failure &failure);

} // namespace tirbridge::cuda

/// Where kernels record a failed check for the host to find later. `state`
/// starts as null. `checks` holds the messages, and ends in an empty one.
/// Fails the call if a kernel of an earlier call has recorded a failure.
extern "C" __attribute__((visibility("default"))) void *
tirbridge_cuda_report(void **state, const char *checks);

#endif // TIR_RUNTIME_CUDAREPORTS_H
