// Makes the threads' stores visible to wgmma and the copy engine.

#include "Analysis/Threads.h"
#include "Transforms/Gpu/TileLayout.h"
#include "Transforms/Tiles/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_FENCEPROXIESPASS
#include "Transforms/Tiles/Passes.h.inc"

namespace {

/// The ops of `kernel` that are, or hold, the end of a store which the other
/// proxy reads.
DenseSet<Operation *> findProxyWriters(Operation *kernel) {
  DenseSet<Value> crossing;
  kernel->walk([&](Operation *op) {
    if (isMatrixTile(op) || isa<TensorStoreOp>(op))
      crossing.insert(getAccessedView(op));
  });
  bool hasCopies = holdsOp(kernel, [&](Operation *op) {
    return isa<AsyncCopyOp>(op) && crossing.contains(getAccessedView(op));
  });
  auto writes = [&](Operation *op) {
    if (auto wait = dyn_cast<WaitOp>(op))
      return hasCopies && wait.getPending();
    return !isa<TensorLoadOp, AsyncCopyOp>(op) &&
           llvm::any_of(getEffects(op), [&](Effect effect) {
             return effect.isWrite && crossing.contains(effect.buffer);
           });
  };
  DenseSet<Operation *> writers;
  if (!crossing.empty())
    kernel->walk([&](Operation *op) {
      if (writes(op))
        for (; op != kernel; op = op->getParentOp())
          writers.insert(op);
    });
  return writers;
}

/// Whether a way from one of `writers` to `barrier` may pass no other barrier.
bool followsWriter(Operation *barrier, const DenseSet<Operation *> &writers) {
  auto findStop = [&](Operation *op) {
    while (op && !isa<gpu::BarrierOp>(op) && !writers.contains(op))
      op = op->getPrevNode();
    return op;
  };
  for (Operation *op = barrier; getTag(op).empty(); op = op->getParentOp()) {
    if (Operation *stop = findStop(op->getPrevNode()))
      return writers.contains(stop);
    Operation *parent = op->getParentOp();
    if (isa<ForOp>(parent)
            ? getTag(parent).empty() &&
                  writers.contains(findStop(&op->getBlock()->back()))
            : !isa<scf::IfOp>(parent) && writers.contains(parent))
      return true;
  }
  return false;
}

struct FenceProxies : impl::FenceProxiesPassBase<FenceProxies> {
  void runOnOperation() override {
    for (Operation *kernel : getKernels(getOperation())) {
      DenseSet<Operation *> writers = findProxyWriters(kernel);
      if (writers.empty())
        continue;
      kernel->walk([&](gpu::BarrierOp barrier) {
        OpBuilder builder(barrier);
        if (followsWriter(barrier, writers))
          NVVM::FenceProxyOp::create(builder, barrier.getLoc(),
                                     NVVM::ProxyKind::async_shared,
                                     builder.getAttr<NVVM::SharedSpaceAttr>(
                                         NVVM::SharedSpace::shared_cta));
      });
    }
  }
};

} // namespace
} // namespace mlir::tir
