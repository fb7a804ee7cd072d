// What the executor asks of a CUDA device.

#ifndef TIR_RUNTIME_CUDA_H
#define TIR_RUNTIME_CUDA_H

#include "Runtime/Copies.h"
#include "Runtime/Failure.h"

#include <cstdint>

namespace tirbridge {

/// Each function returns false, and fills `failure`, if it fails.
struct Gpu {
  /// Whether the driver loads.
  static bool findDriver(Failure &failure);

  /// Takes the calling thread's stream, which any thread may then use.
  /// `capability` is as in `tirbridge_execute`.
  bool open(int32_t ordinal, int64_t capability, Failure &failure);

  /// `runGuarded`, for a body that launches kernels.
  bool run(void (*body)(const void *), const void *data,
           Failure &failure) const;

  /// These are queued on the stream.
  bool allocate(size_t bytes, char *&address, Failure &failure) const;
  bool free(char *address, Failure &failure) const;
  bool copy(const Array &from, const Array &to, Failure &failure) const;
  /// Both arrays are dense.
  bool copyFromPeer(const Gpu &peer, const Array &from, const Array &to,
                    Failure &failure) const;

  bool wait(Failure &failure) const;

  int32_t ordinal = -1;
  void *stream = nullptr;
};

} // namespace tirbridge

#pragma GCC visibility push(default)
extern "C" {

/// A copy of `data` on the device, which lasts as long as the process. Equal
/// data has an equal `digest`, and is uploaded once.
void *tirbridge_cuda_constant(const char *digest, const void *data,
                              int64_t bytes);

/// A packed function with no arguments. It waits for the devices that have run
/// a kernel, and raises a recorded failure that nothing has raised yet.
// NOLINTNEXTLINE(bugprone-reserved-identifier)
int32_t __tvm_ffi_tirbridge_synchronize(void *, const void *, int32_t, void *);
}
#pragma GCC visibility pop

#endif // TIR_RUNTIME_CUDA_H
