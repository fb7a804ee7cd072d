// Estimates, as a kernel runs, how much work a parallel loop has.

#ifndef TIR_CONVERSION_TIRTOLLVM_WORKESTIMATE_H
#define TIR_CONVERSION_TIRTOLLVM_WORKESTIMATE_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::tir {

/// Computes, in front of `loop`, roughly how many ops it will run, as an `f64`.
/// Returns null if that is a constant, or cannot be told beforehand.
Value emitWorkEstimate(OpBuilder &builder, scf::ParallelOp loop);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTOLLVM_WORKESTIMATE_H
