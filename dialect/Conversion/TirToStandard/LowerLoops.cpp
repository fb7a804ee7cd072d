// Turns loops into scf.for and scf.parallel.

#include "Conversion/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERLOOPSPASS
#include "Conversion/Passes.h.inc"

namespace {

bool isParallel(Operation *op) {
  auto loop = dyn_cast<ForOp>(op);
  return loop ? loop.getKind() == ForKind::Parallel : isa<scf::ParallelOp>(op);
}

struct LoopToSCF : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    Location loc = loop.getLoc();
    Value first = loop.getMin(), step = loop.getStep();
    Value end =
        rewriter.createOrFold<arith::AddIOp>(loc, loop.getExtent(), first);
    bool takesThreads = isParallel(loop) && first.getType().isIndex();
    for (Operation *up = loop->getParentOp(); up; up = up->getParentOp())
      takesThreads &= !isParallel(up);

    Operation *lowered =
        takesThreads ? scf::ParallelOp::create(rewriter, loc, first, end, step)
                           .getOperation()
                     : scf::ForOp::create(rewriter, loc, first, end, step);
    Block &body = lowered->getRegion(0).front();
    rewriter.inlineBlockBefore(loop.getBody(), body.getTerminator(),
                               body.getArguments());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct LowerLoops : impl::LowerLoopsPassBase<LowerLoops> {
  void runOnOperation() override {
    WalkResult checked =
        getOperation()->walk<WalkOrder::PreOrder>([](Operation *op) {
          if (!isa<ForOp, LaunchThreadOp>(op) || !op->hasAttr("thread"))
            return WalkResult::advance();
          emitError(op->getLoc())
              << "loop `"
              << op->getAttrOfType<StringAttr>("var_name").getValue()
              << "` is bound to "
              << op->getAttrOfType<StringAttr>("thread").getValue()
              << ", which a CPU does not have";
          return WalkResult::interrupt();
        });
    if (checked.wasInterrupted() ||
        failed(applyPatterns<LoopToSCF>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
