// Lowers the ops on tiles, and asynchronous copies, to nvgpu and nvvm.

#include "Analysis/Threads.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToNVGPU/Lowerings.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CONVERTTIRTONVGPUPASS
#include "Conversion/Passes.h.inc"

namespace {

LogicalResult lowerAsyncCopy(AsyncCopyOp op, PatternRewriter &rewriter) {
  auto elements = static_cast<int64_t>(op.getElements());
  bool isWidest =
      elements * getElementBytes(op.getMemref().getType()) == kVectorBytes;
  // A tile is read once, so it need not stay in L1. Only 16 bytes can bypass.
  nvgpu::DeviceAsyncCopyOp::create(
      rewriter, op.getLoc(),
      asWorkgroupMemory(rewriter, op.getLoc(), op.getMemref()), op.getIndices(),
      op.getSource(), op.getSourceIndices(), rewriter.getIndexAttr(elements),
      nullptr, isWidest ? rewriter.getUnitAttr() : nullptr);
  rewriter.eraseOp(op);
  return success();
}

LogicalResult lowerCommit(CommitOp op, PatternRewriter &rewriter) {
  auto group = nvgpu::DeviceAsyncCreateGroupOp::create(
      rewriter, op.getLoc(), rewriter.getType<nvgpu::DeviceAsyncTokenType>(),
      ValueRange());
  group->setAttr(kPipelinedAttr, rewriter.getUnitAttr());
  for (Operation *user : llvm::to_vector(op->getUsers())) {
    auto wait = dyn_cast<WaitOp>(user);
    rewriter.setInsertionPoint(user);
    if (wait)
      nvgpu::DeviceAsyncWaitOp::create(
          rewriter, wait.getLoc(), group,
          rewriter.getI32IntegerAttr(static_cast<int32_t>(*wait.getPending())));
    rewriter.eraseOp(user);
  }
  rewriter.eraseOp(op);
  return success();
}

void enterFirstThread(OpBuilder &builder, Operation *op) {
  Location loc = op->getLoc();
  enterBranch(builder, loc,
              builder.createOrFold<arith::CmpIOp>(
                  loc, arith::CmpIPredicate::eq,
                  emitThreadNumber(builder, loc, getKernel(op)),
                  arith::ConstantIndexOp::create(builder, loc, 0)));
}

LogicalResult lowerTensorStore(TensorStoreOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  enterFirstThread(rewriter, op);
  NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
      rewriter, loc, op.getMap(),
      emitSharedPointer(rewriter, loc, op.getMemref(), op.getIndices()[0]),
      emitCoordinates(rewriter, loc, op.getCoordinates()), Value(),
      NVVM::TMAStoreMode::TILE, Value());
  NVVM::CpAsyncBulkCommitGroupOp::create(rewriter, loc);
  rewriter.eraseOp(op);
  return success();
}

LogicalResult lowerDrain(DrainOp op, PatternRewriter &rewriter) {
  enterFirstThread(rewriter, op);
  NVVM::CpAsyncBulkWaitGroupOp::create(rewriter, op.getLoc(), 0,
                                       rewriter.getUnitAttr());
  rewriter.eraseOp(op);
  return success();
}

struct ConvertTirToNVGPU : impl::ConvertTirToNVGPUPassBase<ConvertTirToNVGPU> {
  using ConvertTirToNVGPUPassBase::ConvertTirToNVGPUPassBase;

  WalkResult check(Operation *op) {
    auto product = dyn_cast<MmaOp>(op);
    if (product &&
        (product.needsWarpgroup() ? !isHopper(arch) : getArchNumber(arch) < 80))
      return emitError(op->getLoc())
             << "this tir.mma needs "
             << (product.needsWarpgroup() ? "sm_90a" : "sm_80 or later")
             << ", but the target is " << arch.getValue();
    auto tile = dyn_cast<TileOp>(op);
    if (isa<TileOp, TensorStoreOp, DrainOp>(op) &&
        (!getKernel(op) ||
         (!isa<DrainOp>(op) && getAccessIndices(op)->size() != 1) ||
         (tile && tile.getType().getRank() == 2 && !tile.getPanel())))
      return emitError(op->getLoc())
             << "`" << op->getName()
             << "` needs a kernel, and a buffer that --tir-to-gpu has laid out";
    return WalkResult::advance();
  }

  void runOnOperation() override {
    Operation *root = getOperation();
    if (root->walk([&](Operation *op) { return check(op); }).wasInterrupted())
      return signalPassFailure();
    // A block's shared memory must outlive the copies that read it.
    for (Operation *kernel : getKernels(root))
      if (holdsOp(kernel, llvm::IsaPred<TensorStoreOp>)) {
        auto end =
            OpBuilder::atBlockEnd(getLaunchLoops(kernel).back().getBody());
        DrainOp::create(end, kernel->getLoc());
      }
    if (failed(applyToEach(root, lowerCommit)))
      return signalPassFailure();
    walkWith(root, lowerAsyncCopy, lowerTensorStore, lowerDrain,
             lowerLoadMatrix, lowerMma);
    root->walk([](TileOp tile) { tile.erase(); });
  }
};

} // namespace
} // namespace mlir::tir
