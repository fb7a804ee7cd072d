// Turns tir.floordiv and tir.floormod into arith ops.

#include "Analysis/IndexAnalysis.h"
#include "Conversion/Passes.h"
#include "Transforms/Common/Constants.h"

#include "mlir/Dialect/Index/IR/IndexOps.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERDIVISIONSPASS
#include "Conversion/Passes.h.inc"

namespace {

using Predicate = arith::CmpIPredicate;

/// The least value of `operand`, or -1 if it may be negative.
int64_t getLeast(IndexAnalysis &analysis, Value operand, Operation *user) {
  APInt constant;
  if (matchPattern(operand, m_ConstantInt(&constant)))
    return constant.isNegative() ? -1 : constant.getLimitedValue(INT64_MAX);
  if (auto splat = operand.getDefiningOp<vector::BroadcastOp>())
    return getLeast(analysis, splat.getSource(), user);
  if (!operand.getType().isIndex())
    return -1;
  return analysis.getLeast(operand, user);
}

/// Dividing by 0 traps, and so can dividing by -1. Both become a product and a
/// division by 1.
std::pair<Value, Value> avoidTraps(OpBuilder &builder, Location loc, Value lhs,
                                   Value rhs, bool isSigned) {
  auto constant = [&](int64_t value) {
    return createInteger(builder, loc, rhs.getType(), value);
  };
  Value traps =
      arith::CmpIOp::create(builder, loc, Predicate::eq, rhs, constant(0));
  if (isSigned)
    traps = arith::OrIOp::create(
        builder, loc, traps,
        arith::CmpIOp::create(builder, loc, Predicate::eq, rhs, constant(-1)));
  Value product = arith::MulIOp::create(builder, loc, lhs, rhs);
  return {arith::SelectOp::create(builder, loc, traps, product, lhs),
          arith::SelectOp::create(builder, loc, traps, constant(1), rhs)};
}

/// What is known of the signs of a division's operands.
struct Signs {
  bool isNatural, isDivisorPositive;
};

template <typename Op>
struct LowerDivision : OpRewritePattern<Op> {
  LowerDivision(MLIRContext *context, const DenseMap<Operation *, Signs> &signs)
      : OpRewritePattern<Op>(context), signs(signs) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    constexpr bool wantsQuotient = std::is_same_v<Op, FloorDivOp>;
    Location loc = op.getLoc();
    auto constant = [&](int64_t value) {
      return createInteger(rewriter, loc, op.getType(), value);
    };
    auto compare = [&](Predicate predicate, Value value,
                       int64_t edge) -> Value {
      return arith::CmpIOp::create(rewriter, loc, predicate, value,
                                   constant(edge));
    };
    auto select = [&](Value condition, Value yes, Value no) -> Value {
      return arith::SelectOp::create(rewriter, loc, condition, yes, no);
    };

    Signs known = signs.lookup(op);
    bool isUnsigned = op.getIsUnsigned() || known.isNatural;
    Value lhs = op.getLhs(), rhs = op.getRhs();
    if (!known.isDivisorPositive)
      std::tie(lhs, rhs) = avoidTraps(rewriter, loc, lhs, rhs, !isUnsigned);

    if (isUnsigned) {
      using Plain =
          std::conditional_t<wantsQuotient, arith::DivUIOp, arith::RemUIOp>;
      rewriter.replaceOpWithNewOp<Plain>(op, lhs, rhs);
      return success();
    }
    APInt divisor;
    if (known.isDivisorPositive && matchPattern(rhs, m_ConstantInt(&divisor)) &&
        divisor.isPowerOf2()) {
      if (wantsQuotient)
        rewriter.replaceOpWithNewOp<arith::ShRSIOp>(
            op, lhs, constant(divisor.logBase2()));
      else
        rewriter.replaceOpWithNewOp<arith::AndIOp>(
            op, lhs, constant(divisor.getSExtValue() - 1));
      return success();
    }

    Value remainder = arith::RemSIOp::create(rewriter, loc, lhs, rhs);
    Value signsDiffer =
        compare(Predicate::slt,
                arith::XOrIOp::create(rewriter, loc, remainder, rhs), 0);
    Value roundedUp = arith::AndIOp::create(
        rewriter, loc, signsDiffer, compare(Predicate::ne, remainder, 0));
    Value truncated = wantsQuotient
                          ? arith::DivSIOp::create(rewriter, loc, lhs, rhs)
                          : remainder;
    Value corrected = arith::AddIOp::create(rewriter, loc, truncated,
                                            wantsQuotient ? constant(-1) : rhs);
    rewriter.replaceOp(op, select(roundedUp, corrected, truncated));
    return success();
  }

  const DenseMap<Operation *, Signs> &signs;
};

/// Gives a division of upstream's the results of ours where it would trap.
void removeTraps(Operation *op, bool isSigned) {
  Value lhs = op->getOperand(0), rhs = op->getOperand(1);
  if (APInt divisor; matchPattern(rhs, m_ConstantInt(&divisor)) &&
                     !divisor.isZero() && !(isSigned && divisor.isAllOnes()))
    return;
  OpBuilder builder(op);
  auto [dividend, divisor] =
      avoidTraps(builder, op->getLoc(), lhs, rhs, isSigned);
  op->setOperands({dividend, divisor});
}

struct LowerDivisions : impl::LowerDivisionsPassBase<LowerDivisions> {
  void runOnOperation() override {
    // Ranges are read first: they are lost once an operand is lowered.
    DenseMap<Operation *, Signs> signs;
    getOperation()->walk([&](Operation *op) {
      if (isa<arith::DivSIOp, arith::RemSIOp, arith::CeilDivSIOp,
              arith::FloorDivSIOp, index::DivSOp, index::RemSOp,
              index::CeilDivSOp, index::FloorDivSOp>(op))
        removeTraps(op, /*isSigned=*/true);
      if (isa<arith::DivUIOp, arith::RemUIOp, arith::CeilDivUIOp, index::DivUOp,
              index::RemUOp, index::CeilDivUOp>(op))
        removeTraps(op, /*isSigned=*/false);
      if (!isa<FloorDivOp, FloorModOp>(op))
        return;
      IndexAnalysis analysis(op);
      int64_t lhs = getLeast(analysis, op->getOperand(0), op);
      int64_t rhs = getLeast(analysis, op->getOperand(1), op);
      signs[op] = {lhs >= 0 && rhs >= 0, rhs > 0};
    });
    if (failed(
            applyPatterns<LowerDivision<FloorDivOp>, LowerDivision<FloorModOp>>(
                getOperation(), signs)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
