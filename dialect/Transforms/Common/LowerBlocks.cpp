// Replaces blocks by their bodies.

#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERBLOCKSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

struct InlineBlock : OpRewritePattern<BlockOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(BlockOp block,
                                PatternRewriter &rewriter) const override {
    if (!block.getBody()->getOps<InitOp>().empty())
      return rewriter.notifyMatchFailure(block, "its init needs the iterators");
    Operation *place = block;
    if (Value predicate = block.getPredicate())
      place =
          scf::IfOp::create(rewriter, block.getLoc(), predicate).thenYield();
    rewriter.inlineBlockBefore(block.getBody(), place, block.getBindings());
    rewriter.eraseOp(block);
    return success();
  }
};

struct LowerBlocks : impl::LowerBlocksPassBase<LowerBlocks> {
  void runOnOperation() override {
    if (failed(applyPatterns<InlineBlock>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
