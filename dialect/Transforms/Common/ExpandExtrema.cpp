// Expands the minimum and maximum of floats, with -0 less than +0.

#include "Transforms/Common/MathBuilder.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tir {
#define GEN_PASS_DEF_EXPANDEXTREMAPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

template <typename Op>
struct ExpandExtremum : OpRewritePattern<Op> {
  using OpRewritePattern<Op>::OpRewritePattern;
  using Predicate = arith::CmpFPredicate;

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    constexpr bool isMaximum = std::is_same_v<Op, arith::MaximumFOp>;
    Value a = op.getLhs(), b = op.getRhs();
    APFloat constant(0.0);
    if (matchPattern(b, m_ConstantFloat(&constant)) &&
        !(constant.isZero() && constant.isNegative() == isMaximum))
      return rewriter.notifyMatchFailure(op, "its right side wins a tie");
    if (isa<TensorType>(op.getType()))
      return rewriter.notifyMatchFailure(op, "not a scalar or a vector");

    // Each choice is one x86 instruction. They differ only on zeros and NaN.
    MathBuilder formulas(rewriter, op.getLoc(), op.getType());
    auto choose = [&](Value first, Value second) {
      Value wins = formulas.make<arith::CmpFOp>(
          isMaximum ? Predicate::OGT : Predicate::OLT, first, second);
      return formulas.toBits(
          formulas.make<arith::SelectOp>(wins, first, second));
    };
    Value left = choose(a, b), right = choose(b, a);
    if (isMaximum) {
      left = formulas.make<arith::AndIOp>(left, right);
      right = formulas.make<arith::ExtSIOp>(
          left.getType(), formulas.make<arith::CmpFOp>(Predicate::UNO, a, b));
    }
    // A NaN stays one whatever other bits are set.
    rewriter.replaceOp(
        op, formulas.fromBits(formulas.make<arith::OrIOp>(left, right)));
    return success();
  }
};

struct ExpandExtrema : impl::ExpandExtremaPassBase<ExpandExtrema> {
  void runOnOperation() override {
    walkPatterns<ExpandExtremum<arith::MinimumFOp>,
                 ExpandExtremum<arith::MaximumFOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
