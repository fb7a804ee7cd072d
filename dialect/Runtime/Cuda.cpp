// Launches CUDA kernels, in the primary context of the arguments' device and on
// the caller's current stream.

#include "Runtime/Cuda.h"
#include "Runtime/Arguments.h"
#include "Runtime/CudaReports.h"
#include "Runtime/CudaSession.h"
#include "Runtime/Once.h"
#include "Runtime/Runtime.h"

#include <tvm/ffi/extra/c_env_api.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <map>
#include <mutex>
#include <pthread.h>
#include <string_view>
#include <vector>

using namespace tirbridge;
using namespace tirbridge::cuda;
using std::string;
using std::to_string;

namespace {

/// `CU_STREAM_PER_THREAD`.
constexpr uintptr_t kPerThreadStream = 2;
constexpr int64_t kMostBlocks[] = {(int64_t(1) << 31) - 1, 65535, 65535};

struct Kernel {
  Handle function = nullptr;
  /// The dynamic shared memory that it has been allowed.
  int64_t sharedBytes = 0;
};

struct Module {
  Handle handle = nullptr;
  std::map<string, Kernel, std::less<>> kernels;
};

/// One text of PTX, by device. It is never unloaded: a stream or a captured
/// graph may still use it when its library goes.
using Program = std::map<int32_t, Module>;

auto &devices = *new std::map<int32_t, Device>;
auto &programs = *new std::map<string, Program>;

Device &openDevice(const Driver &driver, int32_t ordinal) {
  std::lock_guard<std::mutex> lock(sharedMutex);
  Device &device = devices[ordinal];
  if (!device.context) {
    int handle = 0, major = 0, minor = 0;
    Handle context = nullptr;
    driver.getDevice(&handle, ordinal);
    driver.getAttribute(&major, kCapabilityMajor, handle);
    driver.getAttribute(&minor, kCapabilityMinor, handle);
    // A driver from before pools does not know the question either.
    int hasPools = 0;
    Failure ignored;
    attempt(ignored, [&](const Driver &) {
      driver.getAttribute(&hasPools, kHasPools, handle);
    });
    driver.retainContext(&context, handle);
    device.context = context;
    device.capability = 10 * major + minor;
    device.hasPools = hasPools != 0;
  }
  return device;
}

Handle getCurrentStream(int32_t ordinal) {
  auto get = reinterpret_cast<decltype(&TVMFFIEnvGetStream)>(
      getOnce([] { return dlsym(RTLD_DEFAULT, "TVMFFIEnvGetStream"); }));
  if (!get)
    throw Error{0, "tvm-ffi, which knows the current stream, is not loaded"};
  return get(kDLCUDA, ordinal);
}

/// Runs `body`, which returns whether it succeeded, in the context of `gpu`.
template <typename Body>
bool inSession(const Gpu &gpu, Failure &failure, Body body) {
  if (!attempt(failure, [&](const Driver &driver) {
        session.ordinal = gpu.ordinal;
        session.device = &openDevice(driver, gpu.ordinal);
        session.stream = gpu.stream;
        driver.pushContext(session.device->context);
      }))
    return false;
  bool isFine = body();

  // The first failure is the one to report.
  Failure later;
  while (!session.scratch.empty())
    isFine &= attempt(isFine ? failure : later, [](const Driver &driver) {
      release(driver, session.scratch.back());
    });
  return attempt(isFine ? failure : later,
                 [](const Driver &driver) {
                   Handle context = nullptr;
                   driver.popContext(&context);
                 }) &&
         isFine;
}

template <typename Body>
bool attemptOn(const Gpu &gpu, Failure &failure, Body body) {
  return inSession(gpu, failure, [&] { return attempt(failure, body); });
}

bool runOnDevice(int32_t ordinal, void (*body)(const void *), const void *data,
                 Failure &failure) {
  Gpu gpu{ordinal};
  return attempt(
             failure,
             [&](const Driver &) { gpu.stream = getCurrentStream(ordinal); }) &&
         gpu.run(body, data, failure);
}

void checkCapability(int32_t ordinal, int own, int64_t wanted) {
  if (wanted < 0 ? own != -wanted : own < wanted)
    throw Error{0, "it is compiled for sm_" + to_string(std::abs(wanted)) +
                       (wanted < 0 ? "a" : "") + ", but cuda:" +
                       to_string(ordinal) + " is sm_" + to_string(own)};
}

Handle loadModule(const Driver &driver, const char *ptx) {
  int wanted = 0;
  char suffix = 0;
  if (const char *line = std::strstr(ptx, "\n.target sm_"))
    std::sscanf(line, "\n.target sm_%d%c", &wanted, &suffix);
  checkCapability(session.ordinal, session.device->capability,
                  suffix == 'a' ? -wanted : wanted);
  char log[512] = "";
  int options[] = {kJitErrorLog, kJitErrorLogBytes};
  void *values[] = {log, reinterpret_cast<void *>(sizeof log - 1)};
  Handle module = nullptr;
  OutsideCapture outside(driver);
  try {
    driver.loadModule(&module, ptx, 2, options, values);
  } catch (Error &error) {
    error.message += *log ? string("\n") + log : "";
    throw;
  }
  return module;
}

Handle getKernel(const Driver &driver, const char *ptx, void *&state,
                 std::string_view name, int64_t sharedBytes) {
  std::lock_guard<std::mutex> lock(sharedMutex);
  if (!state)
    state = &programs[ptx];
  Module &module = (*static_cast<Program *>(state))[session.ordinal];
  if (!module.handle)
    module.handle = loadModule(driver, ptx);
  auto found = module.kernels.find(name);
  if (found == module.kernels.end()) {
    Kernel kernel;
    driver.getFunction(&kernel.function, module.handle, name.data());
    found = module.kernels.emplace(name, kernel).first;
  }
  // Beyond 48 KiB, with the static part, a kernel must ask.
  Kernel &kernel = found->second;
  if (sharedBytes > kernel.sharedBytes) {
    try {
      driver.setAttribute(kernel.function, kMostDynamicSharedBytes,
                          static_cast<int>(sharedBytes));
    } catch (Error &error) {
      error.message = "the GPU refuses " + to_string(sharedBytes) +
                      " bytes of dynamic shared memory: " + error.message;
      throw;
    }
    kernel.sharedBytes = sharedBytes;
  }
  return kernel.function;
}

void checkShape(const int64_t *shape) {
  for (int axis = 0; axis < 3; ++axis)
    if (shape[axis] > kMostBlocks[axis])
      throw Error{0, string("blockIdx.") + "xyz"[axis] + " has the extent " +
                         to_string(shape[axis]) +
                         " in this call, but a GPU "
                         "allows at most " +
                         to_string(kMostBlocks[axis])};
  // The driver checks the rest, once it fits the driver's integers.
  if (*std::max_element(shape + 3, shape + 7) > kMostBlocks[0] || shape[6] < 0)
    throw Error{0, "a thread block is larger than any GPU allows"};
}

} // namespace

std::mutex &cuda::sharedMutex = *[] {
  auto unlock = [] { sharedMutex.unlock(); };
  pthread_atfork([] { sharedMutex.lock(); }, unlock, unlock);
  return new std::mutex;
}();

thread_local Session cuda::session;

bool Gpu::findDriver(Failure &failure) {
  return attempt(failure, [](const Driver &) {});
}

bool Gpu::open(int32_t wanted, int64_t capability, Failure &failure) {
  ordinal = wanted;
  return attempt(failure, [&](const Driver &driver) {
    int count = 0;
    driver.countDevices(&count);
    if (ordinal >= count)
      throw Error{0, "there is no cuda:" + to_string(ordinal) +
                         "; this machine has " + to_string(count) +
                         (count == 1 ? " GPU" : " GPUs")};
    checkCapability(ordinal, openDevice(driver, ordinal).capability,
                    capability);
    stream = getCurrentStream(ordinal);
    // A worker has a default stream of its own. The legacy stream is ordered
    // with all of those.
    if (reinterpret_cast<uintptr_t>(stream) == kPerThreadStream)
      stream = nullptr;
  });
}

bool Gpu::run(void (*body)(const void *), const void *data,
              Failure &failure) const {
  return inSession(*this, failure,
                   [&] { return runGuarded(body, data, failure); });
}

bool Gpu::allocate(size_t bytes, char *&address, Failure &failure) const {
  return attemptOn(*this, failure, [&](const Driver &driver) {
    address = reinterpret_cast<char *>(cuda::allocate(driver, bytes));
    // It outlives the session.
    session.scratch.pop_back();
  });
}

bool Gpu::free(char *address, Failure &failure) const {
  return attemptOn(*this, failure, [&](const Driver &driver) {
    release(driver, reinterpret_cast<Address>(address));
  });
}

bool Gpu::copy(const Array &from, const Array &to, Failure &failure) const {
  return attemptOn(*this, failure, [&](const Driver &driver) {
    splitCopy(from, to, [&](const Rows &rows) {
      PitchedCopy part;
      part.from.address = reinterpret_cast<Address>(rows.from);
      part.to.address = reinterpret_cast<Address>(rows.to);
      if (rows.height == 1)
        return driver.copy(part.to.address, part.from.address, rows.width,
                           stream);
      part.from.pitch = rows.fromPitch;
      part.to.pitch = rows.toPitch;
      part.width = rows.width;
      part.height = rows.height;
      driver.copyPitched(&part, stream);
    });
  });
}

bool Gpu::copyFromPeer(const Gpu &peer, const Array &from, const Array &to,
                       Failure &failure) const {
  return attemptOn(*this, failure, [&](const Driver &driver) {
    // `cuMemcpyAsync` would need the peer's pool to be mapped here.
    Handle source = openDevice(driver, peer.ordinal).context;
    splitCopy(from, to, [&](const Rows &whole) {
      driver.copyPeer(
          reinterpret_cast<Address>(whole.to), session.device->context,
          reinterpret_cast<Address>(whole.from), source, whole.width, stream);
    });
  });
}

bool Gpu::wait(Failure &failure) const {
  return attemptOn(*this, failure,
                   [&](const Driver &driver) { driver.synchronize(stream); });
}

int32_t tirbridge_cuda_call(const int64_t *layout, const char *names,
                            void (*sizes)(const int64_t *, int64_t *),
                            void (*run)(const int64_t *), const void *arguments,
                            int32_t count) {
  // First, since without a driver nobody can have the right arguments.
  Failure failure;
  if (!Gpu::findDriver(failure))
    return raise(failure.kind, string(names) + ": " + failure.message);
  return checkAndRun(layout, names, sizes, run, arguments, count, runOnDevice);
}

void tirbridge_cuda_launch(const char *ptx, void **state, const char *name,
                           const int64_t *shape, void **arguments,
                           const char *checks) {
  if (*std::min_element(shape, shape + 6) < 1)
    return;
  KernelFailure failure{};
  orFail([&](const Driver &driver) {
    checkShape(shape);
    Handle kernel = getKernel(driver, ptx, *state, name, shape[6]);
    bool waits = checks && !isCapturing(driver);
    Address report = 0;
    if (waits) {
      // Its own, so that it hears of no other call's failure.
      report = allocate(driver, sizeof failure);
      driver.fill(report, 0, sizeof failure, session.stream);
      arguments[0] = &report;
    }
    driver.launch(kernel, shape[0], shape[1], shape[2], shape[3], shape[4],
                  shape[5], shape[6], session.stream, arguments, nullptr);
    if (waits) {
      driver.copyToHost(&failure, report, sizeof failure, session.stream);
      driver.synchronize(session.stream);
      release(driver, report);
    }
  });
  if (failure.check != 0) {
    Failure described = describe(failure, checks, "");
    fail(described.kind, "%s", described.message);
  }
}

void tirbridge_cuda_tensor_map(void *map, void *data, const int64_t *fields) {
  int64_t size = fields[0], swizzle = fields[1], rank = fields[2];
  uint64_t extents[5] = {}, strides[5] = {};
  uint32_t box[5] = {}, steps[5] = {1, 1, 1, 1, 1};
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t *own = fields + 3 * (axis + 1);
    extents[axis] = own[0];
    strides[axis] = own[1] * size;
    box[axis] = own[2];
  }
  // Elements move as unsigned integers. The enums number their sizes in order,
  // but for the signed type that comes before that of 8 bytes.
  int type = size == 8 ? 4 : static_cast<int>(size / 2);
  int mode = swizzle == 128 ? 3 : static_cast<int>(swizzle / 32);
  orFail([&](const Driver &driver) {
    driver.encodeTensorMap(map, type, rank, data, extents, strides + 1, box,
                           steps, /*interleave=*/0, mode, kPromoteTo256Bytes,
                           /*fill=*/0);
  });
}

int64_t tirbridge_cuda_multiprocessors() {
  if (session.device->multiprocessors == 0)
    orFail([](const Driver &driver) {
      int handle = 0, count = 0;
      driver.getDevice(&handle, session.ordinal);
      driver.getAttribute(&count, kMultiprocessors, handle);
      session.device->multiprocessors = count;
    });
  return session.device->multiprocessors;
}

int32_t __tvm_ffi_tirbridge_synchronize(void *, const void *, int32_t, void *) {
  std::vector<int32_t> ordinals;
  {
    std::lock_guard<std::mutex> lock(sharedMutex);
    for (const auto &[ordinal, device] : devices)
      if (device.context)
        ordinals.push_back(ordinal);
  }
  Failure failure;
  for (int32_t ordinal : ordinals)
    if (!attemptOn(Gpu{ordinal}, failure,
                   [](const Driver &driver) { driver.synchronizeContext(); }))
      return raise(failure.kind, failure.message);
  return takeAnyFailure(failure) ? raise(failure.kind, failure.message) : 0;
}
