// Expands the minimum and maximum of floats, with -0 less than +0.

#include "Analysis/IndexAnalysis.h"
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

/// LLVM cannot vectorize an expanded extremum. So a short loop that takes the
/// extremum of neighbours, such as the lanes of a partial result, becomes a
/// tree.
template <typename Op>
struct ReduceAsTree : OpRewritePattern<scf::ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    constexpr int64_t kMostLanes = 256;
    int64_t count = getConstantIntValue(loop.getUpperBound()).value_or(0);
    if (loop.getNumResults() != 1 || !isZeroInteger(loop.getLowerBound()) ||
        !isOneInteger(loop.getStep()) || count < 4 || count > kMostLanes ||
        !llvm::isPowerOf2_64(count) || !isa<FloatType>(loop.getType(0)))
      return rewriter.notifyMatchFailure(loop, "not a power of two of scalars");
    auto update = loop.getYieldedValues()[0].getDefiningOp<Op>();
    Value carried = loop.getRegionIterArg(0);
    if (!update || !llvm::is_contained(update->getOperands(), carried))
      return rewriter.notifyMatchFailure(loop, "it carries no extremum");
    Value term = update.getLhs() == carried ? update.getRhs() : update.getLhs();
    auto load = term.getDefiningOp<memref::LoadOp>();
    if (!load || load.getIndices().size() != 1 ||
        !load.getMemRefType().isLastDimUnitStride() ||
        !loop.isDefinedOutsideOfLoop(load.getMemref()) ||
        !llvm::all_of(*loop.getBody(), [&](Operation &op) {
          return &op == load || isPure(&op);
        }))
      return rewriter.notifyMatchFailure(loop, "it does more than load terms");
    IndexAnalysis analysis;
    IndexExpr first = analysis.read(load.getIndices()[0]) -
                      analysis.read(loop.getInductionVar());
    if (first.overflowed || !first.allValues([&](Value value) {
          return loop.isDefinedOutsideOfLoop(value);
        }))
      return rewriter.notifyMatchFailure(loop, "its terms are not neighbours");

    Location loc = loop.getLoc();
    Value lanes = vector::LoadOp::create(
        rewriter, loc, VectorType::get(count, term.getType()), load.getMemref(),
        analysis.emit(rewriter, loc, first));
    for (int64_t half = count / 2; half > 0; half /= 2) {
      auto take = [&](int64_t from) -> Value {
        return vector::ShuffleOp::create(
            rewriter, loc, lanes, lanes,
            llvm::to_vector(llvm::seq(from, from + half)));
      };
      Value low = take(0), high = take(half);
      lanes = Op::create(rewriter, loc, low, high);
    }
    Value last = vector::ExtractOp::create(rewriter, loc, lanes, 0);
    rewriter.replaceOpWithNewOp<Op>(loop, loop.getInitArgs()[0], last);
    return success();
  }
};

struct ExpandExtrema : impl::ExpandExtremaPassBase<ExpandExtrema> {
  void runOnOperation() override {
    walkPatterns<ReduceAsTree<arith::MinimumFOp>,
                 ReduceAsTree<arith::MaximumFOp>>(getOperation());
    walkPatterns<ExpandExtremum<arith::MinimumFOp>,
                 ExpandExtremum<arith::MaximumFOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
