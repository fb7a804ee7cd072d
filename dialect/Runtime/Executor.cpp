// Runs a function that spans devices. Its generated body only records buffers
// and steps. Each device then takes its steps as soon as their data is ready.

#include "Runtime/Executor.h"
#include "Runtime/Arguments.h"
#include "Runtime/Signals.h"
#include "Runtime/Workers.h"

#include <tvm/ffi/c_api.h>

#include <algorithm>
#include <cstdio>
#include <utility>

using namespace tirbridge;

bool tirbridge::refuse(Failure &failure, const char *kind,
                       const char *message) {
  failure.kind = kind;
  std::snprintf(failure.message, sizeof failure.message, "%s", message);
  return false;
}

static bool allocate(Array &array, const Gpu *gpu, Failure &failure) {
  int64_t bytes = array.elementBytes;
  for (int64_t size : array.sizes)
    if (__builtin_mul_overflow(bytes, size, &bytes))
      return refuse(failure, "MemoryError",
                    "the size of scratch overflows 64 bits");
  if (gpu)
    return gpu->allocate(bytes, array.first, failure);
  std::pair<Array *, int64_t> request(&array, bytes);
  auto fulfil = [](const void *data) {
    auto [array, bytes] = *static_cast<const decltype(request) *>(data);
    array->first = static_cast<char *>(
        _mlir_memref_to_llvm_aligned_alloc(alignof(std::max_align_t), bytes));
  };
  return runGuarded(fulfil, &request, failure);
}

/// Visits the part of the layout, and the first slot, of each.
template <typename Visit>
void Execution::forEachBuffer(Visit visit) const {
  const int64_t *entry = layout + 2;
  for (int64_t at = 0, slot = 0; at < layout[0]; ++at) {
    if (entry[2] != kScalar)
      visit(entry, slot);
    int64_t numbers =
        std::max<int64_t>(entry[2], 0) * (entry[3] & kStrided ? 2 : 1);
    entry += 4 + numbers;
    slot += 1 + numbers;
  }
}

Execution::Execution(const int64_t *layout, const int64_t *words,
                     const Mapping *mapping)
    : layout(layout), mapping(mapping), devices(words[0]),
      ordinals(words[0], -1) {
  for (size_t at = 0; at < devices.size(); ++at) {
    const int64_t *own = words + 1 + 3 * at;
    devices[at].type = static_cast<DeviceType>(own[0]);
    devices[at].virtualId = own[1];
    devices[at].capability = own[2];
    if (!mapping)
      continue;
    const Hardware &hardware = mapping->devices[at];
    devices[at].cores.assign(hardware.cores,
                             hardware.cores + hardware.coreCount);
    ordinals[at] = hardware.ordinal;
  }
}

bool Execution::takesCudaMemory() const {
  bool found = false;
  forEachBuffer([&](const int64_t *entry, int64_t) {
    found |= (entry[3] & kOnCuda) != 0;
  });
  return found;
}

bool Execution::run(void (*record)(const void *), const int64_t *slots,
                    Failure &failure) {
  addParameters(slots);
  size_t held = countScratch();
  bool isFine = runGuarded(record, slots, failure) && prepare(failure) &&
                runSteps(failure);
  // The first failure is the one to report.
  Failure later;
  for (const Buffer &buffer : buffers)
    if (const Gpu *gpu = getGpu(buffer.device);
        gpu && buffer.isScratch && buffer.array.first)
      isFine &= gpu->free(buffer.array.first, isFine ? failure : later);
  releaseScratch(held);
  return isFine;
}

void Execution::addBuffer(size_t device, Array array, bool isScratch) {
  devices[device].isUsed = true;
  buffers.push_back({std::move(array), device, isScratch, kNone, {}});
}

/// A GPU's copies go on its stream. The CPUs stay free for their stages.
void Execution::addCopy(size_t from, size_t to) {
  size_t source = buffers[from].device, target = buffers[to].device;
  bool isPushed =
      devices[target].type == kCpu ||
      (devices[source].type == kCuda && devices[target].type == kSimulator);
  Step &step = addStep(isPushed ? source : target);
  step.from = from;
  step.to = to;
  noteUse(from, /*isWritten=*/false);
  noteUse(to, /*isWritten=*/true);
}

void Execution::addStage(size_t device, int64_t number, void *code,
                         int64_t count, const int64_t *pairs) {
  Step &step = addStep(device);
  step.code = mapping && mapping->stages ? mapping->stages[number] : code;
  step.first = operands.size();
  operands.insert(operands.end(), pairs, pairs + 2 * count);
  step.end = operands.size();
  for (int64_t at = 0; at < 2 * count; at += 2)
    if (pairs[at] != kScalar)
      noteUse(pairs[at], pairs[at + 1]);
}

void Execution::clearSteps() {
  steps.clear();
  operands.clear();
  for (Device &device : devices)
    device.remaining = 0;
}

void Execution::addParameters(const int64_t *slots) {
  forEachBuffer([&](const int64_t *entry, int64_t slot) {
    const int64_t *sizes = slots + slot + 1, *strides = sizes + entry[2];
    addBuffer(entry[3] >> kHolderShift,
              {reinterpret_cast<char *>(slots[slot]),
               entry[1] / 8,
               {sizes, strides},
               {strides, strides + (entry[3] & kStrided ? entry[2] : 0)}},
              /*isScratch=*/false);
  });
}

Execution::Step &Execution::addStep(size_t device) {
  devices[device].isUsed = true;
  ++devices[device].remaining;
  steps.emplace_back().device = device;
  return steps.back();
}

/// Orders the newest step after those that it conflicts with.
void Execution::noteUse(size_t number, bool isWritten) {
  // One device takes its steps in order.
  if (devices.size() == 1)
    return;
  Buffer &buffer = buffers[number];
  size_t own = steps.size() - 1;
  auto follow = [&](size_t earlier) {
    if (earlier == kNone || earlier == own)
      return;
    steps[earlier].followers.push_back(own);
    ++steps[own].waitsFor;
  };
  follow(buffer.writer);
  if (!isWritten)
    return buffer.readers.push_back(own);
  std::for_each(buffer.readers.begin(), buffer.readers.end(), follow);
  buffer.readers.clear();
  buffer.writer = own;
}

const Gpu *Execution::getGpu(size_t device) const {
  return devices[device].type == kCuda ? &devices[device].gpu : nullptr;
}

bool Execution::openDevices(Failure &failure) {
  for (size_t at = 0; at < devices.size(); ++at) {
    Device &device = devices[at];
    int32_t ordinal = ordinals[at] >= 0
                          ? ordinals[at]
                          : static_cast<int32_t>(device.virtualId);
    if (device.isUsed && device.type == kCuda &&
        !device.gpu.open(ordinal, device.capability, failure))
      return false;
  }
  return true;
}

/// All that can fail before a step has run.
bool Execution::prepare(Failure &failure) {
  if (!openDevices(failure))
    return false;
  for (const Step &step : steps)
    if (!step.code && step.from == kNone)
      return refuse(failure, kDeviceError, "a stage is not linked");
  return std::all_of(buffers.begin(), buffers.end(), [&](Buffer &buffer) {
    return !buffer.isScratch ||
           allocate(buffer.array, getGpu(buffer.device), failure);
  });
}

size_t Execution::runInOrder(Failure &failure) {
  for (size_t at = 0; at < steps.size(); ++at)
    if (!runStep(steps[at], failure))
      return at;
  return kNone;
}

bool Execution::runSteps(Failure &failure) {
  if (devices.size() == 1 && devices[0].cores.empty())
    return runInOrder(failure) == kNone;
  for (size_t at = 0; at < steps.size(); ++at)
    if (steps[at].waitsFor == 0)
      devices[steps[at].device].ready.insert(at);
  // The caller takes the first, and on its thread the simulator hears Ctrl-C.
  std::vector<Errand> errands;
  for (DeviceType type : {kSimulator, kCuda, kCpu})
    for (Device &device : devices)
      if (device.type == type && device.remaining > 0)
        errands.push_back(
            {device.cores, [&, own = &device] { serve(*own, failure); }});
  if (!runTogether(errands))
    return refuse(failure, "RuntimeError", "cannot start a thread");
  return !hasFailed;
}

/// After a failure, running steps finish and no other starts.
void Execution::serve(Device &device, Failure &failure) {
  std::unique_lock<std::mutex> lock(mutex);
  for (; device.remaining > 0; --device.remaining) {
    waitCheckingSignals(changed, lock,
                        [&] { return hasFailed || !device.ready.empty(); });
    if (hasFailed)
      return;
    Step &step = steps[device.ready.extract(device.ready.begin()).value()];
    lock.unlock();
    Failure own;
    bool isFine = runStep(step, own);
    lock.lock();
    if (!isFine && !std::exchange(hasFailed, true))
      failure = own;
    for (size_t follower : step.followers)
      if (--steps[follower].waitsFor == 0)
        devices[steps[follower].device].ready.insert(follower);
    changed.notify_all();
  }
}

bool Execution::runStep(const Step &step, Failure &failure) {
  if (checkSignals())
    return refuse(failure, kInterrupted, "");
  return step.code ? runStage(step, failure) : runCopy(step, failure);
}

bool Execution::runStage(const Step &step, Failure &failure) {
  Device &device = devices[step.device];
  std::vector<int64_t> &slots = device.slots;
  slots.clear();
  for (size_t at = step.first; at < step.end; at += 2) {
    if (operands[at] == kScalar) {
      slots.push_back(operands[at + 1]);
      continue;
    }
    const Array &array = buffers[operands[at]].array;
    slots.push_back(reinterpret_cast<int64_t>(array.first));
    slots.insert(slots.end(), array.sizes.begin(), array.sizes.end());
    slots.insert(slots.end(), array.strides.begin(), array.strides.end());
  }
  if (device.type == kSimulator)
    return reinterpret_cast<bool (*)(const void *)>(step.code)(slots.data()) ||
           refuse(failure, "RuntimeError", "a simulated stage failed");
  auto body = reinterpret_cast<void (*)(const void *)>(step.code);
  return device.type == kCuda ? device.gpu.run(body, slots.data(), failure)
                              : runGuarded(body, slots.data(), failure);
}

/// A GPU's stage counts as done once it is queued. That is enough, since only
/// copies cross streams, and they wait.
bool Execution::runCopy(const Step &step, Failure &failure) const {
  const Array &from = buffers[step.from].array, &to = buffers[step.to].array;
  const Gpu *source = getGpu(buffers[step.from].device);
  const Gpu *target = getGpu(buffers[step.to].device);
  if (!source && !target) {
    copyOnHost(from, to);
    return true;
  }
  auto copy = [&](const Gpu &gpu, const Array &from, const Array &to) {
    // Even a copy that fails part-way must end before its memory is freed.
    Failure later;
    bool isFine = gpu.copy(from, to, failure);
    return gpu.wait(isFine ? failure : later) && isFine;
  };
  if (!source || !target)
    return copy(source ? *source : *target, from, to);
  if (from.strides.empty() && to.strides.empty())
    return source->wait(failure) &&
           target->copyFromPeer(*source, from, to, failure) &&
           target->wait(failure);
  // Between GPUs, the driver may refuse a pitch that it did not choose.
  Array between{nullptr, from.elementBytes, from.sizes, {}};
  size_t held = countScratch();
  bool isFine = allocate(between, nullptr, failure) &&
                copy(*source, from, between) && copy(*target, between, to);
  releaseScratch(held);
  return isFine;
}

namespace {

/// What the next call on this thread takes, and the call that is recording.
thread_local const Mapping *offered = nullptr;
thread_local Execution *current = nullptr;

} // namespace

int32_t tirbridge_call_mapped(void *, const void *arguments, int32_t count,
                              void *result) {
  const auto *values = static_cast<const TVMFFIAny *>(arguments);
  offered = static_cast<const Mapping *>(values[0].v_ptr);
  return offered->entry(nullptr, values + 1, count - 1, result);
}

int32_t tirbridge_execute(const int64_t *layout, const char *names,
                          void (*sizes)(const int64_t *, int64_t *),
                          void (*run)(const int64_t *), const void *arguments,
                          int32_t count, const int64_t *devices) {
  Execution execution(layout, devices, std::exchange(offered, nullptr));
  if (checkFeatures(names))
    return -1;
  // First, since without a driver nobody can have the right arguments.
  if (Failure failure; execution.takesCudaMemory() && !Gpu::findDriver(failure))
    return raise(failure.kind, std::string(names) + ": " + failure.message);
  auto execute = [](int32_t, void (*record)(const void *), const void *slots,
                    Failure &failure) {
    return current->run(record, static_cast<const int64_t *>(slots), failure);
  };
  Execution *outer = std::exchange(current, &execution);
  int32_t status = checkAndRun(layout, names, sizes, run, arguments, count,
                               execute, execution.getOrdinals());
  current = outer;
  return status;
}

void tirbridge_add_buffer(int64_t device, int64_t elementBytes, int64_t rank,
                          const int64_t *sizes) {
  Array array{nullptr, elementBytes, {sizes, sizes + rank}, {}};
  // A size may be negative where no stage is going to touch the buffer.
  for (int64_t &size : array.sizes)
    size = std::max<int64_t>(size, 0);
  current->addBuffer(device, std::move(array), /*isScratch=*/true);
}

void tirbridge_add_copy(int64_t from, int64_t to) {
  current->addCopy(from, to);
}

void tirbridge_add_stage(int64_t device, int64_t number, void *code,
                         int64_t count, const int64_t *operands) {
  current->addStage(device, number, code, count, operands);
}

const char *tirbridge_check_gpu(int32_t ordinal, int64_t capability) {
  thread_local Failure failure;
  return Gpu().open(ordinal, capability, failure) ? nullptr : failure.message;
}
