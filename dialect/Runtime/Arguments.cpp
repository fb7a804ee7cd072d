// Checks the arguments of a call before anything is written.

#include "Runtime/Arguments.h"
#include "Runtime/CpuFeatures.h"
#include "Runtime/Footprint.h"
#include "Runtime/Runtime.h"
#include "Runtime/Signals.h"

#include <tvm/ffi/c_api.h>

#include <algorithm>
#include <alloca.h>
#include <cstring>
#include <dlfcn.h>
#include <string>
#include <vector>

using namespace tirbridge;
using std::string;
using std::to_string;

namespace {

/// One parameter's part of the layout, and of the slots.
struct Parameter {
  DLDataType type;
  int64_t rank;
  bool isWritten, isStrided;
  /// The declared sizes, and then any declared strides.
  const int64_t *sizes;
  int64_t *slots;
  /// The bytes that a buffer spans.
  uintptr_t begin, end;
  /// The ordinal of its GPU, which is -1 until known. Null for host memory.
  int32_t *gpu;
  /// A bit for each output that may be the same array.
  uint64_t inPlace;

  int64_t getElementBytes() const { return (type.bits + 7) / 8; }
  const int64_t *getStrides() const {
    return isStrided ? slots + 1 + rank : nullptr;
  }
  Footprint getFootprint() const {
    return {begin, end, getElementBytes(), rank, slots + 1, getStrides()};
  }
};

string describe(DLDataType type) {
  static const char *const kNames[] = {"int",    "uint",   "float",
                                       "handle", "bfloat", "complex"};
  if (type.code == kDLBool)
    return "bool";
  if (type.code == kDLFloat8_e4m3fn || type.code == kDLFloat8_e5m2)
    return type.code == kDLFloat8_e5m2 ? "float8_e5m2" : "float8_e4m3fn";
  string name = type.code < std::size(kNames)
                    ? kNames[type.code] + to_string(type.bits)
                    : "DLPack type " + to_string(type.code);
  return type.lanes == 1 ? name : name + "x" + to_string(type.lanes);
}

string describe(const int64_t *numbers, int64_t count) {
  string text = "(";
  for (int64_t at = 0; at < count; ++at)
    text += (at > 0 ? ", " : "") + to_string(numbers[at]);
  return text + (count == 1 ? ",)" : ")");
}

const DLTensor *getTensor(const TVMFFIAny &value) {
  if (value.type_index == kTVMFFITensor)
    return TVMFFITensorGetDLTensorPtr(value.v_obj);
  if (value.type_index == kTVMFFIDLTensorPtr)
    return static_cast<const DLTensor *>(value.v_ptr);
  return nullptr;
}

string describe(const TVMFFIAny &value) {
  switch (value.type_index) {
  case kTVMFFINone:
    return "None";
  case kTVMFFIInt:
    return "the int " + to_string(value.v_int64);
  case kTVMFFIBool:
    return "a bool";
  case kTVMFFIFloat:
    return "a float";
  case kTVMFFIRawStr:
  case kTVMFFISmallStr:
  case kTVMFFIStr:
    return "a str";
  case kTVMFFIArray:
    return "a list or tuple";
  default:
    return getTensor(value) ? "an array" : "an object without DLPack";
  }
}

string describe(DLDevice device) {
  switch (device.device_type) {
  case kDLCPU:
  case kDLCUDAHost:
    return "an array in CPU memory";
  case kDLCUDAManaged:
    return "an array in CUDA's managed memory";
  case kDLCUDA:
    return "an array on cuda:" + to_string(device.device_id);
  default:
    return "DLPack device type " + to_string(device.device_type);
  }
}

/// Each check returns 0, or -1 once it has raised an error.
class Call {
public:
  Call(const char *names, Parameter *parameters, int64_t count, bool isSpread)
      : names(names), parameters(parameters), count(count), isSpread(isSpread) {
  }

  int32_t refuseCount(int32_t given) const {
    string list;
    for (int64_t at = 0; at < count; ++at)
      list += (at > 0 ? ", " : "") + getName(at);
    return raise("TypeError", string(names) + "(" + list + ") takes " +
                                  to_string(count) +
                                  (count == 1 ? " argument" : " arguments") +
                                  ", but got " + to_string(given));
  }

  int32_t readScalar(int64_t at, const TVMFFIAny &value) const {
    const Parameter &parameter = parameters[at];
    DLDataType type = parameter.type;
    // tvm-ffi's integers are signed, so the largest ones come as pointers.
    if (value.type_index == kTVMFFIOpaquePtr && type.code == kDLUInt &&
        type.bits == 64) {
      parameter.slots[0] = value.v_int64;
      return 0;
    }
    bool isInteger =
        value.type_index == kTVMFFIInt || value.type_index == kTVMFFIBool;
    bool wantsFloat =
        type.code != kDLInt && type.code != kDLUInt && type.code != kDLBool;
    if (!isInteger && !(wantsFloat && value.type_index == kTVMFFIFloat))
      return refuse("TypeError", at, "be a scalar of type " + describe(type),
                    describe(value));
    if (wantsFloat) {
      double number =
          isInteger ? static_cast<double>(value.v_int64) : value.v_float64;
      std::memcpy(parameter.slots, &number, sizeof number);
      return 0;
    }
    int64_t number = parameter.slots[0] = value.v_int64;
    int magnitudeBits =
        type.code == kDLBool ? 1 : type.bits - (type.code == kDLInt);
    int64_t excess = number >> std::min(magnitudeBits, 63);
    if (excess != 0 && !(excess == -1 && type.code == kDLInt))
      return refuse("ValueError", at, "fit in " + describe(type),
                    to_string(number));
    return 0;
  }

  int32_t readBuffer(int64_t at, const TVMFFIAny &value) {
    Parameter &parameter = parameters[at];
    const DLTensor *tensor = getTensor(value);
    DLDataType type = parameter.type;
    if (!tensor)
      return refuse("TypeError", at, "be an array of " + describe(type),
                    describe(value));
    constexpr DLDataType kBytes{kDLUInt, 8, 1};
    bool isInPairs = type.bits == 4 && tensor->ndim > 0 &&
                     std::memcmp(&tensor->dtype, &kBytes, sizeof type) == 0;
    if (!isInPairs && std::memcmp(&tensor->dtype, &type, sizeof type) != 0)
      return refuse(
          "TypeError", at,
          "have dtype " + describe(type) +
              (type.bits == 4 ? ", or uint8 with two elements in each" : ""),
          describe(tensor->dtype));
    if (checkDevice(at, tensor->device))
      return -1;
    if (tensor->ndim != parameter.rank)
      return refuse("ValueError", at,
                    "have rank " + to_string(parameter.rank) + " and shape " +
                        getShape(at),
                    "rank " + to_string(tensor->ndim) + " and shape " +
                        describe(tensor->shape, tensor->ndim));

    int64_t elements = 1;
    bool isDense = true;
    for (int64_t axis = parameter.rank - 1; axis >= 0; --axis) {
      int64_t size = tensor->shape[axis];
      int64_t held = parameter.slots[1 + axis] =
          isInPairs && axis == parameter.rank - 1 ? 2 * size : size;
      if (parameter.sizes[axis] != kAnySize && parameter.sizes[axis] != held)
        return refuse("ValueError", at,
                      "have shape " + getShape(at) +
                          (isInPairs
                               ? ", or in bytes half as much on the last axis"
                               : ""),
                      describe(tensor->shape, tensor->ndim));
      isDense &=
          !tensor->strides || size == 1 || tensor->strides[axis] == elements;
      if (parameter.isStrided)
        parameter.slots[1 + parameter.rank + axis] =
            tensor->strides ? tensor->strides[axis] : elements;
      elements *= size;
    }
    int64_t before = 0;
    if (elements > 0 && parameter.isStrided &&
        readStrides(at, before, elements))
      return -1;
    if (elements > 0 && !parameter.isStrided && !isDense)
      return refuseStrides(at, *tensor);
    // A tensor that is only being traced has a shape, but no data.
    if (elements > 0 && !tensor->data)
      return refuse("ValueError", at, "have memory", "a null pointer");
    uintptr_t first =
        reinterpret_cast<uintptr_t>(tensor->data) + tensor->byte_offset;
    int64_t bytes = parameter.getElementBytes();
    parameter.begin = first - before * bytes;
    parameter.end =
        parameter.begin +
        (tensor->dtype.bits == 4 ? (elements + 1) / 2 : elements * bytes);
    parameter.slots[0] = static_cast<int64_t>(first);
    // A GPU would fault, and take the whole context with it.
    if (parameter.gpu && elements > 0 && first % bytes != 0)
      return refuse("ValueError", at, "be aligned to its elements",
                    "an address that is no multiple of " + to_string(bytes));
    return 0;
  }

  /// `expected` lies `offset` slots after the real sizes.
  int32_t compareSizes(ptrdiff_t offset) const {
    for (int64_t at = 0; at < count; ++at) {
      const int64_t *sizes = parameters[at].slots + 1,
                    *expected = sizes + offset;
      int64_t rank = parameters[at].rank;
      if (rank > 0 && !std::equal(sizes, sizes + rank, expected))
        return refuse("ValueError", at,
                      "have shape " + getShape(at) + ", which is " +
                          describe(expected, rank) + " in this call",
                      describe(sizes, rank));
    }
    for (int64_t at = 0; at < count; ++at) {
      const Parameter &own = parameters[at];
      const int64_t *strides = own.getStrides();
      for (int64_t axis = 0; strides && axis < own.rank; ++axis)
        if (own.begin != own.end && own.slots[1 + axis] > 1 &&
            strides[axis] != strides[axis + offset])
          return refuse(
              "ValueError", at,
              "have element strides " + getStrides(at) + ", which are " +
                  describe(strides + offset, own.rank) + " in this call",
              "strides " + describe(strides, own.rank));
    }
    return 0;
  }

  bool hasWork() const {
    return std::any_of(parameters, parameters + count,
                       [](const Parameter &p) {
                         return p.isWritten && p.begin != p.end;
                       }) ||
           std::none_of(parameters, parameters + count,
                        [](const Parameter &p) { return p.isWritten; });
  }

  int32_t checkMemory() const {
    for (int64_t at = 0; at < count; ++at) {
      const Parameter &own = parameters[at];
      if (own.begin == own.end)
        continue;
      if (own.isWritten && own.isStrided &&
          mayOverlapItself(own.getFootprint()))
        return refuse(
            "ValueError", at, "not overlap itself, since it is written",
            "shape " + describe(own.slots + 1, own.rank) + " with strides " +
                describe(own.getStrides(), own.rank));
      for (int64_t other = 0; own.isWritten && other < count; ++other)
        if (other != at && own.begin < parameters[other].end &&
            parameters[other].begin < own.end &&
            parameters[other].begin != parameters[other].end &&
            !isInPlace(other, at) &&
            mayOverlap(own.getFootprint(), parameters[other].getFootprint()))
          return refuse("ValueError", at,
                        "not overlap another argument, since it is written",
                        "memory that `" + getName(other) + "` also covers");
    }
    return 0;
  }

private:
  /// Whether the two are one array, and may be.
  bool isInPlace(int64_t input, int64_t output) const {
    const Parameter &read = parameters[input], &written = parameters[output];
    int64_t numbers = 1 + read.rank * (read.isStrided ? 2 : 1);
    return output < kMostInPlace && (read.inPlace >> output & 1) &&
           std::equal(read.slots, read.slots + numbers, written.slots);
  }

  /// Checks the strides in the slots, and counts the elements that they span.
  /// `before` of those lie before the first.
  int32_t readStrides(int64_t at, int64_t &before, int64_t &span) const {
    const Parameter &own = parameters[at];
    const int64_t *strides = own.getStrides(), *declared = own.sizes + own.rank;
    span = 1;
    for (int64_t axis = 0; axis < own.rank; ++axis) {
      int64_t last = own.slots[1 + axis] - 1;
      if (last > 0 && declared[axis] != kAnyStride &&
          strides[axis] != declared[axis])
        return refuse("ValueError", at,
                      "have element strides " + getStrides(at),
                      "strides " + describe(strides, own.rank));
      span += last * std::abs(strides[axis]);
      before += last * std::max<int64_t>(-strides[axis], 0);
    }
    return 0;
  }

  int32_t checkDevice(int64_t at, DLDevice given) {
    DLDeviceType type = given.device_type;
    int32_t *gpu = parameters[at].gpu;
    if (!gpu)
      return type == kDLCPU || type == kDLCUDAHost
                 ? 0
                 : refuse("ValueError", at, "be in CPU memory",
                          describe(given));
    if (type != kDLCUDA && type != kDLCUDAManaged)
      return refuse("ValueError", at, "be on a CUDA device", describe(given));
    // DLPack gives all managed memory the ordinal 0, and any GPU can reach it.
    if (type == kDLCUDAManaged)
      return 0;
    if (*gpu >= 0 && *gpu != given.device_id)
      return refuse("ValueError", at,
                    "be on cuda:" + to_string(*gpu) +
                        (isSpread ? ", where its virtual device is"
                                  : ", like the arguments before it"),
                    describe(given));
    *gpu = given.device_id;
    return 0;
  }

  string getText(int64_t position) const {
    const char *text = names;
    while (position-- > 0)
      text += std::strlen(text) + 1;
    return text;
  }
  string getName(int64_t at) const { return getText(1 + 2 * at); }
  string getShape(int64_t at) const { return getText(2 + 2 * at); }
  string getStrides(int64_t at) const {
    auto isStrided = [](const Parameter &p) { return p.isStrided; };
    return getText(1 + 2 * count +
                   std::count_if(parameters, parameters + at, isStrided));
  }

  int32_t refuse(const char *kind, int64_t at, const string &expected,
                 const string &got) const {
    return raise(kind, string(names) + ": `" + getName(at) + "` must " +
                           expected + ", but got " + got);
  }

  int32_t refuseStrides(int64_t at, const DLTensor &tensor) const {
    std::vector<int64_t> dense(tensor.ndim, 1);
    for (int axis = tensor.ndim - 2; axis >= 0; --axis)
      dense[axis] = dense[axis + 1] * tensor.shape[axis + 1];
    return refuse("ValueError", at,
                  "be contiguous, with element strides " +
                      describe(dense.data(), tensor.ndim),
                  "strides " + describe(tensor.strides, tensor.ndim));
  }

  const char *names;
  Parameter *parameters;
  int64_t count;
  bool isSpread;
};

} // namespace

/// tvm-ffi is in the process whenever it calls a kernel, so it is not linked.
template <typename Function>
static Function *findInProcess(const char *name) {
  return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

int32_t tirbridge::raise(const char *kind, const string &message) {
  auto create = findInProcess<decltype(TVMFFIErrorCreate)>("TVMFFIErrorCreate");
  auto set =
      findInProcess<decltype(TVMFFIErrorSetRaised)>("TVMFFIErrorSetRaised");
  auto drop = findInProcess<decltype(TVMFFIObjectDecRef)>("TVMFFIObjectDecRef");
  // A message that filled its buffer may end inside a character.
  size_t end = message.size();
  while (end >= sizeof Failure::message - 4 && (message[end - 1] & 0x80))
    if ((message[--end] & 0xc0) == 0xc0)
      break;
  // A backtrace would take seconds, to read the symbols of every library.
  TVMFFIByteArray name{kind, std::strlen(kind)}, text{message.data(), end},
      backtrace{"", 0};
  TVMFFIObjectHandle error = nullptr;
  if (create && create(&name, &text, &backtrace, &error) == 0) {
    set(error);
    drop(error);
  }
  return -1;
}

int32_t tirbridge::checkFeatures(const char *function) {
  const string &missing = listMissingFeatures();
  if (missing.empty())
    return 0;
  return raise(kDeviceError,
               string(function) +
                   ": it is compiled for another CPU, and this machine lacks " +
                   missing);
}

int32_t tirbridge_call(const int64_t *layout, const char *names,
                       void (*sizes)(const int64_t *, int64_t *),
                       void (*run)(const int64_t *), const void *arguments,
                       int32_t given) {
  if (checkFeatures(names))
    return -1;
  return checkAndRun(layout, names, sizes, run, arguments, given, nullptr);
}

int32_t tirbridge::checkAndRun(const int64_t *layout, const char *names,
                               void (*sizes)(const int64_t *, int64_t *),
                               void (*run)(const int64_t *),
                               const void *arguments, int32_t given,
                               CudaRunner cuda, int32_t *ordinals) {
  int64_t count = layout[0], slotCount = layout[1];
  auto *parameters =
      static_cast<Parameter *>(alloca(count * sizeof(Parameter)));
  auto *slots = static_cast<int64_t *>(alloca(2 * slotCount * sizeof(int64_t)));
  Call call(names, parameters, count, ordinals != nullptr);
  int32_t ordinal = -1;
  if (given != count)
    return call.refuseCount(given);

  const int64_t *entry = layout + 2;
  int64_t *slot = slots;
  for (int64_t at = 0; at < count; ++at) {
    DLDataType type{static_cast<uint8_t>(entry[0]),
                    static_cast<uint8_t>(entry[1]), 1};
    int64_t rank = entry[2];
    bool isWritten = entry[3] & kWritten, isStrided = entry[3] & kStrided;
    int32_t *gpu = cuda && !ordinals ? &ordinal : nullptr;
    uint64_t inPlace = ordinals ? 0 : entry[3] >> kInPlaceShift;
    if (entry[3] & kOnCuda)
      gpu = ordinals + (entry[3] >> kHolderShift);
    parameters[at] = {type, rank, isWritten, isStrided, entry + 4,
                      slot, 0,    0,         gpu,       inPlace};
    const TVMFFIAny &value = static_cast<const TVMFFIAny *>(arguments)[at];
    if (rank == kScalar ? call.readScalar(at, value)
                        : call.readBuffer(at, value))
      return -1;
    int64_t numbers = std::max<int64_t>(rank, 0) * (isStrided ? 2 : 1);
    entry += 4 + numbers;
    slot += 1 + numbers;
  }
  if (sizes) {
    std::copy_n(slots, slotCount, slots + slotCount);
    sizes(slots, slots + slotCount);
    if (call.compareSizes(slotCount))
      return -1;
  }
  if (!call.hasWork())
    return 0;
  if (call.checkMemory())
    return -1;

  Failure failure;
  auto body = reinterpret_cast<void (*)(const void *)>(run);
  bool isFine = cuda ? cuda(std::max(ordinal, 0), body, slots, failure)
                     : runGuarded(body, slots, failure);
  if (takeInterruption())
    return raise(kInterrupted, "");
  if (isFine)
    return 0;
  return raise(failure.kind, string(names) + ": " + failure.message);
}
