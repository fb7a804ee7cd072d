// What an op needs in order to stay inside its buffers.

#ifndef TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H
#define TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H

#include "Transforms/Bounds/Passes.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tir {

/// Whenever `op` runs, `index + offset` must lie in `[0, extent)`.
struct Requirement {
  Operation *op;
  Value buffer, index;
  OpFoldResult extent;
  /// If it is not null, nothing is required unless this is true.
  Value when;
  std::string message;
  int64_t offset = 0;
};

/// The values that the requirements are made of are computed before `op`.
SmallVector<Requirement> getRequirements(Operation *op,
                                         DominanceInfo &dominance);

/// Whether `need` holds, given the values that `get` has for its own.
Value emitIsInside(OpBuilder &builder, const Requirement &need,
                   function_ref<Value(Value)> get);

/// Fails the call, with the message of `need`, unless `inside` is true.
void emitCheck(OpBuilder &builder, const Requirement &need, Value inside);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H
