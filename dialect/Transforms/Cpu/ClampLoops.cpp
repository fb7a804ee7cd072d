// Cuts each loop down to the iterations that have an effect.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/Tiles.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CLAMPLOOPSPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// Each clamp lengthens the bounds of every index inside the loop.
constexpr size_t kLongestExtent = 32;

/// Expressions that are all at least 0 whenever some code has an effect, or
/// nothing if it never has one.
using Margins = std::optional<SmallVector<IndexExpr>>;

/// What holds whenever either has an effect.
Margins joinMargins(const Margins &first, const Margins &second) {
  if (!first || !second)
    return first ? first : second;
  SmallVector<IndexExpr> common;
  for (const IndexExpr &lhs : *first)
    for (const IndexExpr &rhs : *second)
      if (std::optional<int64_t> gap = (lhs - rhs).getConstant();
          gap && !llvm::is_contained(common, *gap > 0 ? lhs : rhs))
        common.push_back(*gap > 0 ? lhs : rhs);
  return common;
}

/// Each loop needs what the ops in it have found, so this is one recursion.
class Clamper {
public:
  explicit Clamper(MLIRContext *context) : rewriter(context) {}

  void run(ForOp nest) {
    visit(nest);
    if (!hasClamped)
      return;
    nest.walk([&](scf::IfOp branch) { dropDecided(branch); });
    // An unused comparison would look like a guard to the passes that follow.
    nest.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          if (op->getNumRegions() == 0 && isOpTriviallyDead(op))
            rewriter.eraseOp(op);
        });
  }

private:
  Margins visit(Block &block) {
    Margins all;
    for (Operation &op : block)
      all = joinMargins(all, visit(&op));
    return all;
  }

  Margins visit(Operation *op) {
    if (auto loop = dyn_cast<ForOp>(op))
      return visitLoop(loop);
    auto branch = dyn_cast<scf::IfOp>(op);
    if (!branch)
      return hasOwnEffect(op) ? Margins(std::in_place) : std::nullopt;
    Margins taken = visit(*branch.thenBlock());
    for (Value conjunct : getConjuncts(branch.getCondition()))
      if (auto cmp = conjunct.getDefiningOp<arith::CmpIOp>(); cmp && taken)
        if (std::optional<IndexExpr> margin = analysis.readInequality(cmp))
          taken->push_back(*margin);
    return branch.elseBlock() ? joinMargins(taken, visit(*branch.elseBlock()))
                              : taken;
  }

  /// Returns the widest margins, which are those of an iteration at one end.
  Margins visitLoop(ForOp loop) {
    Margins inside = visit(*loop.getBody());
    if (!inside)
      return std::nullopt;
    SmallVector<IndexExpr> outside;
    if (!loop.isNormalized() || loop.getThread())
      return outside;
    Value variable = loop.getInductionVar();
    IndexExpr extent = analysis.read(loop.getExtent()), begin = 0, end = extent;
    // Copies and lanes must stay at fixed addresses to stay in registers.
    bool canStartLate = loop.getKind() == ForKind::Serial ||
                        loop.getKind() == ForKind::Parallel;
    auto update = [](IndexExpr &bound, const IndexExpr &tighter) {
      if (!tighter.overflowed && tighter.getSize() <= kLongestExtent)
        bound = tighter;
    };
    for (const IndexExpr &margin : *inside) {
      std::optional<int64_t> stride = margin.getStride(variable);
      IndexExpr first = margin - analysis.read(variable) * stride.value_or(0);
      if (!stride || first.overflowed || !first.allValues([&](Value value) {
            return isDefinedOutside(value, loop);
          }))
        continue;
      if (*stride <= 0)
        outside.push_back(first);
      else if (extent.getConstant())
        outside.push_back(first + (extent - 1) * *stride);
      if (*stride < 0)
        update(end, analysis.min(end, analysis.div(first, -*stride) + 1));
      else if (*stride > 0 && canStartLate)
        update(begin, analysis.max(begin, -analysis.div(first, *stride)));
    }
    llvm::erase_if(outside, [](const IndexExpr &e) { return e.overflowed; });
    if ((end - begin).overflowed || (begin == 0 && end == extent))
      return outside;
    rewriter.setInsertionPoint(loop);
    Value count = analysis.emit(rewriter, loop.getLoc(), end - begin);
    if (begin == 0)
      loop.getExtentMutable().set(count);
    else
      setLoopRange(rewriter, loop,
                   analysis.emit(rewriter, loop.getLoc(), begin), count);
    hasClamped = true;
    return outside;
  }

  void dropDecided(scf::IfOp branch) {
    IndexAnalysis bounds;
    SmallVector<Value> open = getConjuncts(branch.getCondition());
    size_t count = open.size();
    llvm::erase_if(open, [&](Value conjunct) {
      auto cmp = conjunct.getDefiningOp<arith::CmpIOp>();
      return cmp && bounds.decide(cmp) == true;
    });
    if (open.size() == count)
      return;
    if (open.empty() && branch.getNumResults() == 0) {
      rewriter.eraseOp(branch.thenYield());
      rewriter.inlineBlockBefore(branch.thenBlock(), branch);
      return rewriter.eraseOp(branch);
    }
    rewriter.setInsertionPoint(branch);
    branch.getConditionMutable().set(conjoin(rewriter, branch.getLoc(), open));
  }

  IRRewriter rewriter;
  IndexAnalysis analysis;
  bool hasClamped = false;
};

/// Whether a branch in `nest` compares a loop variable with a run-time value.
bool hasSymbolicGuard(ForOp nest) {
  IndexAnalysis analysis;
  auto isCounter = [](Value value) { return bool(ForOp::getOwnerOf(value)); };
  auto isSymbolic = [&](Value conjunct) {
    auto cmp = conjunct.getDefiningOp<arith::CmpIOp>();
    if (!cmp || isDefinedOutside(cmp, nest))
      return false;
    IndexExpr excess =
        analysis.read(cmp.getLhs()) - analysis.read(cmp.getRhs());
    return !excess.allValues(isCounter);
  };
  return nest
      .walk([&](scf::IfOp branch) {
        return llvm::any_of(getConjuncts(branch.getCondition()), isSymbolic)
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// In a version for small sizes, a loop over tiles may run at most once. As a
/// branch, it leaves its tile the same extents as the stages that know this.
LogicalResult replaceByBranch(ForOp loop, PatternRewriter &rewriter) {
  bool isOverTiles =
      loop.getKind() == ForKind::Serial || loop.getKind() == ForKind::Parallel;
  if (!isOverTiles || !loop.isNormalized() ||
      getConstantIntValue(loop.getExtent()))
    return rewriter.notifyMatchFailure(loop, "not a symbolic count of tiles");
  IndexAnalysis analysis(loop);
  if (analysis.maximum(analysis.read(loop.getExtent())).value_or(2) > 1)
    return rewriter.notifyMatchFailure(loop, "it may repeat");
  Value runs =
      arith::CmpIOp::create(rewriter, loop.getLoc(), arith::CmpIPredicate::sgt,
                            loop.getExtent(), loop.getMin());
  auto branch = scf::IfOp::create(rewriter, loop.getLoc(), runs);
  rewriter.inlineBlockBefore(loop.getBody(), branch.thenYield(), loop.getMin());
  rewriter.eraseOp(loop);
  return success();
}

struct ClampLoops : impl::ClampLoopsPassBase<ClampLoops> {
  using ClampLoopsPassBase::ClampLoopsPassBase;

  void runOnOperation() override {
    walkWith(getOperation(), replaceByBranch);
    SmallVector<ForOp> nests;
    getOperation()->walk<WalkOrder::PreOrder>([&](ForOp loop) {
      if (!onlySymbolic || hasSymbolicGuard(loop))
        nests.push_back(loop);
      return WalkResult::skip();
    });
    for (ForOp nest : nests)
      Clamper(&getContext()).run(nest);
  }
};

} // namespace
} // namespace mlir::tir
