// Lowers what --convert-gpu-to-nvvm lacks, or would ask of libdevice.

#include "Conversion/Passes.h"
#include "Transforms/Common/MathBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PREPAREFORNVVMPASS
#include "Conversion/Passes.h.inc"

namespace {

/// Upstream shuffles numbers of 32 and 64 bits.
struct WidenShuffle : OpRewritePattern<gpu::ShuffleOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(gpu::ShuffleOp shuffle,
                                PatternRewriter &rewriter) const override {
    Value value = shuffle.getValue();
    Type type = value.getType();
    if (!type.isIntOrFloat() || type.getIntOrFloatBitWidth() >= 32)
      return rewriter.notifyMatchFailure(shuffle, "no narrow scalar");
    Location loc = shuffle.getLoc();
    Type bits = rewriter.getIntegerType(type.getIntOrFloatBitWidth());
    value = rewriter.createOrFold<arith::BitcastOp>(loc, bits, value);
    value = arith::ExtUIOp::create(rewriter, loc, rewriter.getI32Type(), value);
    auto wide =
        gpu::ShuffleOp::create(rewriter, loc, value, shuffle.getOffset(),
                               shuffle.getWidth(), shuffle.getMode());
    value = arith::TruncIOp::create(rewriter, loc, bits, wide.getResult(0));
    value = rewriter.createOrFold<arith::BitcastOp>(loc, type, value);
    rewriter.replaceOp(shuffle, {value, wide.getValid()});
    return success();
  }
};

/// Upstream refuses the llvm dialect's own ops for these.
struct CallIntrinsic : RewritePattern {
  CallIntrinsic(MLIRContext *context, StringRef name, StringRef intrinsic)
      : RewritePattern(name, 1, context), intrinsic(intrinsic) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    Type type = op->getResult(0).getType();
    if (!LLVM::isCompatibleType(type))
      return rewriter.notifyMatchFailure(op, "LLVM lacks the type");
    rewriter.replaceOpWithNewOp<LLVM::CallIntrinsicOp>(
        op, type, rewriter.getStringAttr("llvm." + intrinsic),
        op->getOperands());
    return success();
  }

  StringRef intrinsic;
};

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
    MathBuilder formulas(rewriter, op.getLoc(), op.getType());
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

/// Takes the ops that have the flag `afn` to a GPU's approximate instructions.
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

/// With the two roundings that a CPU has.
LogicalResult expandRsqrt(math::RsqrtOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  Value one = arith::ConstantOp::create(rewriter, loc,
                                        rewriter.getOneAttr(op.getType()));
  Value root = math::SqrtOp::create(rewriter, loc, op.getOperand());
  rewriter.replaceOpWithNewOp<arith::DivFOp>(op, one, root);
  return success();
}

LogicalResult expandAbs(math::AbsIOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  Value zero = arith::ConstantOp::create(rewriter, loc,
                                         rewriter.getZeroAttr(op.getType()));
  Value negated = arith::SubIOp::create(rewriter, loc, zero, op.getOperand());
  rewriter.replaceOpWithNewOp<arith::MaxSIOp>(op, op.getOperand(), negated);
  return success();
}

struct PrepareForNVVM : impl::PrepareForNVVMPassBase<PrepareForNVVM> {
  void runOnOperation() override {
    static const std::pair<StringRef, StringRef> kIntrinsics[] = {
        {"arith.maxnumf", "maxnum"},
        {"arith.minnumf", "minnum"},
        {"math.absf", "fabs"},
        {"math.ceil", "ceil"},
        {"math.copysign", "copysign"},
        {"math.floor", "floor"},
        {"math.fma", "fma"},
        {"math.round", "round"},
        {"math.roundeven", "roundeven"},
        {"math.sqrt", "sqrt"},
        {"math.trunc", "trunc"}};
    MLIRContext *context = &getContext();
    // LLVM's default layout would align an `i64` to 4 bytes, and load it twice.
    getOperation()->setAttr(LLVM::LLVMDialect::getDataLayoutAttrName(),
                            StringAttr::get(context, "e-i64:64-n16:32:64"));
    RewritePatternSet patterns(context);
    patterns.add<WidenShuffle>(context).add(expandRsqrt).add(expandAbs);
    for (auto [name, intrinsic] : kIntrinsics)
      patterns.add<CallIntrinsic>(context, name, intrinsic);
    populateApproximateInstructions(patterns);
    vector::populateVectorBroadcastLoweringPatterns(patterns);
    vector::populateVectorShapeCastLoweringPatterns(patterns);
    vector::populateVectorInsertExtractStridedSliceTransforms(patterns);
    vector::populateVectorFromElementsUnrollPatterns(patterns);
    vector::populateVectorToElementsUnrollPatterns(patterns);
    vector::populateVectorMaskMaterializationPatterns(patterns, false);
    if (failed(applyPatterns(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
