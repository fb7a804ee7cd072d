#include "Analysis/Threads.h"

using namespace mlir;
using namespace mlir::tir;

bool tir::holdsBinding(Operation *op) {
  return holdsOp(op, [](Operation *nested) { return !getTag(nested).empty(); });
}

bool tir::needsHost(Operation *op) {
  return holdsOp(op, [](Operation *nested) {
    return !getTag(nested).empty() || isa<func::CallOp>(nested);
  });
}

bool tir::isConvergent(Operation *op) {
  return holdsOp(op, [](Operation *nested) {
    StringRef name = nested->getName().getStringRef();
    return name == "gpu.barrier" || name == "gpu.shuffle" ||
           isa<WaitOp>(nested);
  });
}

Operation *tir::getKernel(Operation *op) {
  Operation *kernel = nullptr;
  for (; op; op = op->getParentOp())
    if (!getTag(op).empty())
      kernel = op;
  return kernel;
}

SmallVector<Operation *> tir::getKernels(Operation *root) {
  SmallVector<Operation *> kernels;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (getTag(op).empty())
      return WalkResult::advance();
    kernels.push_back(op);
    return WalkResult::skip();
  });
  return kernels;
}

SmallVector<ForOp> tir::getLaunchLoops(Operation *kernel) {
  SmallVector<ForOp> loops;
  kernel->walk<WalkOrder::PreOrder>([&](ForOp loop) {
    if (loop.getThread())
      loops.push_back(loop);
  });
  return loops;
}

std::array<ForOp, 3> tir::getThreadLoops(Operation *kernel) {
  std::array<ForOp, 3> loops;
  // The launch loops lie around all else, so this looks at little.
  for (Operation *op = kernel; op;) {
    if (auto loop = dyn_cast<ForOp>(op); loop && bindsThreads(op))
      loops[getTag(op).back() - 'x'] = loop;
    Region &body = op->getRegion(0);
    op = nullptr;
    body.walk<WalkOrder::PreOrder>([&](Operation *inner) {
      if (getTag(inner).empty())
        return isa<ForOp>(inner) ? WalkResult::skip() : WalkResult::advance();
      op = inner;
      return WalkResult::interrupt();
    });
  }
  return loops;
}

VarianceAnalysis tir::getThreadVariance(Operation *op) {
  Operation *kernel = getKernel(op);
  if (!kernel)
    return {};
  SmallVector<Value> ids;
  kernel->walk([&](Operation *nested) {
    StringRef name = nested->getName().getStringRef();
    if (bindsThreads(nested))
      ids.push_back(nested->getRegion(0).getArgument(0));
    else if (name == "gpu.thread_id" || name == "gpu.lane_id")
      ids.push_back(nested->getResult(0));
  });
  return VarianceAnalysis(kernel, ids, [](Value buffer) {
    return getMemory(buffer) == Memory::Local;
  });
}

VarianceAnalysis tir::getRelaxedValues(AllocOp alloc) {
  return getMemory(alloc) == Memory::Shared ? getThreadVariance(alloc)
                                            : VarianceAnalysis();
}

bool tir::holdsWarpOp(Operation *op) {
  return holdsOp(op, llvm::IsaPred<WarpShuffleOp, WarpBallotOp>);
}
