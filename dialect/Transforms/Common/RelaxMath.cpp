// Sets the flags that `fast_math=True` stands for.

#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_RELAXMATHPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

arith::FastMathFlags getLicences(Operation *op) {
  using Flags = arith::FastMathFlags;
  if (isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::NegFOp>(op))
    return Flags::contract;
  // Not `powf`, whose approximation is NaN for every negative base.
  if (isa<arith::DivFOp, math::SqrtOp, math::RsqrtOp, math::ExpOp, math::Exp2Op,
          math::LogOp, math::Log2Op, math::Log10Op, math::SinOp, math::CosOp,
          math::TanhOp>(op))
    return Flags::contract | Flags::arcp | Flags::afn;
  return Flags::none;
}

struct SetFlags : OpInterfaceRewritePattern<arith::ArithFastMathInterface> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(arith::ArithFastMathInterface op,
                                PatternRewriter &rewriter) const override {
    arith::FastMathFlags flags = getLicences(op);
    if (flags == arith::FastMathFlags::none)
      return rewriter.notifyMatchFailure(op, "it must stay accurate");
    if (arith::FastMathFlagsAttr own = op.getFastMathFlagsAttr())
      flags = flags | own.getValue();
    auto relaxed = rewriter.getAttr<arith::FastMathFlagsAttr>(flags);
    rewriter.modifyOpInPlace(
        op, [&] { op->setAttr(op.getFastMathAttrName(), relaxed); });
    return success();
  }
};

struct RelaxMath : impl::RelaxMathPassBase<RelaxMath> {
  void runOnOperation() override { walkPatterns<SetFlags>(getOperation()); }
};

} // namespace
} // namespace mlir::tir
