// What the parts of the CUDA runtime share: devices, and the current call.

#ifndef TIR_RUNTIME_CUDASESSION_H
#define TIR_RUNTIME_CUDASESSION_H

#include "Runtime/Arguments.h"
#include "Runtime/CudaDriver.h"
#include "Runtime/Failure.h"

#include <cstdio>
#include <map>
#include <mutex>
#include <vector>

namespace tirbridge::cuda {

struct Device {
  Handle context = nullptr, pool = nullptr;
  /// For uploads, which no graph may capture.
  Handle ownStream = nullptr;
  /// As in `sm_90`.
  int capability = 0;
  /// 0 until a kernel has asked.
  std::atomic<int> multiprocessors = 0;
  bool hasPools = false;
  /// By digest.
  std::map<std::string, Address, std::less<>> constants;
};

/// Guards all that calls share. A forked child cannot use the driver, and
/// finds this unlocked, so that it gets far enough to hear so.
extern std::mutex &sharedMutex;

/// The call that this thread is in.
struct Session {
  int32_t ordinal = 0;
  Device *device = nullptr;
  Handle stream = nullptr;
  std::vector<Address> scratch;
};

extern thread_local Session session;

/// Whether the session's stream is recording a graph, and so cannot be waited
/// for.
inline bool isCapturing(const Driver &driver) {
  int status = 0;
  driver.getCaptureStatus(session.stream, &status);
  return status != 0;
}

/// While any thread captures a graph, the driver refuses to set things up, in
/// case a replay should repeat that. This says that it should not.
class OutsideCapture {
public:
  explicit OutsideCapture(const Driver &driver) : driver(driver) {
    driver.exchangeCaptureMode(&mode);
  }
  OutsideCapture(const OutsideCapture &) = delete;
  ~OutsideCapture();

private:
  const Driver &driver;
  int mode = kRelaxedCapture;
};

/// Scratch in the order of the session's stream. The session frees what is
/// left.
Address allocate(const Driver &driver, size_t bytes);
void release(const Driver &driver, Address address);

/// Returns false, and fills `failure`, if `body` throws.
template <typename Body>
bool attempt(Failure &failure, Body body) {
  try {
    body(getDriver());
    return true;
  } catch (const Error &error) {
    failure.kind = error.code == kOutOfMemory ? "MemoryError" : kDeviceError;
    std::snprintf(failure.message, sizeof failure.message, "%s",
                  error.message.c_str());
    return false;
  }
}

/// A failure jumps, so it starts only once every lock and string is gone.
template <typename Body>
void orFail(Body body) {
  Failure failure;
  if (!attempt(failure, body))
    fail(failure.kind, "%s", failure.message);
}

inline OutsideCapture::~OutsideCapture() {
  Failure ignored;
  attempt(ignored, [&](const Driver &) { driver.exchangeCaptureMode(&mode); });
}

} // namespace tirbridge::cuda

#endif // TIR_RUNTIME_CUDASESSION_H
