// How far around its block a reduction across threads can stay private.

#ifndef TIR_TRANSFORMS_GPU_REDUCTIONS_PARTIALSUMS_H
#define TIR_TRANSFORMS_GPU_REDUCTIONS_PARTIALSUMS_H

#include "Transforms/Gpu/Reductions/Updates.h"

namespace mlir::tir {

/// The updates of one block, with their inits. A `root` is an op around them
/// during which each thread keeps its own parts. The inits and the real updates
/// run after it, in a copy of its nest without the reduction's loops.
class ThreadReduction {
public:
  explicit ThreadReduction(BlockOp block);

  /// The widest useful root, or else the block.
  Operation *chooseRoot() const;
  /// Why `root` cannot be one, or null. The op is what stands in the way.
  std::pair<const char *, Operation *> findObstacle(Operation *root) const;

  /// The loops in `root` for whose iterations `update` needs separate parts.
  SmallVector<NestLoop> getAxes(const ThreadUpdate &update,
                                Operation *root) const;
  /// Whether `init` can run only in the first iteration of `loop`.
  bool runsFirst(InitOp init, NestLoop loop) const;
  /// Whether `update` runs in the first iteration of the `reduced` loops
  /// whenever it runs in any, under conditions that can be tested after `root`.
  bool runsFirst(const ThreadUpdate &update, ArrayRef<NestLoop> reduced,
                 Operation *root) const;

  BlockOp block;
  SmallVector<ThreadUpdate> updates;
  SmallVector<InitOp> inits;
  /// The `threadIdx` loops of all the updates, and the outermost of them.
  SmallVector<NestLoop> across;
  NestLoop outermost;

private:
  bool isOwn(Operation *op) const;
  std::pair<const char *, Operation *> findInitObstacle(InitOp init,
                                                        Operation *root) const;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_REDUCTIONS_PARTIALSUMS_H
