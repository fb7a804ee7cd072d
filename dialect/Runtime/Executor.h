// A plan's buffers and steps, and running them on its devices.

#ifndef TIR_RUNTIME_EXECUTOR_H
#define TIR_RUNTIME_EXECUTOR_H

#include "Runtime/Cuda.h"
#include "Runtime/Runtime.h"

#include <condition_variable>
#include <mutex>
#include <set>

namespace tirbridge {

/// Fills `failure`, and returns false.
bool refuse(Failure &failure, const char *kind, const char *message);

/// Each function that takes a `Failure` returns false if it has filled it.
class Execution {
public:
  static constexpr size_t kNone = SIZE_MAX;

  /// `words` describes the devices, as for `tirbridge_execute`.
  Execution(const int64_t *layout, const int64_t *words,
            const Mapping *mapping);

  int32_t *getOrdinals() { return ordinals.data(); }
  bool takesCudaMemory() const;

  /// Runs the steps that `record` adds, with the parameters in `slots`.
  bool run(void (*record)(const void *), const int64_t *slots,
           Failure &failure);

  void addBuffer(size_t device, Array array, bool isScratch);
  void addCopy(size_t from, size_t to);
  void addStage(size_t device, int64_t number, void *code, int64_t count,
                const int64_t *operands);

  /// For a plan that is recorded once, and then run on other memory each time.
  void move(size_t buffer, char *first) { buffers[buffer].array.first = first; }
  void clearSteps();
  bool openDevices(Failure &failure);
  const Gpu *getGpu(size_t device) const;

  /// Runs the steps of a plan for one device on this thread. Returns the step
  /// that failed, or `kNone`.
  size_t runInOrder(Failure &failure);

private:
  struct Device {
    DeviceType type;
    int64_t virtualId, capability;
    std::vector<int32_t> cores;
    bool isUsed = false;
    Gpu gpu;
    /// Its steps that wait for no other, and the number that have not started.
    std::set<size_t> ready;
    size_t remaining = 0;
    /// Those of the stage that it is running.
    std::vector<int64_t> slots;
  };

  struct Buffer {
    Array array;
    size_t device;
    bool isScratch;
    /// The last step that writes it, and those that read it after that.
    size_t writer = kNone;
    std::vector<size_t> readers;
  };

  struct Step {
    size_t device;
    /// A stage, and its part of `operands`.
    void *code = nullptr;
    size_t first = 0, end = 0;
    /// Or a copy.
    size_t from = kNone, to = kNone;

    size_t waitsFor = 0;
    std::vector<size_t> followers;
  };

  template <typename Visit>
  void forEachBuffer(Visit visit) const;
  void addParameters(const int64_t *slots);
  Step &addStep(size_t device);
  void noteUse(size_t number, bool isWritten);

  bool prepare(Failure &failure);
  bool runSteps(Failure &failure);
  void serve(Device &device, Failure &failure);
  bool runStep(const Step &step, Failure &failure);
  bool runStage(const Step &step, Failure &failure);
  bool runCopy(const Step &step, Failure &failure) const;

  const int64_t *layout;
  const Mapping *mapping;
  std::vector<Device> devices;
  /// The GPU of each device, or -1 until a mapping or an argument says.
  std::vector<int32_t> ordinals;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  /// The pairs of words that `tirbridge_add_stage` took.
  std::vector<int64_t> operands;

  std::mutex mutex;
  std::condition_variable changed;
  bool hasFailed = false;
};

} // namespace tirbridge

#endif // TIR_RUNTIME_EXECUTOR_H
