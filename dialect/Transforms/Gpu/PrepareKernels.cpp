// Checks the thread bindings, before anything can hide a mismatch.

#include "Transforms/Common/InlineCalls.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PREPAREKERNELSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

WalkResult checkCall(func::CallOp call) {
  if (!getKernel(call))
    return WalkResult::advance();
  return emitError(call.getLoc())
         << "a kernel cannot call `" << call.getCallee()
         << "`, which is external, recursive or called too often";
}

/// Upstream's allocations become scratch like any other.
void adoptAllocation(RewriterBase &rewriter, Operation *op) {
  auto type = cast<MemRefType>(op->getResult(0).getType());
  if (!type.getLayout().isIdentity() || type.getMemorySpace() ||
      !type.getElementType().isIntOrIndexOrFloat())
    return;
  rewriter.setInsertionPoint(op);
  rewriter.replaceOpWithNewOp<AllocOp>(op, type, op->getOperands(),
                                       rewriter.getStringAttr("buffer"),
                                       nullptr, nullptr);
}

struct PrepareKernels : impl::PrepareKernelsPassBase<PrepareKernels> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    IRRewriter rewriter(&getContext());
    inlineCalls(module, [](func::CallOp, func::FuncOp) { return true; });
    if (module.walk(checkCall).wasInterrupted())
      return signalPassFailure();

    module.walk([&](Operation *op) {
      auto loop = dyn_cast<ForOp>(op);
      if (auto launch = dyn_cast<LaunchThreadOp>(op))
        convertToLoop(rewriter, launch)
            ->setAttr(kExplicitAttr, rewriter.getUnitAttr());
      else if (isa<memref::AllocOp, memref::AllocaOp>(op))
        adoptAllocation(rewriter, op);
      else if (isa<memref::DeallocOp>(op))
        rewriter.eraseOp(op);
      else if (op->getName().getStringRef() == "gpu.barrier")
        op->setAttr(kExplicitAttr, rewriter.getUnitAttr());
      else if (loop &&
               (loop.getKind() == ForKind::Parallel ||
                (loop.getKind() == ForKind::Vectorized && holdsBinding(loop))))
        loop.setKind(ForKind::Serial);
    });
    for (Operation *kernel : getKernels(module))
      if (failed(checkBindings(kernel)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
