// Moves a statement out from under control flow that only some threads follow.

#ifndef TIR_TRANSFORMS_GPU_REDUCTIONS_CONVERGENCE_H
#define TIR_TRANSFORMS_GPU_REDUCTIONS_CONVERGENCE_H

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// Pushes each condition around `statement` that differs between threads down
/// to the statements under it, and gives each such loop a common extent.
/// Returns `statement` with its new conditions around it: an op that all
/// threads reach together. Reports an error and returns null where it cannot.
Operation *makeConvergent(RewriterBase &rewriter, Operation *statement);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_REDUCTIONS_CONVERGENCE_H
