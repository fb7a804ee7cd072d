// Questions about kernels, their threads and their memories.

#ifndef TIR_ANALYSIS_THREADS_H
#define TIR_ANALYSIS_THREADS_H

#include "Analysis/Buffers.h"
#include "Analysis/Variance.h"

namespace mlir::tir {

constexpr StringLiteral kLaneTag = "threadIdx.x";

inline bool bindsThreads(Operation *op) {
  return getTag(op).starts_with("threadIdx");
}

/// Whether `op` is a binding, or has one inside.
bool holdsBinding(Operation *op);

/// Whether `op` holds something that only the host can do.
bool needsHost(Operation *op);

/// Whether `--tir-keep-host-variables` made `buffer`.
inline bool isHostVariable(Value buffer) {
  Operation *alloc = buffer.getDefiningOp();
  return alloc && alloc->hasAttr(kHostAttr);
}

/// Whether `op` is or holds a barrier, a shuffle or a wait for copies, which
/// threads must reach together.
bool isConvergent(Operation *op);

/// Whether the threads of a block may differ in how often they run the regions
/// of `op`, as far as neither `perThread` nor the user rules that out.
inline bool mayDiverge(Operation *op, const VarianceAnalysis &perThread) {
  return !op->hasAttr(kUniformAttr) && perThread.controls(op);
}

/// Whether `op` is or holds an op that the lanes of a warp run together.
bool holdsWarpOp(Operation *op);

/// The outermost binding around `op`, which may be `op` itself, or null.
Operation *getKernel(Operation *op);

/// The outermost bindings under `root`.
SmallVector<Operation *> getKernels(Operation *root);

/// The bound loops of a unified kernel, outermost first.
SmallVector<ForOp> getLaunchLoops(Operation *kernel);

/// Those bound to `threadIdx` x, y and z, each of which may be null.
std::array<ForOp, 3> getThreadLoops(Operation *kernel);

/// What may differ between the threads of a block, in the kernel around `op`.
VarianceAnalysis getThreadVariance(Operation *op);

/// The values that differ among the threads that share `alloc`.
VarianceAnalysis getRelaxedValues(AllocOp alloc);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_THREADS_H
