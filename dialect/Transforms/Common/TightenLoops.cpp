// Moves a guard around a whole loop body into the loop's bounds.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_TIGHTENLOOPSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// Each guard lengthens the bounds that the next is compared with.
constexpr size_t kLongestBounds = 48;

/// The `scf.if` with no else that holds every effect of the body.
scf::IfOp getGuard(ForOp loop) {
  scf::IfOp guard;
  for (Operation &op : *loop.getBody()) {
    if (op.getNumRegions() == 0 && isPure(&op))
      continue;
    if (guard || !isa<scf::IfOp>(op))
      return nullptr;
    guard = cast<scf::IfOp>(op);
  }
  return guard && !guard.elseBlock() ? guard : nullptr;
}

struct AbsorbGuard : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    scf::IfOp guard = getGuard(loop);
    if (!guard || !loop.isNormalized() || loop.getThread())
      return rewriter.notifyMatchFailure(loop, "no guard covers the body");

    SmallVector<Value> conjuncts = getConjuncts(guard.getCondition());
    for (auto [at, conjunct] : llvm::enumerate(conjuncts)) {
      if (!absorb(rewriter, loop, conjunct))
        continue;
      conjuncts.erase(conjuncts.begin() + at);
      if (conjuncts.empty()) {
        rewriter.eraseOp(guard.thenYield());
        rewriter.inlineBlockBefore(guard.thenBlock(), guard);
        rewriter.eraseOp(guard);
        return success();
      }
      rewriter.setInsertionPoint(guard);
      Value rest = conjoin(rewriter, guard.getLoc(), conjuncts);
      rewriter.modifyOpInPlace(guard,
                               [&] { guard.getConditionMutable().set(rest); });
      return success();
    }
    return rewriter.notifyMatchFailure(loop, "the guard is not a bound");
  }

  /// Makes `condition` hold in every iteration that is left.
  static bool absorb(PatternRewriter &rewriter, ForOp loop, Value condition) {
    if (isDefinedOutside(condition, loop)) {
      guardWith(rewriter, loop, condition);
      return true;
    }

    IndexAnalysis analysis;
    auto cmp = condition.getDefiningOp<arith::CmpIOp>();
    std::optional<IndexExpr> margin =
        cmp ? analysis.readInequality(cmp) : std::nullopt;
    std::optional<int64_t> stride =
        margin ? margin->getStride(loop.getInductionVar()) : std::nullopt;
    if (!stride)
      return false;
    IndexExpr rest = *margin - analysis.read(loop.getInductionVar()) * *stride;
    if (!rest.allValues([&](Value v) { return isDefinedOutside(v, loop); }))
      return false;

    Location loc = loop.getLoc();
    if (*stride == 0) {
      Value value = analysis.emit(rewriter, loc, rest);
      Value zero = analysis.emit(rewriter, loc, 0);
      guardWith(rewriter, loop,
                arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::sge,
                                      value, zero));
      return true;
    }

    IndexExpr room = analysis.div(rest, std::abs(*stride));
    IndexExpr extent = analysis.read(loop.getExtent());
    IndexExpr first = *stride > 0 ? analysis.max(-room, 0) : 0;
    IndexExpr count =
        *stride > 0 ? extent - first : analysis.min(extent, room + 1);
    // Copies and lanes must stay at fixed addresses to stay in registers.
    bool isFixed =
        (loop.getKind() != ForKind::Unrolled || count.getConstant()) &&
        (loop.getKind() != ForKind::Vectorized || first.getConstant());
    if (count.overflowed || !isFixed ||
        first.getSize() + count.getSize() > kLongestBounds)
      return false;
    Value firstValue = analysis.emit(rewriter, loc, first);
    setLoopRange(rewriter, loop, firstValue,
                 analysis.emit(rewriter, loc, count));
    return true;
  }
};

struct TightenLoops : impl::TightenLoopsPassBase<TightenLoops> {
  void runOnOperation() override {
    if (failed(applyPatterns<AbsorbGuard>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
