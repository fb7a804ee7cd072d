// Settles the races of one function.

#ifndef TIR_TRANSFORMS_RACES_RESOLVER_H
#define TIR_TRANSFORMS_RACES_RESOLVER_H

#include "Analysis/Dependence/Dependences.h"
#include "Transforms/Gpu/Reductions/Updates.h"

namespace mlir::tir {

constexpr StringLiteral kVouchAdvice =
    "; if the arguments rule that out, annotate the loop as \"independent\"";

inline bool isVouched(Operation *loop) {
  return isAnnotated(loop, kIndependentKey);
}

class Resolver {
public:
  Resolver(Operation *function, bool isGpu, bool isSimulated)
      : function(function), isGpu(isGpu), isSimulated(isSimulated),
        dependences(std::in_place, function) {}

  /// For a parallel or vectorized loop.
  void resolveLoop(ForOp loop);
  /// For a kernel of bound loops.
  LogicalResult resolveKernel(Operation *kernel);
  /// After the kernels.
  LogicalResult widenScopes();
  /// Refuses the loops that lie in one of the same tag, and lose iterations.
  LogicalResult checkNests(Operation *kernel);

  /// Whether it has widened `local` scratch that several threads update.
  bool sharesLocal = false;

private:
  /// Gives each iteration its own `buffer`, if that changes nothing.
  bool privatize(Value buffer, ForOp loop);
  /// Computes `precondition` where the function starts.
  Value emitAtEntry(const Formula &precondition, Location loc);
  /// Runs `loop` in order unless `isSafe` holds.
  void addSerialVersion(ForOp loop, Value isSafe);
  void allocateIn(AllocOp alloc, ForOp loop);

  LogicalResult resolveBinding(ForOp loop, Value buffer);
  /// Whether the scope of `alloc` gives each iteration one of its own.
  bool adopt(AllocOp alloc, ForOp loop);
  /// Widens the `local` scratch that the iterations of `loop` all update.
  LogicalResult share(AllocOp alloc, ForOp loop);
  bool canShare(AllocOp alloc, ForOp loop);
  /// `test` passes the races that are not settled yet. With `leavesRaces`,
  /// those that the simulator will report do not count.
  std::optional<Conflict> findMisorder(AllocOp alloc, ForOp loop,
                                       PairFilter test, bool leavesRaces);
  /// Whether what the threads of `loop` do with `alloc` has a serial meaning.
  bool isSerial(AllocOp alloc, ForOp loop);
  /// Whether a thread reads what a later one writes.
  bool readsAhead(AllocOp alloc, Operation *kernel);
  LogicalResult checkBlocks(Operation *kernel);
  std::optional<ThreadUpdate> findSum(Operation *store, ForOp loop);
  void emitAtomics(Operation *kernel);
  void stopInterleaving(Operation *kernel);
  void widenScope(AllocOp alloc);

  Operation *function;
  bool isGpu, isSimulated;
  std::optional<Dependences> dependences;
  /// Scratch of which each thread, or thread block, uses only its own.
  DenseSet<Operation *> adopted;
  /// The stores of the present kernel that must be atomic.
  SetVector<Operation *> atomics;
};

/// Whether two runs may be at different indices of `tag`. Outside its loops, a
/// write runs at index 0, and a read may run at any.
Formula runApart(AccessInstance first, AccessInstance second, StringRef tag);

/// The tags of a family, such as `blockIdx`, that have several indices.
SetVector<StringRef> getTags(Operation *kernel, StringRef family);

/// Whether each index of `tag` has an `alloc` of its own, by its scope.
bool isOwnedBy(AllocOp alloc, StringRef tag);

/// Whether `kernel` means what its threads do together, not what its loops do.
bool isLaunched(Operation *kernel);

/// Launches the bound loops of each kernel that is SIMT.
void chooseMeanings(Operation *function);

/// Records that `function` does not mean what it computes serially.
void noteSimt(Operation *function);

/// Erases each `tir.barrier` outside the launched kernels.
void dropIdleBarriers(Operation *function);

inline bool isConcurrent(Operation *op) {
  auto loop = dyn_cast<ForOp>(op);
  return loop && loop.getKind() != ForKind::Serial &&
         loop.getKind() != ForKind::Unrolled;
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_RACES_RESOLVER_H
