// Chooses among copies of a register tile by the sizes of its edges.

#ifndef TIR_TRANSFORMS_CPU_TILECASES_H
#define TIR_TRANSFORMS_CPU_TILECASES_H

#include "Transforms/Cpu/TileEdges.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

Statements cloneAll(OpBuilder &builder, ArrayRef<ForOp> tile);

Value emitAtLeast(OpBuilder &builder, IndexAnalysis &analysis, Location loc,
                  const IndexExpr &expr, int64_t least);

/// Replaces `core` with a copy for each range of each edge, and returns those.
SmallVector<Statements> copyForEachSize(RewriterBase &rewriter,
                                        IndexAnalysis &analysis,
                                        ArrayRef<ForOp> core,
                                        ArrayRef<TileEdge> edges);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_TILECASES_H
