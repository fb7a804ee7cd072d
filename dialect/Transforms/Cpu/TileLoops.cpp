#include "Transforms/Cpu/TileLoops.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Tiles.h"

using namespace mlir;
using namespace mlir::tir;

/// A statement with more arithmetic for an element is shared among the copies.
constexpr int kMostLightOps = 10;

bool tir::isReductionLoop(ForOp loop) {
  return loop.getKind() == ForKind::Serial && isAccumulating(loop);
}

bool tir::holdsReduction(ForOp statement) {
  return llvm::any_of(getLoopsIn(statement), isReductionLoop);
}

ForOp tir::getOnlyStatement(ForOp outer) {
  auto loops = outer.getBody()->getOps<ForOp>();
  bool isAlone =
      !loops.empty() && llvm::all_of(*outer.getBody(), [&](Operation &op) {
        return &op == *loops.begin() ||
               (op.getNumRegions() == 0 && isPure(&op));
      });
  return isAlone ? *loops.begin() : nullptr;
}

/// Whether the lanes of a vectorized loop load from lines of their own.
static bool loadsAcrossRows(ForOp loop) {
  constexpr int64_t kFewestApart = 5;
  IndexAnalysis analysis;
  return holdsOp(loop, [&](Operation *op) {
    auto load = dyn_cast<memref::LoadOp>(op);
    if (!load || load.getIndices().size() != 1)
      return false;
    std::optional<int64_t> stride =
        analysis.read(load.getIndices()[0]).getStride(loop.getInductionVar());
    return stride.value_or(0) >= kFewestApart;
  });
}

bool tir::hasLittleArithmetic(ForOp statement) {
  int count = 0;
  statement.walk([&](Operation *op) {
    count += op->getNumResults() > 0 && !op->getResult(0).getType().isIndex();
  });
  return count <= kMostLightOps;
}

void tir::scalarizeTranspose(ForOp statement) {
  if (!hasLittleArithmetic(statement) || holdsReduction(statement))
    return;
  for (ForOp loop : getLoopsIn(statement)) {
    auto outer = dyn_cast<ForOp>(loop->getParentOp());
    if (loop != statement && outer && outer.getKind() == ForKind::Unrolled &&
        loop.getKind() == ForKind::Vectorized && loadsAcrossRows(loop)) {
      loop.setKind(ForKind::Serial);
      outer.setKind(ForKind::Serial);
    }
  }
}

SmallVector<IndexExpr>
tir::fillRaggedLoops(RewriterBase &rewriter, IndexAnalysis &analysis,
                     ArrayRef<ForOp> tile, unsigned bits,
                     IndexAnalysis::ValueTest isFixed,
                     function_ref<bool(const IndexExpr &)> accept) {
  auto isFixedOrUnrolled = [&](Value value) {
    ForOp owner = ForOp::getOwnerOf(value);
    return isFixed(value) || (owner && owner.getKind() == ForKind::Unrolled);
  };
  SmallVector<IndexExpr> margins;
  for (ForOp loop : getLoopsIn(tile)) {
    int64_t most = getRaggedBound(loop, bits);
    SmallVector<IndexExpr> own,
        limits = getLimits(analysis.read(loop.getExtent()));
    auto addMargin = [&](const IndexExpr &limit) {
      if (limit.getConstant())
        return limit.constant >= most;
      if (!limit.allValues(isFixedOrUnrolled))
        return false;
      for (const IndexExpr &low : analysis.lowerBounds(limit - most, isFixed))
        if (accept(low)) {
          own.push_back(low);
          return true;
        }
      return false;
    };
    // Any other bound is no likelier than the extents below it.
    if (!most || !llvm::is_contained(limits, IndexExpr(most)) ||
        !llvm::all_of(limits, addMargin))
      continue;
    for (const IndexExpr &margin : own)
      if (!llvm::is_contained(margins, margin))
        margins.push_back(margin);
    rewriter.setInsertionPoint(loop);
    loop.getExtentMutable().set(
        arith::ConstantIndexOp::create(rewriter, loop.getLoc(), most));
  }
  return margins;
}

void tir::undoUnrolling(RewriterBase &rewriter, ForOp outer) {
  ForOp inner = getOnlyStatement(outer);
  if (!inner || inner.getKind() != ForKind::Unrolled || !inner.isNormalized() ||
      !outer.isNormalized() || !isReductionLoop(outer))
    return;
  IndexAnalysis analysis;
  Value slow = outer.getInductionVar(), fast = inner.getInductionVar();
  IndexExpr extent = analysis.read(inner.getExtent());
  int64_t factor = analysis.maximum(extent).value_or(0);
  IndexExpr total = analysis.read(outer.getExtent()) * factor;
  if (factor < 1 || !llvm::is_contained(getLimits(extent), IndexExpr(factor)))
    return;
  for (const IndexExpr &limit : getLimits(extent)) {
    if (limit.getConstant())
      continue;
    IndexExpr whole = limit + analysis.read(slow) * factor;
    if (!whole.allValues([&](Value v) { return isDefinedOutside(v, outer); }))
      return;
    total = analysis.min(total, whole);
  }

  auto isJoint = [&](Value operand) {
    if (!operand.getType().isIndex())
      return true;
    IndexExpr expr = analysis.read(operand);
    auto lhs = expr.getStride(slow), rhs = expr.getStride(fast);
    return lhs && rhs && IndexExpr(*lhs) == IndexExpr(*rhs) * factor;
  };
  WalkResult result = outer.getBody()->walk([&](Operation *op) {
    // Those that `read` sees through are checked where they are used.
    bool isSeenThrough =
        op->getNumResults() == 1 && op->getResult(0).getType().isIndex() &&
        analysis.read(op->getResult(0)).allValues([&](Value value) {
          return value != op->getResult(0);
        });
    return op == inner || isSeenThrough ||
                   llvm::all_of(op->getOperands(), isJoint)
               ? WalkResult::advance()
               : WalkResult::interrupt();
  });
  if (result.wasInterrupted() || total.overflowed)
    return;
  rewriter.setInsertionPoint(outer);
  outer.getExtentMutable().set(analysis.emit(rewriter, outer.getLoc(), total));
  Location loc = outer.getLoc();
  Value divisor = arith::ConstantIndexOp::create(rewriter, loc, factor);
  rewriter.setInsertionPointToStart(outer.getBody());
  auto quotient = FloorDivOp::create(rewriter, loc, slow, divisor);
  rewriter.replaceAllUsesExcept(slow, quotient, quotient);
  Value remainder = FloorModOp::create(rewriter, loc, slow, divisor);
  rewriter.inlineBlockBefore(inner.getBody(), inner, remainder);
  rewriter.eraseOp(inner);
}

ForOp tir::peelRaggedEnd(RewriterBase &rewriter, ForOp loop, unsigned bits) {
  Value variable = loop.getInductionVar();
  if (!loop.isNormalized() || llvm::none_of(getLoopsIn(loop), [&](ForOp inner) {
        return getRaggedBound(inner, bits) &&
               getSources(inner.getExtent()).contains(variable);
      }))
    return nullptr;
  rewriter.setInsertionPoint(loop);
  ForOp main = cast<ForOp>(rewriter.clone(*loop));
  IndexAnalysis analysis(loop);
  Value counter = main.getInductionVar();
  SmallVector<IndexExpr> margins = fillRaggedLoops(
      rewriter, analysis, main, bits,
      [&](Value v) { return v == counter || isDefinedOutside(v, main); },
      [&](const IndexExpr &margin) {
        return margin.getStride(counter).value_or(0) < 0;
      });
  IndexExpr extent = analysis.read(loop.getExtent()), end = extent;
  bool isOnce = true;
  for (const IndexExpr &margin : margins) {
    int64_t stride = -*margin.getStride(counter);
    IndexExpr first = margin + analysis.read(counter) * stride;
    end = analysis.min(end, analysis.div(first, stride) + 1);
    isOnce &= analysis.isNonNegative(margin + stride);
  }
  end = analysis.max(end, 0);
  if (margins.empty() || (extent - end).overflowed) {
    rewriter.eraseOp(main);
    return nullptr;
  }

  Location loc = loop.getLoc();
  rewriter.setInsertionPoint(main);
  Value first = analysis.emit(rewriter, loc, end);
  main.getExtentMutable().set(first);
  rewriter.setInsertionPoint(loop);
  Value rest = analysis.emit(rewriter, loc, extent - end);
  scalarizeTranspose(loop);
  for (ForOp inner : getLoopsIn(loop))
    if (inner.getKind() == ForKind::Unrolled && getRaggedBound(inner, bits) &&
        getSources(inner.getExtent()).contains(variable))
      inner.setKind(ForKind::Serial);
  if (!isOnce) {
    setLoopRange(rewriter, loop, first, rest);
    return main;
  }
  auto branch = scf::IfOp::create(
      rewriter, loc,
      arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::sgt, rest,
                            arith::ConstantIndexOp::create(rewriter, loc, 0)));
  rewriter.inlineBlockBefore(loop.getBody(), branch.thenYield(), first);
  rewriter.eraseOp(loop);
  return main;
}
