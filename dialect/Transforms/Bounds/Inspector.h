// Checks all the iterations of an access before the first of them runs.

#ifndef TIR_TRANSFORMS_BOUNDS_INSPECTOR_H
#define TIR_TRANSFORMS_BOUNDS_INSPECTOR_H

#include "Transforms/Bounds/Requirements.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::tir {

/// The loops and conditions between `point` and `op`, which it precedes.
class Inspector {
public:
  Inspector(Operation *op, Operation *point, DominanceInfo &dominance);

  /// Whether `value` follows from what is known at the point, and from the
  /// variables of the loops.
  bool canCompute(Value value) { return getLoops(value).has_value(); }

  /// Whether it can tell when the op runs, and what `need` then compares.
  bool canCheck(const Requirement &need);

  /// Computes `value` at the insertion point, which is in the loops it needs.
  Value compute(OpBuilder &builder, Value value);

  /// Emits the check before the point. `isAtCall` says that it depends on
  /// nothing but sizes and scalars.
  void emit(const Requirement &need, bool isAtCall);

private:
  /// A bit for each of `loops`.
  using LoopSet = uint64_t;

  struct Loop {
    Value variable, first;
    /// One of these two is null.
    Value extent, end;
    Value step;
  };

  bool addLevel(Operation *child);
  std::optional<LoopSet> getLoops(Value value);
  std::optional<LoopSet> findLoops(Operation *op);
  std::optional<LoopSet> getLoopsOfBounds(const Loop &loop);
  Operation *openLoop(OpBuilder &builder, const Loop &loop, bool isUsed);

  Operation *op, *point;
  DominanceInfo &dominance;
  /// Outermost first.
  SmallVector<Loop> loops;
  SmallVector<std::pair<Value, bool>> conditions;
  bool isComplete = true;
  DenseMap<Value, std::optional<LoopSet>> known;
  IRMapping copies;
  unsigned depth = 0;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_BOUNDS_INSPECTOR_H
