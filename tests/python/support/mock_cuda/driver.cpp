// A stand-in for libcuda.so.1, built against CUDA's own header. It logs each
// call, enforces the rules that the driver documents, and can run a kernel that
// was rebuilt for the CPU (see __init__.py), with a fiber for each thread.

#include <cuda.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <ucontext.h>
#include <unistd.h>
#include <utility>
#include <vector>

using std::string;
using std::to_string;

struct CUctx_st {
  int device;
};
struct CUmod_st {
  CUcontext context;
  string ptx;
  /// Its own code, and what a launch of it does. See `findEmulation`.
  void *kernels = nullptr;
  double milliseconds = 0;
  string defect;
};
struct CUfunc_st {
  CUmodule module;
  string name;
  /// For each parameter, whether it is a pointer.
  std::vector<bool> pointers;
  /// The parameters that are tensor maps.
  std::vector<size_t> maps;
  unsigned sharedBytes = 48 << 10;
};
struct CUevent_st {
  CUstream stream;
  bool isTimed = false;
  /// The clock when it was recorded, and how many waits had come before.
  double milliseconds = -1;
  long waits = 0;
};
struct CUmemPoolHandle_st {
  int device;
};

namespace {

/// The third is too old for the default target, and the last has no pools.
constexpr int kCapabilities[] = {90, 80, 75, 100};
constexpr int kDeviceWithoutPools = 3;
constexpr int kMostSharedBytes[] = {227 << 10, 163 << 10, 64 << 10};
constexpr int kMultiprocessors = 4, kL2Bytes = 64 << 10;
constexpr char kMapMark[] = "a tensor map";
CUctx_st contexts[] = {{0}, {1}, {2}, {3}};

string history, failingCall;
CUresult failure;
bool isInitialized;
/// After a fault in a kernel, every call that needs a context fails.
CUresult stickyError;
/// Only launches advance it, each by what its module says.
double clockMilliseconds;
long waits;
thread_local std::vector<CUcontext> current;

/// Memory that a GPU can reach. All other addresses are the host's alone.
struct Region {
  enum Kind { kPooled, kPlain, kMapped, kForeign } kind;
  size_t bytes;
  /// -1 if every device can reach it.
  int device;
};
std::map<CUdeviceptr, Region> regions;
/// The arrays that tests pass, which may overlap.
std::map<std::pair<CUdeviceptr, int>, Region> arrays;

const Region *findRegion(CUdeviceptr address, size_t bytes, int device = -1) {
  auto holds = [&](CUdeviceptr start, const Region &region) {
    return start <= address && address + bytes <= start + region.bytes &&
           (device < 0 || region.device < 0 || region.device == device);
  };
  for (auto &[start, region] : regions)
    if (holds(start, region))
      return &region;
  for (auto &[key, region] : arrays)
    if (holds(key.first, region))
      return &region;
  return nullptr;
}

CUresult addRegion(CUdeviceptr *address, Region region) {
  void *memory = nullptr;
  if (region.bytes >= 1 << 30 || posix_memalign(&memory, 256, region.bytes))
    return CUDA_ERROR_OUT_OF_MEMORY;
  *address = (CUdeviceptr)std::memset(memory, 0xff, region.bytes);
  regions[*address] = region;
  return CUDA_SUCCESS;
}

bool removeRegion(CUdeviceptr address, Region::Kind kind) {
  auto found = regions.find(address);
  if (found == regions.end() || found->second.kind != kind)
    return false;
  regions.erase(found);
  std::free((void *)address);
  return true;
}

/// The stream that records a graph, in the global mode that torch uses.
CUstream capturing;
thread_local CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;
bool isCaptured(CUstream stream) { return capturing && stream == capturing; }
int liveEvents;
void *kernels;
/// The executor calls from a thread for each device.
std::recursive_mutex mutex;

template <typename... Numbers>
CUresult note(const string &call, bool needsContext, Numbers... numbers) {
  std::lock_guard lock(mutex);
  history += (call + ... + (" " + to_string((uintptr_t)numbers))) + "\n";
  if (call == failingCall) {
    failingCall.clear();
    return failure;
  }
  if (!isInitialized && call != "cuInit")
    return CUDA_ERROR_NOT_INITIALIZED;
  if (needsContext && stickyError)
    return stickyError;
  return needsContext && current.empty() ? CUDA_ERROR_INVALID_CONTEXT
                                         : CUDA_SUCCESS;
}

#define NOTE(...)                                                              \
  std::lock_guard lock(mutex);                                                 \
  if (CUresult result = note(__func__, __VA_ARGS__))                           \
  return result
#define REQUIRE(condition, error)                                              \
  if (!(condition))                                                            \
  return CUDA_ERROR_##error

/// For a call that a replay of the graph would not repeat.
#define REQUIRE_NO_CAPTURE                                                     \
  REQUIRE(!capturing || captureMode == CU_STREAM_CAPTURE_MODE_RELAXED,         \
          STREAM_CAPTURE_UNSUPPORTED)

struct Copy {
  void *to;
  const void *from;
  size_t bytes, given;
};

struct Thread {
  enum { kReady, kAtBarrier, kAtShuffle, kDone } state;
  ucontext_t context;
  unsigned index[3];
  uint32_t offered, mask, source;
  /// At a barrier a count of threads, and in a warp a mask of lanes.
  uint32_t arrived;
  /// Asynchronous copies land as late as they may. The last group is open.
  std::vector<std::vector<Copy>> groups;
  std::vector<char> stack;
};

struct {
  unsigned grid[3], block[3], index[3];
  void (*kernel)(void **);
  void **arguments;
  std::vector<Thread> threads;
  Thread *self;
  ucontext_t scheduler;
} run;

void wait(decltype(Thread::state) state) {
  run.self->state = state;
  swapcontext(&run.self->context, &run.scheduler);
}

/// Completes each shuffle that all its lanes have reached.
bool completeShuffles() {
  bool hasProgress = false;
  for (size_t at = 0; at < run.threads.size(); ++at) {
    if (run.threads[at].state != Thread::kAtShuffle)
      continue;
    size_t first = at / 32 * 32;
    std::vector<Thread *> group;
    uint32_t values[32];
    std::fill_n(values, 32, 0x7fdead00);
    bool isComplete = true;
    uint32_t arrived = 0;
    for (size_t lane = 0; lane < 32 && first + lane < run.threads.size();
         ++lane) {
      Thread &other = run.threads[first + lane];
      if (!(run.threads[at].mask >> lane & 1) || other.state == Thread::kDone)
        continue;
      isComplete &= other.state == Thread::kAtShuffle;
      values[lane] = other.offered;
      arrived |= 1u << lane;
      group.push_back(&other);
    }
    if (!isComplete)
      continue;
    for (Thread *member : group) {
      member->offered = values[member->source];
      member->arrived = arrived;
      member->state = Thread::kReady;
      hasProgress = true;
    }
  }
  return hasProgress;
}

/// Returns false if the threads wait for each other for ever.
bool runBlock() {
  unsigned at = 0;
  for (Thread &thread : run.threads) {
    thread.state = Thread::kReady;
    thread.groups.assign(1, {});
    thread.index[0] = at % run.block[0];
    thread.index[1] = at / run.block[0] % run.block[1];
    thread.index[2] = at++ / run.block[0] / run.block[1];
    thread.stack.resize(128 << 10);
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack.data();
    thread.context.uc_stack.ss_size = thread.stack.size();
    makecontext(
        &thread.context,
        +[] {
          run.kernel(run.arguments);
          wait(Thread::kDone);
        },
        0);
  }
  while (true) {
    for (Thread &thread : run.threads)
      if (thread.state == Thread::kReady)
        swapcontext(&run.scheduler, &(run.self = &thread)->context);
    if (completeShuffles())
      continue;
    bool isDone = true;
    auto waiting = std::count_if(
        run.threads.begin(), run.threads.end(),
        [](Thread &thread) { return thread.state == Thread::kAtBarrier; });
    for (Thread &thread : run.threads) {
      if (thread.state == Thread::kAtShuffle)
        return false;
      if (thread.state == Thread::kAtBarrier) {
        thread.state = Thread::kReady;
        thread.arrived = waiting;
        isDone = false;
      }
    }
    if (isDone)
      return true;
  }
}

/// For processes that a test cannot reach. The folder `MOCK_CUDA_MODULES` has,
/// for each module, its `.ptx`, its code for the CPU as a `.so`, and in a
/// `.txt` the milliseconds of a launch and any defect: `fault`, `hang` or
/// `idle`.
void findEmulation(CUmod_st &module) {
  const char *folder = std::getenv("MOCK_CUDA_MODULES");
  if (!folder)
    return;
  // The kernels call back into this library.
  dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  for (std::filesystem::path path :
       std::filesystem::directory_iterator(folder)) {
    string text;
    if (path.extension() != ".ptx" ||
        !std::getline(std::ifstream(path), text, '\0') || text != module.ptx)
      continue;
    module.kernels = dlopen(path.replace_extension("so").c_str(), RTLD_NOW);
    std::ifstream(path.replace_extension("txt")) >> module.milliseconds >>
        module.defect;
  }
}

} // namespace

extern "C" {

//===-- For the tests -----------------------------------------------------===//

const char *mock_take_history() {
  static string taken;
  taken = std::exchange(history, "");
  return taken.c_str();
}
void mock_fail_once(const char *call, CUresult code) {
  failingCall = call;
  failure = code;
}
void mock_use_kernels(void *library) { kernels = library; }
int mock_count_held() {
  return current.size() + liveEvents +
         (captureMode != CU_STREAM_CAPTURE_MODE_GLOBAL) +
         std::count_if(regions.begin(), regions.end(), [](auto &each) {
           return each.second.kind == Region::kPooled;
         });
}
void mock_add_array(CUdeviceptr address, size_t bytes, int device) {
  std::lock_guard lock(mutex);
  Region &region = arrays[{address, device}];
  region = {Region::kForeign, std::max(bytes, region.bytes), device};
}
void mock_forget_arrays() { arrays.clear(); }
void mock_capture(CUstream stream) { capturing = stream; }

//===-- For kernels -------------------------------------------------------===//

/// `which` is tid, ctaid, ntid or nctaid.
unsigned mock_register(int which, int axis) {
  unsigned *registers[] = {run.self->index, run.index, run.block, run.grid};
  return registers[which][axis];
}
unsigned mock_lane() { return (run.self - run.threads.data()) % 32; }
/// Returns how many threads arrived.
unsigned mock_barrier() {
  wait(Thread::kAtBarrier);
  return run.self->arrived;
}
/// `vote.sync.ballot` of true.
uint32_t mock_ballot(uint32_t mask) {
  run.self->mask = mask;
  run.self->source = mock_lane();
  wait(Thread::kAtShuffle);
  return run.self->arrived;
}
void mock_exit() { wait(Thread::kDone); }

/// `shfl.sync`, where `mode` is up, down, bfly or idx. Bit 32 is the predicate.
uint64_t mock_shuffle(int mode, uint32_t mask, uint32_t value, int b, int c) {
  int lane = mock_lane(), segment = c >> 8 & 31;
  int edge = (lane & segment) | (c & 31 & ~segment);
  b &= 31;
  int sources[] = {lane - b, lane + b, lane ^ b,
                   (lane & segment) | (b & ~segment)};
  bool isValid = mode == 0 ? sources[mode] >= edge : sources[mode] <= edge;
  run.self->offered = value;
  run.self->mask = mask;
  run.self->source = isValid ? sources[mode] : lane;
  wait(Thread::kAtShuffle);
  return uint64_t(isValid) << 32 | run.self->offered;
}

void mock_copy(void *to, const void *from, unsigned bytes, unsigned given) {
  if (((uintptr_t)to | (given ? (uintptr_t)from : 0)) % bytes != 0)
    std::abort();
  run.self->groups.back().push_back({to, from, bytes, given});
}
void mock_commit() { run.self->groups.emplace_back(); }
void mock_wait(unsigned pending) {
  auto &groups = run.self->groups;
  for (; groups.size() > pending + 1; groups.erase(groups.begin()))
    for (Copy copy : groups.front())
      std::memcpy(std::memset(copy.to, 0, copy.bytes), copy.from, copy.given);
}

//===-- The driver API ----------------------------------------------------===//

CUresult cuGetErrorName(CUresult code, const char **text) {
  *text = code == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY"
          : code == CUDA_ERROR_NO_DEVICE   ? "CUDA_ERROR_NO_DEVICE"
                                           : "CUDA_ERROR_OTHER";
  return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult, const char **text) {
  *text = nullptr;
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuInit(unsigned flags) {
  NOTE(false);
  REQUIRE(flags == 0, INVALID_VALUE);
  isInitialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
  NOTE(false);
  *count = 4;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  NOTE(false, ordinal);
  REQUIRE(ordinal >= 0 && ordinal < 4, INVALID_DEVICE);
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
  NOTE(false, device);
  const char *given = std::getenv("MOCK_CUDA_NAME");
  std::strncpy(name, given ? given : "Mock GPU", length - 1);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which,
                              CUdevice device) {
  NOTE(false);
  if (which == CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED) {
    *value = device != kDeviceWithoutPools;
    return CUDA_SUCCESS;
  }
  if (which == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT ||
      which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE) {
    *value = which == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE ? kL2Bytes
                                                        : kMultiprocessors;
    return CUDA_SUCCESS;
  }
  bool isMajor = which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR;
  REQUIRE(isMajor || which == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
          INVALID_VALUE);
  *value = isMajor ? kCapabilities[device] / 10 : kCapabilities[device] % 10;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  NOTE(false, device);
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return note(__func__, false, device);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  NOTE(false, context->device);
  current.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  REQUIRE(!current.empty(), INVALID_CONTEXT);
  *context = current.back();
  current.pop_back();
  return note(__func__, false);
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  if (CUresult result = note(__func__, true)) {
    std::map<CUjit_option, void *> given;
    for (unsigned at = 0; at < count; ++at)
      given[options[at]] = values[at];
    std::strncpy(static_cast<char *>(given.at(CU_JIT_ERROR_LOG_BUFFER)),
                 "what the assembler said",
                 (size_t)given.at(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES));
    return result;
  }
  REQUIRE_NO_CAPTURE;
  *module = new CUmod_st{current.back(), static_cast<const char *>(image)};
  findEmulation(**module);
  return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  NOTE(true);
  const string &ptx = module->ptx;
  size_t at = ptx.find(string(".entry ") + name + "(");
  REQUIRE(at != string::npos, NOT_FOUND);
  *function = new CUfunc_st{module, name};
  for (size_t end = ptx.find(')', at); (at = ptx.find(".param", at + 1)) < end;) {
    string line = ptx.substr(at, ptx.find('\n', at) - at);
    if (line.find("[128]") != string::npos)
      (*function)->maps.push_back((*function)->pointers.size());
    (*function)->pointers.push_back(line.find(".ptr") != string::npos);
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which,
                            int value) {
  NOTE(true, value);
  REQUIRE(which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
              value <= kMostSharedBytes[current.back()->device],
          INVALID_VALUE);
  function->sharedBytes = value;
  return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned x, unsigned y, unsigned z,
                        unsigned sharedBytes, CUstream stream, void **arguments,
                        void **extra) {
  NOTE(true, gridX, gridY, gridZ, x, y, z, sharedBytes, stream);
  REQUIRE(function->module->context == current.back(), INVALID_HANDLE);
  REQUIRE(gridX && gridY && gridZ && gridY < 65536 && gridZ < 65536 && !extra &&
              x * y * z - 1 < 1024 && sharedBytes <= function->sharedBytes,
          INVALID_VALUE);
  for (size_t at = 0; at < function->pointers.size(); ++at)
    REQUIRE(!function->pointers[at] ||
                findRegion(*static_cast<CUdeviceptr *>(arguments[at]), 0,
                           current.back()->device),
            ILLEGAL_ADDRESS);
  for (size_t at : function->maps)
    REQUIRE(!std::memcmp(arguments[at], kMapMark, sizeof kMapMark),
            ILLEGAL_ADDRESS);
  const CUmod_st &module = *function->module;
  void *code = module.kernels ? module.kernels : kernels;
  clockMilliseconds += module.milliseconds;
  while (module.defect == "hang")
    pause();
  if (module.defect == "fault")
    stickyError = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (!code || !module.defect.empty() || isCaptured(stream))
    return CUDA_SUCCESS;
  run.kernel = reinterpret_cast<void (*)(void **)>(
      dlsym(code, ("run." + function->name).c_str()));
  REQUIRE(run.kernel, NOT_FOUND);
  run.arguments = arguments;
  std::copy_n(std::array{gridX, gridY, gridZ}.data(), 3, run.grid);
  std::copy_n(std::array{x, y, z}.data(), 3, run.block);
  run.threads.resize(x * y * z);
  for (run.index[2] = 0; run.index[2] < gridZ; ++run.index[2])
    for (run.index[1] = 0; run.index[1] < gridY; ++run.index[1])
      for (run.index[0] = 0; run.index[0] < gridX; ++run.index[0])
        REQUIRE(runBlock(), LAUNCH_TIMEOUT);
  return CUDA_SUCCESS;
}

/// Logs its arguments, with each axis as its extent, its stride and its box.
CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type,
                                cuuint32_t rank, void *data,
                                const cuuint64_t *extents,
                                const cuuint64_t *strides, const cuuint32_t *box,
                                const cuuint32_t *steps,
                                CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
  size_t size = type == CU_TENSOR_MAP_DATA_TYPE_UINT8    ? 1
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT32 ? 4
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT64 ? 8
                                                         : 0;
  size_t width = swizzle == CU_TENSOR_MAP_SWIZZLE_32B    ? 32
                 : swizzle == CU_TENSOR_MAP_SWIZZLE_64B  ? 64
                 : swizzle == CU_TENSOR_MAP_SWIZZLE_128B ? 128
                                                         : 0;
  NOTE(true, size, width);
  REQUIRE(size && rank - 1 < 5 && (size_t)map % 64 == 0 &&
              (size_t)data % 16 == 0 && box[0] * size % 16 == 0 &&
              (!width || box[0] * size <= width) &&
              interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
              promotion == CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
              fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
          INVALID_VALUE);
  size_t bytes = size;
  for (unsigned axis = 0; axis < rank; ++axis) {
    size_t stride = axis ? strides[axis - 1] : size;
    note("axis", false, extents[axis], stride, box[axis]);
    REQUIRE(extents[axis] - 1 < 1UL << 32 && box[axis] - 1 < 256 &&
                steps[axis] == 1 && stride < 1UL << 40 &&
                (!axis || stride % 16 == 0),
            INVALID_VALUE);
    bytes += (extents[axis] - 1) * stride;
  }
  REQUIRE(findRegion((CUdeviceptr)data, bytes, current.back()->device),
          ILLEGAL_ADDRESS);
  std::memcpy(map, kMapMark, sizeof kMapMark);
  return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *given) {
  NOTE(false);
  REQUIRE_NO_CAPTURE;
  REQUIRE(given->location.id != kDeviceWithoutPools, NOT_SUPPORTED);
  CUmemPoolProps plain;
  std::memset(&plain, 0, sizeof plain);
  plain.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  plain.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  plain.location.id = given->location.id;
  static_assert(sizeof plain == 88, "the runtime's own declaration has 88");
  REQUIRE(std::memcmp(given, &plain, sizeof plain) == 0, INVALID_VALUE);
  *pool = new CUmemPoolHandle_st{given->location.id};
  return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool, CUmemPool_attribute which,
                               void *value) {
  NOTE(false, *static_cast<cuuint64_t *>(value));
  REQUIRE(which == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes,
                                 CUmemoryPool pool, CUstream stream) {
  NOTE(true, bytes, stream);
  REQUIRE(pool->device == current.back()->device && bytes, INVALID_VALUE);
  return addRegion(address, {Region::kPooled, bytes, pool->device});
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  std::lock_guard lock(mutex);
  REQUIRE(removeRegion(address, Region::kPooled), INVALID_VALUE);
  return note(__func__, true, stream);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  NOTE(true, bytes);
  REQUIRE_NO_CAPTURE;
  REQUIRE(bytes, INVALID_VALUE);
  return addRegion(address, {Region::kPlain, bytes, current.back()->device});
}

CUresult cuMemFree(CUdeviceptr address) {
  NOTE(true);
  REQUIRE_NO_CAPTURE;
  REQUIRE(removeRegion(address, Region::kPlain), INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void **address, size_t bytes, unsigned flags) {
  NOTE(true, bytes);
  REQUIRE_NO_CAPTURE;
  REQUIRE(flags == (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
          INVALID_VALUE);
  return addRegion((CUdeviceptr *)address, {Region::kMapped, bytes, -1});
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *mapping, void *address,
                                   unsigned flags) {
  NOTE(true);
  const Region *region = findRegion(*mapping = (CUdeviceptr)address, 1);
  REQUIRE(region && region->kind == Region::kMapped && !flags, INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *, CUpointer_attribute which,
                               CUdeviceptr address) {
  NOTE(false);
  REQUIRE(which == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && findRegion(address, 1),
          INVALID_VALUE);
  return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t bytes,
                         CUstream stream) {
  NOTE(true, stream);
  REQUIRE(findRegion(address, bytes, current.back()->device), INVALID_VALUE);
  std::memset((void *)address, value, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  NOTE(true, stream);
  REQUIRE(findRegion(from, bytes, current.back()->device), INVALID_VALUE);
  std::memcpy(to, (void *)from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  NOTE(true, bytes, current.back()->device);
  REQUIRE(findRegion(to, bytes, current.back()->device), INVALID_VALUE);
  if (!isCaptured(stream))
    std::memcpy((void *)to, from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                       CUstream stream) {
  NOTE(true, bytes, current.back()->device, stream);
  // No pool is mapped on another device.
  for (CUdeviceptr end : {to, from})
    REQUIRE(!regions.count(end) ||
                findRegion(end, bytes, current.back()->device) == &regions[end],
            INVALID_VALUE);
  std::memcpy((void *)to, (void *)from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext target, CUdeviceptr from,
                           CUcontext source, size_t bytes, CUstream stream) {
  NOTE(true, bytes, source->device, target->device, stream);
  REQUIRE(findRegion(to, bytes, target->device) &&
              findRegion(from, bytes, source->device),
          INVALID_VALUE);
  std::memcpy((void *)to, (void *)from, bytes);
  return CUDA_SUCCESS;
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *copy, CUstream stream) {
  NOTE(true, copy->WidthInBytes, copy->Height, stream);
  REQUIRE(
      copy->srcMemoryType == CU_MEMORYTYPE_UNIFIED &&
          copy->dstMemoryType == CU_MEMORYTYPE_UNIFIED &&
          !(copy->srcXInBytes | copy->srcY | copy->dstXInBytes | copy->dstY) &&
          std::min(copy->srcPitch, copy->dstPitch) >= copy->WidthInBytes,
      INVALID_VALUE);
  for (size_t row = 0; row < copy->Height; ++row)
    std::memcpy((void *)(copy->dstDevice + row * copy->dstPitch),
                (void *)(copy->srcDevice + row * copy->srcPitch),
                copy->WidthInBytes);
  return CUDA_SUCCESS;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  NOTE(true);
  REQUIRE(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  *stream = (CUstream) new char;
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  NOTE(true, stream);
  REQUIRE(!isCaptured(stream), STREAM_CAPTURE_UNSUPPORTED);
  ++waits;
  REQUIRE_NO_CAPTURE;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  NOTE(true);
  REQUIRE(!capturing, STREAM_CAPTURE_UNSUPPORTED);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  NOTE(true, stream);
  *status = isCaptured(stream) ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                               : CU_STREAM_CAPTURE_STATUS_NONE;
  return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  std::swap(*mode, captureMode);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  NOTE(true);
  REQUIRE(flags == CU_EVENT_DISABLE_TIMING || !flags, INVALID_VALUE);
  *event = new CUevent_st{nullptr, !flags};
  ++liveEvents;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  NOTE(true, stream);
  *event = {stream, event->isTimed, clockMilliseconds, waits};
  return CUDA_SUCCESS;
}

// Newer headers rename it, and drivers keep the first name too.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  NOTE(true);
  for (CUevent event : {start, end}) {
    REQUIRE(event->isTimed && event->milliseconds >= 0, INVALID_HANDLE);
    REQUIRE(event->waits < waits, NOT_READY);
  }
  *milliseconds = end->milliseconds - start->milliseconds;
  return CUDA_SUCCESS;
}

/// Logs the stream that waits, and the one that it waits for.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  NOTE(true, stream, event->stream);
  REQUIRE(isCaptured(stream) == isCaptured(event->stream),
          STREAM_CAPTURE_ISOLATION);
  return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  --liveEvents;
  return note(__func__, false);
}
}
