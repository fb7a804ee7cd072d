// The ragged edges of a register tile, and the sizes that they can have.

#ifndef TIR_TRANSFORMS_CPU_TILEEDGES_H
#define TIR_TRANSFORMS_CPU_TILEEDGES_H

#include "Analysis/IndexAnalysis.h"

namespace mlir::tir {

using Statements = SmallVector<ForOp>;

/// The extents from `least` to `most`, which share a copy of the tile.
struct ExtentRange {
  int64_t least, most;
};

/// An extent that loops of a tile share, and that is fixed while the tile runs.
struct TileEdge {
  IndexExpr extent;
  /// Rising, and without those below 1.
  SmallVector<int64_t> values;
  /// 0 if a loop with this extent is unrolled.
  int64_t lanes;
};

/// The expressions of which `extent` is the least.
SmallVector<IndexExpr> getLimits(const IndexExpr &extent);

/// Outermost first.
Statements getLoopsIn(ArrayRef<ForOp> statements);

bool isOutsideAll(Value value, ArrayRef<ForOp> statements);

/// The bound of an unrolled or vectorized loop whose extent varies below a
/// small one, and otherwise 0.
int64_t getRaggedBound(ForOp loop, unsigned bits);

/// The unrolled ones come first.
SmallVector<TileEdge> findEdges(IndexAnalysis &analysis, ArrayRef<ForOp> tile,
                                unsigned bits);

/// Whether `tile` does nothing when the edge is empty.
bool coversEffects(IndexAnalysis &analysis, const TileEdge &edge,
                   ArrayRef<ForOp> tile);

/// One for each count of rows or of vectors, or if `isCoarse`, for each power
/// of two of vectors.
SmallVector<ExtentRange> getRanges(const TileEdge &edge, bool isCoarse);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_TILEEDGES_H
