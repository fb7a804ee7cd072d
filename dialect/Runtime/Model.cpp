// A model's plan is a table, where a function's plan is generated code. Either
// is recorded in an `Execution`, which a model keeps until its sizes change.

#include "Runtime/Model.h"
#include "Runtime/Arena.h"
#include "Runtime/Arguments.h"
#include "Runtime/Executor.h"
#include "Runtime/Pages.h"
#include "Runtime/Shelf.h"
#include "Runtime/ThreadPool.h"

#include <tvm/ffi/c_api.h>

#include <algorithm>
#include <utility>

using namespace tirbridge;

namespace {

enum Operator : int64_t { kNumber, kSlot, kAdd, kMul, kDiv, kMod, kMin, kMax };

/// An operator's operands are earlier sizes.
struct Size {
  Operator kind;
  int64_t left, right;
};

/// A slot of the arguments, and the size that it must hold.
struct Tie {
  int64_t slot, size;
};

struct Argument {
  int64_t buffer, slot, rank, elementBytes, isStrided;
};

struct Temporary {
  int64_t buffer;
  Lifetime lifetime;
};

struct KernelCall {
  int64_t kernel, operandCount;
};

/// A buffer and whether it is written, or `kScalar` and a size.
struct Operand {
  int64_t buffer, value;
};

/// Reads a count and that many rows.
template <typename Row>
std::vector<Row> readRows(const int64_t *&words) {
  const auto *first = reinterpret_cast<const Row *>(words + 1);
  const Row *end = first + words[0];
  words = reinterpret_cast<const int64_t *>(end);
  return {first, end};
}

class Run;

struct Model {
  /// The members take their parts of the table in order.
  Model(const int64_t *table, const char *names, const char *const *texts,
        void *const *stages)
      : device(readRows<int64_t>(table)), sizes(readRows<Size>(table)),
        ties(readRows<Tie>(table)), checks(readRows<int64_t>(table)),
        bytes(readRows<int64_t>(table)), arguments(readRows<Argument>(table)),
        weights(readRows<int64_t>(table)),
        temporaries(readRows<Temporary>(table)),
        calls(readRows<KernelCall>(table)), operands(readRows<Operand>(table)),
        layout(table), names(names), texts(texts), stages(stages),
        planner(listLifetimes()) {}

  std::vector<Lifetime> listLifetimes() const {
    std::vector<Lifetime> lifetimes;
    for (const Temporary &each : temporaries)
      lifetimes.push_back(each.lifetime);
    return lifetimes;
  }

  const std::vector<int64_t> device;
  const std::vector<Size> sizes;
  const std::vector<Tie> ties;
  const std::vector<int64_t> checks, bytes;
  const std::vector<Argument> arguments;
  const std::vector<int64_t> weights;
  const std::vector<Temporary> temporaries;
  const std::vector<KernelCall> calls;
  const std::vector<Operand> operands;
  const int64_t *layout;
  const char *names;
  const char *const *texts;
  void *const *stages;

  const ArenaPlanner planner;
  Shelf<Run> idle;
};

/// Returns false if it overflows. As in Python, a quotient rounds down.
bool apply(Operator kind, int64_t a, int64_t b, int64_t &result) {
  if (kind == kAdd)
    return !__builtin_add_overflow(a, b, &result);
  if (kind == kMul)
    return !__builtin_mul_overflow(a, b, &result);
  if (kind == kMin || kind == kMax) {
    result = kind == kMin ? std::min(a, b) : std::max(a, b);
    return true;
  }
  result = 0;
  if (b == 0 || (b == -1 && a == INT64_MIN))
    return b == 0;
  bool isRoundedUp = a % b != 0 && (a < 0) != (b < 0);
  result = kind == kDiv ? a / b - isRoundedUp : a % b + isRoundedUp * b;
  return true;
}

/// What one call at a time uses.
class Run {
public:
  explicit Run(const Model &model)
      : model(model), execution(model.layout, model.device.data(), nullptr),
        values(model.sizes.size()), offsets(model.temporaries.size()) {
    // A view gives its own sizes, as the scalars that follow the address.
    for (size_t at = 0; at < model.bytes.size(); ++at)
      execution.addBuffer(0, {}, /*isScratch=*/false);
  }

  void computeSizes(const int64_t *slots, int64_t *expected) {
    sizesFit = true;
    for (size_t at = 0; at < values.size(); ++at) {
      auto [kind, left, right] = model.sizes[at];
      if (kind == kNumber || kind == kSlot)
        values[at] = kind == kSlot ? slots[left] : left;
      else
        sizesFit &= apply(kind, values[left], values[right], values[at]);
    }
    for (auto [slot, size] : model.ties)
      if (sizesFit)
        expected[slot] = values[size];
  }

  bool run(int32_t ordinal, const int64_t *slots, Failure &failure) {
    execution.getOrdinals()[0] = ordinal;
    if (!sizesFit)
      return refuse(failure, "MemoryError", "a size overflows 64 bits");
    if (!((arenaBytes >= 0 && values == recorded) || record(failure)) ||
        !execution.openDevices(failure))
      return false;
    int64_t total = arenaBytes;
    for (const Argument &argument : model.arguments)
      if (needsCopy(argument, slots) && total <= kMostArenaBytes)
        total +=
            alignInArena(std::min(getBytes(argument.buffer), kMostArenaBytes));
    if (const Gpu *gpu = execution.getGpu(0)) {
      char *memory = nullptr;
      if (total > 0 && !gpu->allocate(total, memory, failure))
        return false;
      // The first failure is the one to report.
      Failure later;
      bool isFine = runOn(memory, slots, failure);
      return (!memory || gpu->free(memory, isFine ? failure : later)) && isFine;
    }
    if (total == 0)
      return runOn(nullptr, slots, failure);
    std::unique_ptr<Arena> arena = Arena::borrow(total);
    if (!arena)
      return refuse(
          failure, "MemoryError",
          ("cannot allocate an arena of " + std::to_string(total) + " bytes")
              .c_str());
    bool isFine = runOn(arena->first, slots, failure);
    Arena::giveBack(std::move(arena));
    return isFine;
  }

  char *const *weights = nullptr;

private:
  int64_t getBytes(int64_t buffer) const { return values[model.bytes[buffer]]; }

  bool isOnCpu() const { return model.device[1] == kCpu; }

  /// Kernels take dense arrays, which only a CPU reads from any address. The
  /// weights of a checkpoint that is mapped into memory may be at an odd one.
  bool needsCopy(const Argument &argument, const int64_t *slots) const {
    if (!argument.isStrided || getBytes(argument.buffer) == 0)
      return false;
    const int64_t *sizes = slots + argument.slot + 1,
                  *strides = sizes + argument.rank;
    int64_t dense = 1;
    for (int64_t axis = argument.rank; axis-- > 0; dense *= sizes[axis])
      if (sizes[axis] > 1 && strides[axis] != dense)
        return true;
    return !isOnCpu() &&
           (slots[argument.slot] & (argument.elementBytes - 1)) != 0;
  }

  bool record(Failure &failure) {
    arenaBytes = -1;
    for (size_t at = 0; at < model.checks.size(); ++at)
      if (values[model.checks[at]] < 0)
        return refuse(failure, "ValueError", model.texts[at]);
    words.clear();
    for (const Temporary &each : model.temporaries)
      words.push_back(getBytes(each.buffer));
    arenaBytes = model.planner.place(words.data(), offsets.data());
    if (arenaBytes < 0)
      return refuse(failure, "MemoryError", "the arena is too large");

    execution.clearSteps();
    callOfStep.clear();
    const Operand *operand = model.operands.data();
    for (size_t at = 0; at < model.calls.size(); ++at) {
      auto [kernel, count] = model.calls[at];
      // As in any call, a kernel may assume that some output is not empty.
      bool writes = false, hasWork = false;
      words.clear();
      for (const Operand *end = operand + count; operand != end; ++operand) {
        auto [buffer, value] = *operand;
        words.push_back(buffer);
        words.push_back(buffer == kScalar ? values[value] : value);
        writes |= buffer != kScalar && value;
        hasWork |= buffer != kScalar && value && getBytes(buffer) > 0;
      }
      if (writes && !hasWork)
        continue;
      execution.addStage(0, kernel, model.stages[kernel], count, words.data());
      callOfStep.push_back(at);
    }
    recorded = values;
    return true;
  }

  bool runOn(char *arena, const int64_t *slots, Failure &failure) {
    for (size_t at = 0; at < offsets.size(); ++at)
      execution.move(model.temporaries[at].buffer, arena + offsets[at]);
    for (size_t at = 0; at < model.weights.size(); ++at)
      execution.move(model.weights[at], weights[at]);
    char *spare = arena + arenaBytes;
    for (const Argument &argument : model.arguments) {
      char *first = reinterpret_cast<char *>(slots[argument.slot]);
      if (needsCopy(argument, slots)) {
        if (!copy(argument, slots, spare, failure))
          return false;
        first = std::exchange(spare,
                              spare + alignInArena(getBytes(argument.buffer)));
      }
      // A large result is fresh memory, and would fault on every page.
      if (!argument.isStrided && isOnCpu())
        adviseHugePages(first, getBytes(argument.buffer));
      execution.move(argument.buffer, first);
    }
    size_t failed = execution.runInOrder(failure);
    if (failed == Execution::kNone)
      return true;
    std::string label = model.texts[model.checks.size() + callOfStep[failed]];
    return refuse(failure, failure.kind, (label + failure.message).c_str());
  }

  bool copy(const Argument &argument, const int64_t *slots, char *destination,
            Failure &failure) const {
    const int64_t *sizes = slots + argument.slot + 1,
                  *strides = sizes + argument.rank;
    Array from{reinterpret_cast<char *>(slots[argument.slot]),
               argument.elementBytes,
               {sizes, strides},
               {strides, strides + argument.rank}};
    Array to{destination, from.elementBytes, from.sizes, {}};
    if (const Gpu *gpu = execution.getGpu(0))
      return gpu->copy(from, to, failure);
    copyOnHost(from, to);
    return true;
  }

  const Model &model;
  Execution execution;
  /// Each size in this call, and in the call that was recorded.
  std::vector<int64_t> values, recorded;
  bool sizesFit = true;
  /// It is -1 if no call is recorded.
  int64_t arenaBytes = -1;
  std::vector<int64_t> offsets, words;
  std::vector<size_t> callOfStep;
};

thread_local Run *currentRun = nullptr;

} // namespace

void *tirbridge_create_model(const int64_t *table, const char *names,
                             const char *const *texts, void *const *stages) {
  return new Model(table, names, texts, stages);
}

void tirbridge_destroy_model(void *model) {
  delete static_cast<Model *>(model);
  Arena::freeIdle();
}

int32_t tirbridge_call_model(void *, const void *arguments, int32_t count,
                             void *) {
  const auto *values = static_cast<const TVMFFIAny *>(arguments);
  Model &model = *reinterpret_cast<Model *>(values[0].v_int64);
  if (checkFeatures(model.names))
    return -1;
  std::unique_ptr<Run> run = model.idle.take();
  if (!run)
    run = std::make_unique<Run>(model);
  run->weights = reinterpret_cast<char *const *>(values[1].v_int64);

  auto computeSizes = [](const int64_t *slots, int64_t *expected) {
    currentRun->computeSizes(slots, expected);
  };
  auto execute = [](int32_t ordinal, void (*)(const void *), const void *slots,
                    Failure &failure) {
    return currentRun->run(ordinal, static_cast<const int64_t *>(slots),
                           failure);
  };
  // With no ordinals, the arguments may be on any one GPU.
  int32_t none = -1, *ordinals = model.device[1] == kCuda ? nullptr : &none;
  Run *outer = std::exchange(currentRun, run.get());
  int threads = exchangeOwnThreadCount(static_cast<int>(values[2].v_int64));
  int32_t status = checkAndRun(model.layout, model.names, computeSizes, nullptr,
                               values + 3, count - 3, execute, ordinals);
  exchangeOwnThreadCount(threads);
  currentRun = outer;
  model.idle.put(std::move(run));
  return status;
}
