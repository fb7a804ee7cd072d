// Takes the ops that have the flag `afn` to a GPU's approximate instructions.

#include "Conversion/Passes.h"
#include "Transforms/Common/MathBuilder.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {
namespace {

/// `intrinsic(x * before) * after`. Upstream would ask libdevice for these.
template <typename Op>
struct UseApproximation : OpRewritePattern<Op> {
  UseApproximation(MLIRContext *context, StringRef intrinsic, double before = 1,
                   double after = 1)
      : OpRewritePattern<Op>(context, /*benefit=*/2), intrinsic(intrinsic),
        before(before), after(after) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    if (!op.getType().isF32() ||
        !bitEnumContainsAll(op.getFastmath(), arith::FastMathFlags::afn))
      return rewriter.notifyMatchFailure(op, "it must be accurate");
    Formulas formulas(rewriter, op.getLoc(), op.getType());
    auto scale = [&](Value x, double factor) {
      return factor == 1
                 ? x
                 : formulas.make<arith::MulFOp>(x, formulas.number(factor),
                                                arith::FastMathFlags::contract);
    };
    auto call = LLVM::CallIntrinsicOp::create(
        rewriter, op.getLoc(), op.getType(), rewriter.getStringAttr(intrinsic),
        ValueRange{scale(op.getOperand(), before)});
    call.setFastmathFlags(LLVM::FastmathFlags::afn);
    rewriter.replaceOp(op, scale(call.getResult(0), after));
    return success();
  }

  StringRef intrinsic;
  double before, after;
};

} // namespace

void populateApproximateInstructions(RewritePatternSet &patterns) {
  using llvm::numbers::ln2, llvm::numbers::log10e, llvm::numbers::log2e;
  // A subnormal power becomes 0, which halves the instructions.
  constexpr StringLiteral kPower = "llvm.nvvm.ex2.approx.ftz";
  constexpr StringLiteral kLogarithm = "llvm.nvvm.lg2.approx.f";
  MLIRContext *context = patterns.getContext();
  patterns.add<UseApproximation<math::Exp2Op>>(context, kPower)
      .add<UseApproximation<math::ExpOp>>(context, kPower, log2e)
      .add<UseApproximation<math::Log2Op>>(context, kLogarithm)
      .add<UseApproximation<math::LogOp>>(context, kLogarithm, 1, ln2)
      .add<UseApproximation<math::Log10Op>>(context, kLogarithm, 1,
                                            ln2 * log10e)
      .add<UseApproximation<math::SinOp>>(context, "llvm.nvvm.sin.approx.f")
      .add<UseApproximation<math::CosOp>>(context, "llvm.nvvm.cos.approx.f")
      .add<UseApproximation<math::SqrtOp>>(context, "llvm.nvvm.sqrt.approx.f")
      .add<UseApproximation<math::RsqrtOp>>(context, "llvm.nvvm.rsqrt.approx.f")
      .add<UseApproximation<math::TanhOp>>(context, "llvm.tanh");
}

} // namespace mlir::tir
