// Which kernels mean what their threads do together.

#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Races/Resolver.h"

using namespace mlir;
using namespace mlir::tir;

bool tir::isLaunched(Operation *kernel) {
  return holdsOp(kernel, [](Operation *op) {
    return isa<LaunchThreadOp>(op) || op->hasAttr(kLaunchAttr);
  });
}

void tir::noteSimt(Operation *function) {
  function->setAttr(kSimtAttr, UnitAttr::get(function->getContext()));
}

static bool hasFunctionFlag(Operation *function, StringRef key) {
  auto attributes = function->getAttrOfType<DictionaryAttr>(kFuncAttrsAttr);
  auto flag = attributes ? attributes.getAs<IntegerAttr>(key) : nullptr;
  return flag && !flag.getValue().isZero();
}

static bool isScheduled(Operation *function) {
  return hasFunctionFlag(function, kScheduledKey) ||
         hasFunctionFlag(function, kOldScheduledKey);
}

/// Whether threads can keep the serial meaning of the kernel at `position`.
/// Without `mindsRaces`, only a construct that threads read otherwise counts.
static bool keepsSerialMeaning(Operation *function, size_t position,
                               bool mindsRaces) {
  OwningOpRef<ModuleOp> home(ModuleOp::create(function->getLoc()));
  Operation *copy = function->clone();
  home->push_back(copy);
  ScopedDiagnosticHandler silence(function->getContext(),
                                  [](Diagnostic &) { return success(); });
  Operation *kernel = getKernels(copy)[position];
  Resolver trial(copy, /*isGpu=*/true, /*isSimulated=*/false);
  if (failed(trial.checkNests(kernel)))
    return false;
  bool isRefused = failed(trial.resolveKernel(kernel));
  return !trial.sharesLocal && !(isRefused && mindsRaces);
}

static bool isSimt(Operation *function, Operation *kernel, size_t position) {
  if (isLaunched(kernel) || holdsOp(kernel, isCollective))
    return true;
  // Between two loops of threads, a barrier suits their serial meaning too.
  bool isFromTvm = hasFunctionFlag(function, kFromTvmKey);
  auto makesThreadsMeet = [&](Operation *op) {
    return isa<BarrierOp>(op) &&
           (isFromTvm || llvm::any_of(getLoopsAround(op), [](Operation *loop) {
              return bindsThreads(loop);
            }));
  };
  bool isByHand = isScheduled(function) || holdsOp(kernel, makesThreadsMeet);
  return (isByHand || isFromTvm) &&
         !keepsSerialMeaning(function, position, isByHand);
}

void tir::chooseMeanings(Operation *function) {
  for (auto [position, kernel] : llvm::enumerate(getKernels(function))) {
    if (!isSimt(function, kernel, position))
      continue;
    noteSimt(function);
    if (isScheduled(function) || hasFunctionFlag(function, kFromTvmKey))
      function->setAttr(kEqualStoresAttr,
                        UnitAttr::get(function->getContext()));
    if (!isLaunched(kernel))
      for (ForOp loop : getLaunchLoops(kernel))
        for (StringRef name : {kLaunchAttr, kExplicitAttr})
          loop->setAttr(name, UnitAttr::get(loop.getContext()));
  }
}

void tir::dropIdleBarriers(Operation *function) {
  function->walk([](BarrierOp barrier) {
    Operation *kernel = getKernel(barrier);
    if (!kernel || !isLaunched(kernel))
      barrier.erase();
  });
}
