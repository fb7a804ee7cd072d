// Which values of a loop differ between the lanes of a vector.

#ifndef TIR_TRANSFORMS_CPU_VARYINGVALUES_H
#define TIR_TRANSFORMS_CPU_VARYINGVALUES_H

#include "Analysis/IndexAnalysis.h"

namespace mlir::tir {

/// The values in a normalized loop that may differ between its iterations, or
/// nothing if an op of the body, the `obstacle`, has no vector form.
std::optional<DenseSet<Value>>
findVaryingValues(ForOp loop, Operation **obstacle = nullptr);

/// The `index < extent` that a bounds check asserts, if it still has that form.
arith::CmpIOp getBoundsTest(Operation *check);

/// `expr`, with `position` for `variable`.
IndexExpr evaluateAt(IndexAnalysis &analysis, const IndexExpr &expr,
                     Value variable, const IndexExpr &position);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_VARYINGVALUES_H
