// Replaces unrolled loops by copies of their bodies.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_UNROLLPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

constexpr int64_t kMostGuardedCopies = 64;

/// An extent that varies is unrolled up to its bound, if that is small.
int64_t getMostCopies(ForOp loop) {
  IndexAnalysis analysis(loop);
  IndexExpr extent = analysis.read(loop.getExtent());
  int64_t copies = analysis.maximum(extent).value_or(1);
  return extent.getConstant() || copies <= kMostGuardedCopies ? copies : 1;
}

struct UnrollLoop : OpRewritePattern<ForOp> {
  UnrollLoop(MLIRContext *context, int64_t limit)
      : OpRewritePattern(context), limit(limit) {}

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (loop.getKind() != ForKind::Unrolled || !loop.isNormalized())
      return rewriter.notifyMatchFailure(loop,
                                         "not a normalized unrolled loop");
    IndexAnalysis analysis(loop);
    IndexExpr extent = analysis.read(loop.getExtent());
    std::optional<int64_t> copies = analysis.maximum(extent);
    if (!copies || (!extent.getConstant() && *copies > kMostGuardedCopies) ||
        getUnrolledSize(loop, getMostCopies) > limit)
      return rewriter.notifyMatchFailure(loop, "the extent has no small bound");

    Location loc = loop.getLoc();
    int64_t certain = analysis.minimum(extent).value_or(0);
    for (int64_t at = 0; at < *copies && !loop.getBody()->empty(); ++at) {
      rewriter.setInsertionPoint(loop);
      Value variable = arith::ConstantIndexOp::create(rewriter, loc, at);
      if (at >= certain) {
        Value runs =
            arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::slt,
                                  variable, loop.getExtent());
        rewriter.setInsertionPoint(
            scf::IfOp::create(rewriter, loc, runs).thenYield());
      }
      cloneIteration(rewriter, loop, variable);
    }
    rewriter.eraseOp(loop);
    return success();
  }

  int64_t limit;
};

struct Unroll : impl::UnrollPassBase<Unroll> {
  using UnrollPassBase::UnrollPassBase;

  void runOnOperation() override {
    WalkResult checked = getOperation()->walk([&](ForOp loop) {
      if (loop.getKind() != ForKind::Unrolled || getUnrolledSize(loop) <= limit)
        return WalkResult::advance();
      emitError(loop.getLoc())
          << "unrolling loop `" << loop.getVarName() << "` would make "
          << getUnrolledSize(loop) << " ops, and the limit is "
          << limit.getValue() << "; split it and unroll the inner part";
      return WalkResult::interrupt();
    });
    if (checked.wasInterrupted() ||
        failed(applyPatterns<UnrollLoop>(getOperation(), limit)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
