// Checks the thread bindings, before anything can hide a mismatch.

#include "Transforms/Common/InlineCalls.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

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
template <typename Op>
LogicalResult adoptAllocation(Op op, PatternRewriter &rewriter) {
  MemRefType type = op.getType();
  if (!type.getLayout().isIdentity() || type.getMemorySpace() ||
      !type.getElementType().isIntOrIndexOrFloat() || isHostVariable(op))
    return rewriter.notifyMatchFailure(op, "not a plain buffer of numbers");
  rewriter.replaceOpWithNewOp<AllocOp>(op, type, op->getOperands(),
                                       rewriter.getStringAttr("buffer"),
                                       nullptr, nullptr);
  return success();
}

LogicalResult dropDealloc(memref::DeallocOp op, PatternRewriter &rewriter) {
  rewriter.eraseOp(op);
  return success();
}

LogicalResult adoptLaunch(LaunchThreadOp launch, PatternRewriter &rewriter) {
  convertToLoop(rewriter, launch)
      ->setAttr(kExplicitAttr, rewriter.getUnitAttr());
  return success();
}

/// It may move out of a branch, like one that the lowering inserts.
LogicalResult adoptBarrier(BarrierOp barrier, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<gpu::BarrierOp>(barrier);
  return success();
}

LogicalResult makeSerial(ForOp loop, PatternRewriter &rewriter) {
  if (loop.getKind() != ForKind::Parallel &&
      (loop.getKind() != ForKind::Vectorized || !holdsBinding(loop)))
    return rewriter.notifyMatchFailure(loop, "a kernel can honour its kind");
  rewriter.modifyOpInPlace(loop, [&] { loop.setKind(ForKind::Serial); });
  return success();
}

struct PrepareKernels : impl::PrepareKernelsPassBase<PrepareKernels> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    inlineCalls(module, [](func::CallOp, func::FuncOp) { return true; });
    if (module.walk(checkCall).wasInterrupted())
      return signalPassFailure();
    walkWith(module, adoptAllocation<memref::AllocOp>,
             adoptAllocation<memref::AllocaOp>, dropDealloc, adoptLaunch,
             makeSerial);
    module.walk([](gpu::BarrierOp barrier) {
      barrier->setAttr(kExplicitAttr, UnitAttr::get(barrier.getContext()));
    });
    walkWith(module, adoptBarrier);
    for (Operation *kernel : getKernels(module))
      if (failed(checkBindings(kernel)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
