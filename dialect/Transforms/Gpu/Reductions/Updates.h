// Finds the updates that several threads contribute to.

#ifndef TIR_TRANSFORMS_GPU_REDUCTIONS_UPDATES_H
#define TIR_TRANSFORMS_GPU_REDUCTIONS_UPDATES_H

#include "Analysis/Dependence/Reductions.h"
#include "Transforms/Gpu/LoopNests.h"

namespace mlir::tir {

struct ThreadUpdate : Update {
  /// The `threadIdx` loops whose iterations all update one element.
  SmallVector<NestLoop> across;
  /// The outermost block that binds a reduce iterator through one of them.
  BlockOp block;

  Value getBuffer() const { return memref::StoreOp(store).getMemRef(); }
  /// Whether the element may change with the variable of `loop`.
  bool movesWith(NestLoop loop) const;
};

/// Whether `block` binds a reduce iterator through `loop`.
bool reducesOver(BlockOp block, NestLoop loop);

/// Needs `forwardIterators`.
std::optional<ThreadUpdate> findThreadUpdate(memref::StoreOp store);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_REDUCTIONS_UPDATES_H
