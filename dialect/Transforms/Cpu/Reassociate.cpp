// Lets LLVM reorder the reductions that ask for it.

#include "Analysis/Dependence/Reductions.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_REASSOCIATEPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

bool asksToReassociate(BlockOp block) {
  return block && isAnnotated(block, kReassociateKey) &&
         llvm::any_of(llvm::seq<size_t>(block.getBindings().size()),
                      [&](size_t at) {
                        return block.getIterKind(at) == IterKind::Reduce;
                      });
}

template <typename UpdateOp>
struct MarkUpdate : OpRewritePattern<UpdateOp> {
  using OpRewritePattern<UpdateOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(UpdateOp update,
                                PatternRewriter &rewriter) const override {
    if (!asksToReassociate(dyn_cast<BlockOp>(update->getParentOp())))
      return rewriter.notifyMatchFailure(update, "its block does not ask");
    auto store = update->hasOneUse()
                     ? dyn_cast<memref::StoreOp>(*update->user_begin())
                     : nullptr;
    std::optional<Update> match = store ? matchUpdate(store) : std::nullopt;
    if (!match || *match->load->user_begin() != update)
      return rewriter.notifyMatchFailure(update, "it is not an update");
    rewriter.modifyOpInPlace(update, [&] {
      update.setFastmath(update.getFastmath() | arith::FastMathFlags::reassoc |
                         arith::FastMathFlags::nsz);
    });
    return success();
  }
};

struct Reassociate : impl::ReassociatePassBase<Reassociate> {
  void runOnOperation() override {
    walkPatterns<MarkUpdate<arith::AddFOp>, MarkUpdate<arith::MulFOp>>(
        getOperation());
  }
};

} // namespace
} // namespace mlir::tir
