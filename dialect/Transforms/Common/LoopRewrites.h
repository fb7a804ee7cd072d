// Rewrites of loops that several passes share.

#ifndef TIR_TRANSFORMS_COMMON_LOOPREWRITES_H
#define TIR_TRANSFORMS_COMMON_LOOPREWRITES_H

#include "IR/Tir.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// Makes a normalized loop run `count` iterations, in which its old variable
/// starts at `first`. Both values must dominate the loop.
void setLoopRange(RewriterBase &rewriter, ForOp loop, Value first, Value count);

/// Copies the body of `loop` to the insertion point, for one iteration.
void cloneIteration(OpBuilder &builder, ForOp loop, Value variable);

/// Moves `op` into a new `scf.if`.
void guardWith(RewriterBase &rewriter, Operation *op, Value condition);

/// The `arith.andi` of all `conditions`, which is true if there are none.
Value conjoin(OpBuilder &builder, Location loc, ValueRange conditions);

/// Replaces an element atomically with what `update` makes of it, by a loop of
/// `tir.atomic_cas`. Gives what the element held.
Value emitSwapLoop(OpBuilder &builder, Location loc, Value buffer,
                   ValueRange indices, function_ref<Value(Value)> update);

/// The number of ops in `op` once its loops are unrolled, up to 2^40.
/// Without `getCopies`, a loop whose extent varies counts once.
int64_t getUnrolledSize(Operation *op,
                        function_ref<int64_t(ForOp)> getCopies = nullptr);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_LOOPREWRITES_H
