// Values that the first call computes, in a way that survives `fork`.

#ifndef TIR_RUNTIME_ONCE_H
#define TIR_RUNTIME_ONCE_H

#include <atomic>

namespace tirbridge {

/// The result of the lambda `make`, which is tried again if it throws. Threads
/// may run it at the same time. A `static` would make them wait instead, and a
/// forked child would then wait for a thread that it does not have.
template <typename Make>
const auto &getOnce(Make make) {
  using Result = decltype(make());
  static std::atomic<const Result *> known{nullptr};
  const Result *result = known;
  if (result)
    return *result;
  const Result *made = new Result(make());
  if (known.compare_exchange_strong(result, made))
    return *made;
  delete made;
  return *result;
}

} // namespace tirbridge

#endif // TIR_RUNTIME_ONCE_H
