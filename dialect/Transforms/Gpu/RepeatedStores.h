// Keeps the threads of a unified kernel from repeating a store.

#ifndef TIR_TRANSFORMS_GPU_REPEATEDSTORES_H
#define TIR_TRANSFORMS_GPU_REPEATEDSTORES_H

#include "Transforms/Gpu/Bindings.h"

namespace mlir::tir {

/// For each op that writes memory, a bit for each tag on whose first index
/// alone it must run. Bits are in the order of the kernel's `Bindings`.
using Writers = DenseMap<Operation *, unsigned>;

/// Lets one thread run each atomic or call that lies outside the loops of a
/// tag, and hand its result to the others.
LogicalResult isolateLoneWriters(Operation *kernel);

/// Reads a kernel that is not yet unified.
Writers chooseWriters(Operation *kernel, const Bindings &bindings);

/// Whether `op` is inside a binding of `tag`.
bool isInsideTag(Operation *op, StringRef tag);

/// Guards whole statements, with the loads that only they need, in a kernel
/// whose launch loops are `loops`.
void guardWriters(RewriterBase &rewriter, ArrayRef<ForOp> loops,
                  const Writers &writers);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_REPEATEDSTORES_H
