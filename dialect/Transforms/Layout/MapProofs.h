// What an index map does to the indices of one shape.

#ifndef TIR_TRANSFORMS_LAYOUT_MAPPROOFS_H
#define TIR_TRANSFORMS_LAYOUT_MAPPROOFS_H

#include "IR/Tir.h"

namespace mlir::tir {

/// The sizes that `map` gives to `shape`, as expressions in which each
/// dimension stands for a dynamic size of `shape`. Fails with an error unless
/// the map is provably injective and never negative.
FailureOr<SmallVector<AffineExpr>>
mapShape(AffineMap map, ArrayRef<int64_t> shape,
         function_ref<InFlightDiagnostic()> emitError);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_LAYOUT_MAPPROOFS_H
