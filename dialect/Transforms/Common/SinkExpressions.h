#ifndef TIR_TRANSFORMS_COMMON_SINKEXPRESSIONS_H
#define TIR_TRANSFORMS_COMMON_SINKEXPRESSIONS_H

#include "mlir/IR/Operation.h"

namespace mlir::tir {

/// Whether `op` has no place of its own. A name pins an op where it stands.
bool floats(Operation *op);

/// The body of --tir-sink-expressions, which also erases `discarded`. Sunk ops
/// need not dominate their uses beforehand, and may sit in discarded ops.
/// Fails, leaving those ops in place, if something else in them is still used.
LogicalResult sinkExpressions(ArrayRef<Operation *> roots,
                              ArrayRef<Operation *> discarded = {});

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_SINKEXPRESSIONS_H
