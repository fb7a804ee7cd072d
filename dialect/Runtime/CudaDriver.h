// The part of the CUDA driver API that kernels need, without CUDA's headers.

#ifndef TIR_RUNTIME_CUDADRIVER_H
#define TIR_RUNTIME_CUDADRIVER_H

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

namespace tirbridge::cuda {

/// Thrown by a driver call that fails.
struct Error {
  int code;
  std::string message;
};

[[noreturn]] void throwError(int code, const char *call);

/// Loads the driver's function `name`, or throws.
void *findSymbol(const char *name);

/// A function of the driver, whose result is always checked. Its first call
/// looks it up, so a driver may lack those that a program does not need.
template <typename... Parameters>
class Function {
public:
  constexpr explicit Function(const char *name) : name(name) {}

  void operator()(Parameters... arguments) const {
    if (!address)
      address = findSymbol(name);
    if (int code =
            reinterpret_cast<int (*)(Parameters...)>(+address)(arguments...))
      throwError(code, name);
  }

private:
  const char *name;
  mutable std::atomic<void *> address{nullptr};
};

/// A context, module, function, stream or pool.
using Handle = void *;
using Address = uint64_t;

/// Values of the driver's enums.
enum : int {
  kOutOfMemory = 2,
  kUnifiedMemory = 4,
  kMultiprocessors = 16,
  kPromoteTo256Bytes = 3,
  kCapabilityMajor = 75,
  kCapabilityMinor = 76,
  kMemoryType = 2,
  kHasPools = 115,
  kMostDynamicSharedBytes = 8,
  kJitErrorLog = 5,
  kJitErrorLogBytes = 6,
  kPoolReleaseThreshold = 4,
  kRelaxedCapture = 2,
  kNonBlockingStream = 1,
  kPortableAndMapped = 3
};

/// `CUmemPoolProps`, for memory on one device.
struct PoolProperties {
  int allocationType = 1, handleTypes = 0, locationType = 1, device = 0;
  uint64_t rest[9] = {};
};

/// `CUDA_MEMCPY2D`, for addresses whose memory the driver works out.
struct PitchedCopy {
  struct End {
    size_t x = 0, y = 0;
    int memoryType = kUnifiedMemory;
    const void *host = nullptr;
    Address address = 0;
    Handle array = nullptr;
    size_t pitch = 0;
  } from, to;
  size_t width = 0, height = 0;
};

struct Driver {
  Function<unsigned> init{"cuInit"};
  Function<int *> countDevices{"cuDeviceGetCount"};
  Function<int *, int> getDevice{"cuDeviceGet"};
  Function<int *, int, int> getAttribute{"cuDeviceGetAttribute"};
  Function<Handle *, int> retainContext{"cuDevicePrimaryCtxRetain"};
  Function<Handle> pushContext{"cuCtxPushCurrent_v2"};
  Function<Handle *> popContext{"cuCtxPopCurrent_v2"};
  Function<Handle *, const void *, unsigned, int *, void **> loadModule{
      "cuModuleLoadDataEx"};
  Function<Handle *, Handle, const char *> getFunction{"cuModuleGetFunction"};
  Function<Handle, int, int> setAttribute{"cuFuncSetAttribute"};
  Function<Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
           unsigned, Handle, void **, void **>
      launch{"cuLaunchKernel"};
  Function<void *, int, unsigned, void *, const uint64_t *, const uint64_t *,
           const uint32_t *, const uint32_t *, int, int, int, int>
      encodeTensorMap{"cuTensorMapEncodeTiled"};
  Function<Handle *, const PoolProperties *> createPool{"cuMemPoolCreate"};
  Function<Handle, int, void *> setPoolAttribute{"cuMemPoolSetAttribute"};
  Function<Address *, size_t, Handle, Handle> allocate{
      "cuMemAllocFromPoolAsync"};
  Function<Address, Handle> free{"cuMemFreeAsync"};
  Function<Address, unsigned char, size_t, Handle> fill{"cuMemsetD8Async"};
  Function<void *, Address, size_t, Handle> copyToHost{"cuMemcpyDtoHAsync_v2"};
  Function<Address, Address, size_t, Handle> copy{"cuMemcpyAsync"};
  Function<const PitchedCopy *, Handle> copyPitched{"cuMemcpy2DAsync_v2"};
  Function<Address, Handle, Address, Handle, size_t, Handle> copyPeer{
      "cuMemcpyPeerAsync"};
  Function<Address, const void *, size_t, Handle> copyToDevice{
      "cuMemcpyHtoDAsync_v2"};
  Function<Address *, size_t> allocateNow{"cuMemAlloc_v2"};
  Function<Address> freeNow{"cuMemFree_v2"};
  Function<void **, size_t, unsigned> allocateOnHost{"cuMemHostAlloc"};
  Function<Address *, void *, unsigned> getMapping{
      "cuMemHostGetDevicePointer_v2"};
  Function<void *, int, Address> getPointerAttribute{"cuPointerGetAttribute"};
  Function<Handle *, unsigned> createStream{"cuStreamCreate"};
  Function<Handle, int *> getCaptureStatus{"cuStreamIsCapturing"};
  Function<int *> exchangeCaptureMode{"cuThreadExchangeStreamCaptureMode"};
  Function<Handle> synchronize{"cuStreamSynchronize"};
  Function<> synchronizeContext{"cuCtxSynchronize"};
};

/// Loads and initializes the driver on first use. Throws if there is none.
const Driver &getDriver();

} // namespace tirbridge::cuda

#endif // TIR_RUNTIME_CUDADRIVER_H
