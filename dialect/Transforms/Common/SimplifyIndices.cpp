// Simplifies indices and conditions using loop ranges.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SIMPLIFYINDICESPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// The divisions, remainders, minima and maxima in `expr`, then its terms.
std::pair<int, int> getCost(const IndexExpr &expr) {
  std::pair<int, int> cost;
  for (IndexExpr::Term term : expr.terms) {
    if (term.atom->kind == Atom::Leaf) {
      ++cost.second;
      continue;
    }
    auto lhs = getCost(term.atom->lhs), rhs = getCost(term.atom->rhs);
    cost.first += 1 + lhs.first + rhs.first;
    cost.second += lhs.second + rhs.second;
  }
  return cost;
}

template <typename Op>
struct SimplifyArithmetic : OpRewritePattern<Op> {
  using OpRewritePattern<Op>::OpRewritePattern;

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    if (!op.getType().isIndex())
      return rewriter.notifyMatchFailure(op, "not an index");
    constexpr bool isSum = llvm::is_one_of<Op, arith::AddIOp, arith::SubIOp>();
    // A sum gains nothing from conditions, and there are many sums.
    IndexAnalysis analysis(isSum ? nullptr : op.getOperation());
    IndexExpr expr = analysis.recombine(analysis.read(op.getResult()));
    // An operand that may have wrapped stays whole in `expr`, which is no gain.
    auto costOf = [&](Value operand) {
      bool isOpened =
          expr.allValues([&](Value value) { return value != operand; });
      return isOpened ? getCost(analysis.read(operand)) : std::pair(0, 1);
    };
    auto lhs = costOf(op.getLhs()), rhs = costOf(op.getRhs());
    std::pair<int, int> present(lhs.first + rhs.first + !isSum,
                                lhs.second + rhs.second);
    // A sum that merely repeats a variable may share work with other sums.
    bool isSimpler = isSum && !expr.terms.empty()
                         ? getCost(expr).first < present.first ||
                               getCost(expr).second + 1 < present.second
                         : getCost(expr) < present;
    auto isOther = [&](Value value) { return value != op.getResult(); };
    if (!isSimpler || !expr.allValues(isOther))
      return rewriter.notifyMatchFailure(op, "nothing simpler is known");
    rewriter.replaceOp(op, analysis.emit(rewriter, op.getLoc(), expr));
    return success();
  }
};

/// A constant times some other factors, all of them positive.
struct PositiveProduct {
  /// Fails if a factor may not be positive.
  LogicalResult multiplyBy(IndexAnalysis &analysis, Value value,
                           Operation *user) {
    if (auto product = value.getDefiningOp<arith::MulIOp>())
      return success(factors.size() < kMostFactors &&
                     succeeded(multiplyBy(analysis, product.getLhs(), user)) &&
                     succeeded(multiplyBy(analysis, product.getRhs(), user)));
    IndexExpr factor = analysis.read(value);
    if (factor.getConstant())
      constant = constant * factor.constant;
    else
      factors.push_back(factor);
    return success(analysis.getLeast(value, user) > 0);
  }

  bool operator==(const PositiveProduct &other) const {
    return constant == other.constant &&
           std::is_permutation(factors.begin(), factors.end(),
                               other.factors.begin(), other.factors.end());
  }

  static constexpr size_t kMostFactors = 16;
  IndexExpr constant = 1;
  SmallVector<IndexExpr> factors;
};

/// x / (n * m) * n + x % (n * m) / m is x / m, for sizes that are not constant.
/// The last division may be absent.
struct RejoinSymbolicDivision : OpRewritePattern<arith::AddIOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(arith::AddIOp sum,
                                PatternRewriter &rewriter) const override {
    auto product = sum.getLhs().getDefiningOp<arith::MulIOp>();
    auto scaled = sum.getRhs().getDefiningOp<FloorDivOp>();
    auto remainder =
        (scaled ? scaled.getLhs() : sum.getRhs()).getDefiningOp<FloorModOp>();
    auto quotient =
        product ? product.getLhs().getDefiningOp<FloorDivOp>() : nullptr;
    if (!quotient || !remainder || !sum.getType().isIndex() ||
        quotient.getIsUnsigned() || remainder.getIsUnsigned() ||
        (scaled && scaled.getIsUnsigned()))
      return rewriter.notifyMatchFailure(sum, "not a quotient and remainder");

    IndexAnalysis analysis;
    PositiveProduct divisor, modulus, parts;
    if (failed(divisor.multiplyBy(analysis, quotient.getRhs(), sum)) ||
        failed(modulus.multiplyBy(analysis, remainder.getRhs(), sum)) ||
        failed(parts.multiplyBy(analysis, product.getRhs(), sum)) ||
        (scaled && failed(parts.multiplyBy(analysis, scaled.getRhs(), sum))) ||
        !(divisor == modulus && divisor == parts &&
          analysis.read(quotient.getLhs()) ==
              analysis.read(remainder.getLhs())))
      return rewriter.notifyMatchFailure(sum, "the operands may differ");
    if (scaled)
      rewriter.replaceOpWithNewOp<FloorDivOp>(sum, quotient.getLhs(),
                                              scaled.getRhs());
    else
      rewriter.replaceOp(sum, quotient.getLhs());
    return success();
  }
};

struct DecideComparison : OpRewritePattern<arith::CmpIOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(arith::CmpIOp cmp,
                                PatternRewriter &rewriter) const override {
    std::optional<bool> holds = IndexAnalysis(cmp).decide(cmp);
    if (!holds)
      return rewriter.notifyMatchFailure(cmp, "it may go either way");
    rewriter.replaceOpWithNewOp<arith::ConstantIntOp>(cmp, *holds, 1);
    return success();
  }
};

/// A comparison may be computed far above the branch that tests it, where less
/// is known.
struct DecideCondition : OpRewritePattern<scf::IfOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::IfOp branch,
                                PatternRewriter &rewriter) const override {
    if (std::optional<int64_t> taken =
            getConstantIntValue(branch.getCondition())) {
      Block *body = *taken ? branch.thenBlock() : branch.elseBlock();
      SmallVector<Value> results;
      if (body) {
        Operation *yield = body->getTerminator();
        results = yield->getOperands();
        rewriter.eraseOp(yield);
        rewriter.inlineBlockBefore(body, branch);
      }
      rewriter.replaceOp(branch, results);
      return success();
    }

    IndexAnalysis analysis(branch);
    SmallVector<Value> open, conjuncts = getConjuncts(branch.getCondition());
    bool isFalse = false;
    for (Value conjunct : conjuncts) {
      auto cmp = conjunct.getDefiningOp<arith::CmpIOp>();
      if (std::optional<bool> holds = cmp ? analysis.decide(cmp) : std::nullopt)
        isFalse |= !*holds;
      else
        open.push_back(conjunct);
    }
    if (open.size() == conjuncts.size())
      return rewriter.notifyMatchFailure(branch, "no part is decided");
    Location loc = branch.getLoc();
    Value condition = isFalse
                          ? arith::ConstantIntOp::create(rewriter, loc, 0, 1)
                          : conjoin(rewriter, loc, open);
    rewriter.modifyOpInPlace(
        branch, [&] { branch.getConditionMutable().set(condition); });
    return success();
  }
};

struct RemoveShortLoop : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    int64_t extent = getConstantIntValue(loop.getExtent()).value_or(2);
    if (extent > 1 || loop.getThread() || loop.getAnnotations())
      return rewriter.notifyMatchFailure(loop, "the loop says something");
    if (extent == 1)
      rewriter.inlineBlockBefore(loop.getBody(), loop, loop.getMin());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct SimplifyIndices : impl::SimplifyIndicesPassBase<SimplifyIndices> {
  void runOnOperation() override {
    if (failed(applyPatterns<SimplifyArithmetic<arith::AddIOp>,
                             SimplifyArithmetic<arith::SubIOp>,
                             SimplifyArithmetic<arith::MinSIOp>,
                             SimplifyArithmetic<arith::MaxSIOp>,
                             SimplifyArithmetic<FloorDivOp>,
                             SimplifyArithmetic<FloorModOp>,
                             RejoinSymbolicDivision, DecideComparison,
                             DecideCondition, RemoveShortLoop>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
