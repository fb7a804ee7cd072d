// Hides index arithmetic that may have wrapped from the index analysis.

#include "Analysis/Wrapping.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {
#define GEN_PASS_DEF_ISOLATEWRAPPINGPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

struct IsolateWrapping : impl::IsolateWrappingPassBase<IsolateWrapping> {
  void runOnOperation() override {
    // All are found first, since a rewritten op no longer shows its magnitude.
    SmallVector<Operation *> found;
    getOperation()->walk([&](Operation *op) {
      if (seesWrapping(op))
        found.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    Type word = rewriter.getI64Type();
    for (Operation *op : found) {
      Location loc = op->getLoc();
      rewriter.setInsertionPoint(op);
      for (OpOperand &operand : op->getOpOperands())
        operand.set(
            arith::IndexCastOp::create(rewriter, loc, word, operand.get()));
      Value result = op->getResult(0);
      if (!result.getType().isIndex())
        continue;
      result.setType(word);
      rewriter.setInsertionPointAfter(op);
      auto back = arith::IndexCastOp::create(rewriter, loc,
                                             rewriter.getIndexType(), result);
      result.replaceAllUsesExcept(back, back);
    }
  }
};

} // namespace
} // namespace mlir::tir
