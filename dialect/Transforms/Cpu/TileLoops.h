// Rewrites of the ragged loops in a register tile.

#ifndef TIR_TRANSFORMS_CPU_TILELOOPS_H
#define TIR_TRANSFORMS_CPU_TILELOOPS_H

#include "Transforms/Cpu/TileEdges.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

bool isReductionLoop(ForOp loop);
bool holdsReduction(ForOp statement);
bool hasLittleArithmetic(ForOp statement);

/// The loop that is all there is in `outer` but arithmetic, or null.
ForOp getOnlyStatement(ForOp outer);

/// Only whole squares are transposed in registers. For the rest, scalars are
/// quicker than gathers, whose time does not shrink with their masks.
void scalarizeTranspose(ForOp statement);

/// Gives each ragged loop its whole extent, if margins that are made of fixed
/// values and pass `accept` can say when it has that. Returns those margins.
SmallVector<IndexExpr>
fillRaggedLoops(RewriterBase &rewriter, IndexAnalysis &analysis,
                ArrayRef<ForOp> tile, unsigned bits,
                IndexAnalysis::ValueTest isFixed,
                function_ref<bool(const IndexExpr &)> accept);

/// Fuses a serial loop and the unrolled one that was split from it, if their
/// variables count only as `outer * factor + inner`, so that no division
/// stays.
void undoUnrolling(RewriterBase &rewriter, ForOp outer);

/// Cuts off the last iterations of `loop`, in which loops inside fall short.
/// Returns the loop of the others, or null if it leaves `loop` as it was.
ForOp peelRaggedEnd(RewriterBase &rewriter, ForOp loop, unsigned bits);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_TILELOOPS_H
