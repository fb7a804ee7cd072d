// Whether two accesses by different threads may touch one element.

#ifndef TIR_TRANSFORMS_GPU_THREADCONFLICTS_H
#define TIR_TRANSFORMS_GPU_THREADCONFLICTS_H

#include "IR/Tir.h"

namespace mlir::tir {

/// How two executions of accesses are related.
struct Relation {
  /// Whether a value is the same in both.
  function_ref<bool(Value)> isCommon;
  /// At least one of these loop variables differs.
  ArrayRef<Value> differing;
  /// If not null, a loop variable that is greater in the second.
  Value increasing = nullptr;
};

/// Whether two accesses to one buffer may touch the same element, given the
/// loops and conditions around them. True when unsure.
bool mayCollide(Operation *first, Operation *second, const Relation &relation);

/// Whether different iterations of `loop` write different elements of `buffer`.
bool hasDisjointWrites(Value buffer, ForOp loop);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_THREADCONFLICTS_H
