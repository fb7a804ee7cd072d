// Gives arithmetic one result on every CPU, scalar or vector.

#include "Transforms/Common/Constants.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/MathBuilder.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LEGALIZEARITHMETICPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

bool isHalf(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isF16() || element.isBF16() || isNarrowFloat(element);
}

Type withSingleElements(Type type) {
  return withElements(type, Float32Type::get(type.getContext()));
}

LogicalResult expandNarrowAtomic(memref::AtomicRMWOp op,
                                 PatternRewriter &rewriter) {
  if (!isNarrowFloat(op.getType()) ||
      op.getKind() == arith::AtomicRMWKind::assign)
    return rewriter.notifyMatchFailure(op, "no arithmetic on 8-bit floats");
  rewriter.replaceOp(op, emitSwapLoop(rewriter, op.getLoc(), op.getMemref(),
                                      op.getIndices(), [&](Value old) {
                                        return arith::getReductionOp(
                                            op.getKind(), rewriter, op.getLoc(),
                                            old, op.getValue());
                                      }));
  return success();
}

LogicalResult splitSincos(math::SincosOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  Value x = op.getOperand();
  Value sine = math::SinOp::create(rewriter, loc, x, op.getFastmath());
  Value cosine = math::CosOp::create(rewriter, loc, x, op.getFastmath());
  rewriter.replaceOp(op, {sine, cosine});
  return success();
}

LogicalResult expandClamp(math::ClampFOp op, PatternRewriter &rewriter) {
  Value raised = arith::MaximumFOp::create(rewriter, op.getLoc(), op.getValue(),
                                           op.getMin());
  rewriter.replaceOpWithNewOp<arith::MinimumFOp>(op, raised, op.getMax());
  return success();
}

/// Tests for a kind of float by comparing its magnitude with infinity.
template <typename TestOp, arith::CmpFPredicate predicate>
LogicalResult expandFloatTest(TestOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  Value x = op.getOperand();
  auto real = cast<FloatType>(getElementTypeOrSelf(x));
  if (!APFloat::semanticsHasInf(real.getFloatSemantics()))
    return rewriter.notifyMatchFailure(op, "the type has no infinity");
  Value magnitude = math::AbsFOp::create(rewriter, loc, x);
  Value infinity = createScalarOrSplatConstant(
      rewriter, loc, x.getType(), APFloat::getInf(real.getFloatSemantics()));
  rewriter.replaceOpWithNewOp<arith::CmpFOp>(op, predicate, magnitude,
                                             infinity);
  return success();
}

LogicalResult expandIsNaN(math::IsNaNOp op, PatternRewriter &rewriter) {
  rewriter.replaceOpWithNewOp<arith::CmpFOp>(op, arith::CmpFPredicate::UNO,
                                             op.getOperand(), op.getOperand());
  return success();
}

/// Recomputes any arithmetic on 8-bit and 16-bit floats in `f32`.
struct ComputeInSingle : RewritePattern {
  explicit ComputeInSingle(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa_and_nonnull<arith::ArithDialect, math::MathDialect>(
            op->getDialect()) ||
        isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op) ||
        op->getNumResults() != 1)
      return rewriter.notifyMatchFailure(op, "it only moves bits");
    Type type = op->getResult(0).getType();
    if (!isHalf(type) && llvm::none_of(op->getOperandTypes(), isHalf))
      return rewriter.notifyMatchFailure(op, "no 16-bit float");
    // CPUs round f64 to f16 in one step, but have no such step for bf16.
    if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
      Type from = getElementTypeOrSelf(op->getOperand(0));
      Type to = getElementTypeOrSelf(type);
      if (from.isF32() || to.isF32() ||
          (from.isF64() && (to.isF16() || isNarrowFloat(to))))
        return rewriter.notifyMatchFailure(op, "a single conversion");
    }

    Location loc = op->getLoc();
    if (isa<arith::ExtFOp, arith::TruncFOp>(op)) {
      auto convert = [&](Value value, Type to) -> Value {
        if (getElementBits(value.getType()) < getElementBits(to))
          return arith::ExtFOp::create(rewriter, loc, to, value);
        return arith::TruncFOp::create(rewriter, loc, to, value);
      };
      rewriter.replaceOp(
          op,
          convert(convert(op->getOperand(0), withSingleElements(type)), type));
      return success();
    }
    OperationState state(loc, op->getName());
    for (Value operand : op->getOperands())
      state.operands.push_back(
          isHalf(operand.getType())
              ? arith::ExtFOp::create(rewriter, loc,
                                      withSingleElements(operand.getType()),
                                      operand)
              : operand);
    state.types.push_back(isHalf(type) ? withSingleElements(type) : type);
    state.addAttributes(op->getAttrDictionary().getValue());
    Value result = rewriter.create(state)->getResult(0);
    // Or the two conversions would fold into one, which only some targets have.
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op) &&
        getElementTypeOrSelf(type).isBF16() &&
        getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth() > 24)
      result = arith::AddFOp::create(
          rewriter, loc, result,
          arith::ConstantOp::create(rewriter, loc,
                                    rewriter.getZeroAttr(result.getType())));
    if (isHalf(type))
      result = arith::TruncFOp::create(rewriter, loc, type, result);
    rewriter.replaceOp(op, result);
    return success();
  }
};

template <typename CastOp>
struct SaturateCast : OpRewritePattern<CastOp> {
  using OpRewritePattern<CastOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(CastOp cast,
                                PatternRewriter &rewriter) const override {
    constexpr bool isSigned = std::is_same_v<CastOp, arith::FPToSIOp>;
    Location loc = cast.getLoc();
    Value input = cast.getIn();
    unsigned width =
        getElementTypeOrSelf(cast.getType()).getIntOrFloatBitWidth();
    auto real = llvm::cast<FloatType>(getElementTypeOrSelf(input));
    Value result = rewriter.clone(*cast)->getResult(0);
    auto clampWhere = [&](arith::CmpFPredicate predicate, double limit,
                          const APInt &value) {
      APFloat edge(limit);
      bool inexact = false;
      edge.convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                   &inexact);
      Value beyond = arith::CmpFOp::create(
          rewriter, loc, predicate, input,
          createScalarOrSplatConstant(rewriter, loc, input.getType(), edge));
      result = arith::SelectOp::create(
          rewriter, loc, beyond,
          createScalarOrSplatConstant(rewriter, loc, cast.getType(), value),
          result);
    };
    double range = std::ldexp(1.0, static_cast<int>(width) - isSigned);
    clampWhere(arith::CmpFPredicate::OGE, range,
               isSigned ? APInt::getSignedMaxValue(width)
                        : APInt::getMaxValue(width));
    if (isSigned)
      clampWhere(arith::CmpFPredicate::OLE, -range,
                 APInt::getSignedMinValue(width));
    clampWhere(isSigned ? arith::CmpFPredicate::UNO : arith::CmpFPredicate::ULE,
               0, APInt::getZero(width));
    rewriter.replaceOp(cast, result);
    return success();
  }
};

template <typename ShiftOp>
struct LimitShift : OpRewritePattern<ShiftOp> {
  using OpRewritePattern<ShiftOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(ShiftOp shift,
                                PatternRewriter &rewriter) const override {
    Type type = shift.getType();
    int64_t width = getElementBits(type);
    int64_t amount = getConstantIntValue(shift.getRhs()).value_or(-1);
    if (amount >= 0 && amount < width)
      return rewriter.notifyMatchFailure(shift, "the amount is in range");

    Location loc = shift.getLoc();
    Value last = createInteger(rewriter, loc, type, width - 1);
    Value limited = arith::MinUIOp::create(rewriter, loc, shift.getRhs(), last);
    Value result = ShiftOp::create(rewriter, loc, shift.getLhs(), limited);
    if (!std::is_same_v<ShiftOp, arith::ShRSIOp>) {
      Value inRange = arith::CmpIOp::create(
          rewriter, loc, arith::CmpIPredicate::ule, shift.getRhs(), last);
      result = arith::SelectOp::create(rewriter, loc, inRange, result,
                                       createInteger(rewriter, loc, type, 0));
    }
    rewriter.replaceOp(shift, result);
    return success();
  }
};

struct LegalizeArithmetic
    : impl::LegalizeArithmeticPassBase<LegalizeArithmetic> {
  // The results match the patterns again, so each set gets one walk.
  void runOnOperation() override {
    walkWith(getOperation(), splitSincos, expandNarrowAtomic);
    walkWith(getOperation(), expandClamp, expandIsNaN,
             expandFloatTest<math::IsInfOp, arith::CmpFPredicate::OEQ>,
             expandFloatTest<math::IsFiniteOp, arith::CmpFPredicate::OLT>);
    walkPatterns<ComputeInSingle>(getOperation());
    walkPatterns<SaturateCast<arith::FPToSIOp>, SaturateCast<arith::FPToUIOp>,
                 LimitShift<arith::ShLIOp>, LimitShift<arith::ShRSIOp>,
                 LimitShift<arith::ShRUIOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
