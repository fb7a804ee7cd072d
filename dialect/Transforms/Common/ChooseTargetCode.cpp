// Drops the branches that are for another target.

#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CHOOSETARGETCODEPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// The upstream folders would also fold math, before it is legalized.
void foldUsers(RewriterBase &rewriter, Value known) {
  std::optional<int64_t> truth = getConstantIntValue(known);
  for (bool isChanged = truth.has_value(); isChanged;) {
    isChanged = false;
    for (Operation *user : known.getUsers()) {
      rewriter.setInsertionPoint(user);
      SmallVector<Value> results;
      auto branch = dyn_cast<scf::IfOp>(user);
      if (Block *taken = !branch  ? nullptr
                         : *truth ? branch.thenBlock()
                                  : branch.elseBlock()) {
        results = taken->getTerminator()->getOperands();
        rewriter.eraseOp(taken->getTerminator());
        rewriter.inlineBlockBefore(taken, branch);
      } else if (!branch &&
                 (!isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(user) ||
                  failed(rewriter.tryFold(user, results)) || results.empty())) {
        continue;
      }
      rewriter.replaceOp(user, results);
      for (Value result : results)
        if (result != known && result.getType().isInteger(1))
          foldUsers(rewriter, result);
      isChanged = true;
      break;
    }
  }
}

struct ChooseTargetCode : impl::ChooseTargetCodePassBase<ChooseTargetCode> {
  using ChooseTargetCodePassBase::ChooseTargetCodePassBase;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    SmallVector<Value> answers;
    getOperation()->walk([&](func::FuncOp function) {
      Value answer;
      function.walk([&](HasPtxOp query) {
        rewriter.setInsertionPointToStart(&function.front());
        if (!answer)
          answers.push_back(answer = arith::ConstantIntOp::create(
                                rewriter, query.getLoc(), hasPtx, 1));
        rewriter.replaceOp(query, answer);
      });
    });
    for (Value answer : answers)
      foldUsers(rewriter, answer);
    if (!hasPtx)
      getOperation()->walk([&](InlinePtxOp op) {
        emitError(op.getLoc(),
                  "only the target `cuda` runs PTX; give other "
                  "targets a branch of their own with T.has_ptx()");
        signalPassFailure();
      });
  }
};

} // namespace
} // namespace mlir::tir
