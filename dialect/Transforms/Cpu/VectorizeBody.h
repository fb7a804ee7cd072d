// Runs consecutive iterations of a loop in the lanes of a vector.

#ifndef TIR_TRANSFORMS_CPU_VECTORIZEBODY_H
#define TIR_TRANSFORMS_CPU_VECTORIZEBODY_H

#include "IR/Tir.h"

namespace mlir::tir {

/// Emits iterations `first` to `first + lanes - 1` of `loop`. With a `count`,
/// only that many run. The loop must have at least one iteration, since what
/// every iteration reads is read even if no lane is on.
void emitVectorIteration(OpBuilder &builder, ForOp loop,
                         const DenseSet<Value> &varying, int64_t lanes,
                         Value first, Value count = nullptr);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_VECTORIZEBODY_H
