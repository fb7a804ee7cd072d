// Turns each init into a test of the reduce iterators.

#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERINITSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

struct InitToCondition : OpRewritePattern<InitOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(InitOp init,
                                PatternRewriter &rewriter) const override {
    BlockOp block = init.getParentOp();
    Location loc = init.getLoc();
    SmallVector<Value> atMinimum;
    for (auto [at, iterator] : llvm::enumerate(block.getBody()->getArguments()))
      if (block.getIterKind(at) == IterKind::Reduce)
        atMinimum.push_back(
            arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::eq,
                                  iterator, block.getMins()[at]));
    auto branch =
        scf::IfOp::create(rewriter, loc, conjoin(rewriter, loc, atMinimum));
    rewriter.inlineBlockBefore(init.getBody(), branch.thenYield());
    rewriter.eraseOp(init);
    return success();
  }
};

struct LowerInits : impl::LowerInitsPassBase<LowerInits> {
  void runOnOperation() override {
    if (failed(applyPatterns<InitToCondition>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
