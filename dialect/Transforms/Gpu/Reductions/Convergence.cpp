#include "Transforms/Gpu/Reductions/Convergence.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Reductions/AllReduce.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::tir;

/// Makes `op` run only if `condition` holds. Elsewhere its results are zero.
static LogicalResult guardResults(RewriterBase &rewriter, Operation *op,
                                  Value condition) {
  if (!llvm::all_of(op->getResultTypes(),
                    [&](Type type) { return rewriter.getZeroAttr(type); }))
    return failure();
  Location loc = op->getLoc();
  rewriter.setInsertionPoint(op);
  auto branch =
      scf::IfOp::create(rewriter, loc, op->getResultTypes(), condition, true);
  rewriter.replaceAllOpUsesWith(op, branch);
  rewriter.moveOpBefore(op, branch.thenBlock(), branch.thenBlock()->end());
  rewriter.setInsertionPointAfter(op);
  scf::YieldOp::create(rewriter, loc, op->getResults());
  rewriter.setInsertionPointToStart(branch.elseBlock());
  SmallVector<Value> zeros;
  for (Type type : op->getResultTypes())
    zeros.push_back(
        arith::ConstantOp::create(rewriter, loc, rewriter.getZeroAttr(type)));
  scf::YieldOp::create(rewriter, loc, zeros);
  return success();
}

/// Guards each op of `region` by `condition`, going inside those that hold
/// `statement`.
static LogicalResult guardEach(RewriterBase &rewriter, Region &region,
                               Value condition, Operation *statement) {
  for (Operation &op : llvm::make_early_inc_range(region.getOps())) {
    if (op.hasTrait<OpTrait::IsTerminator>() || isa<AllocOp>(op) ||
        (op.getNumRegions() == 0 && isPure(&op)))
      continue;
    if (isa<InitOp>(op) || op.isProperAncestor(statement)) {
      if (!isa<InitOp, ForOp, LaunchThreadOp, BlockOp, scf::IfOp>(op) ||
          op.getNumResults() > 0)
        return failure();
      for (Region &inner : op.getRegions())
        if (failed(guardEach(rewriter, inner, condition, statement)))
          return failure();
    } else if (op.getNumResults() == 0) {
      guardWith(rewriter, &op, condition);
    } else if (failed(guardResults(rewriter, &op, condition))) {
      return failure();
    }
  }
  return success();
}

static LogicalResult pushInward(RewriterBase &rewriter, scf::IfOp branch,
                                Operation *statement) {
  if (branch.getNumResults() > 0)
    return failure();
  Location loc = branch.getLoc();
  Value condition = branch.getCondition();
  for (Region &side : branch->getRegions()) {
    if (side.empty())
      continue;
    rewriter.setInsertionPoint(branch);
    if (&side == &branch.getElseRegion())
      condition = arith::XOrIOp::create(
          rewriter, loc, condition,
          arith::ConstantIntOp::create(rewriter, loc, 1, 1));
    if (failed(guardEach(rewriter, side, condition, statement)))
      return failure();
    rewriter.eraseOp(side.front().getTerminator());
    rewriter.inlineBlockBefore(&side.front(), branch);
  }
  rewriter.eraseOp(branch);
  return success();
}

static LogicalResult pushInward(RewriterBase &rewriter, BlockOp block,
                                Operation *statement) {
  Value predicate = block.getPredicate();
  rewriter.modifyOpInPlace(block, [&] { block.getPredicateMutable().clear(); });
  return guardEach(rewriter, block.getRegion(), predicate, statement);
}

/// Counts from 0 to a bound on every thread's extent, and tests its own.
static LogicalResult pushInward(RewriterBase &rewriter, ForOp loop,
                                Operation *statement) {
  if (loop.getThread() || differsByThread(loop.getStep()))
    return failure();
  IndexAnalysis analysis;
  SmallVector<IndexExpr> bounds =
      analysis.upperBounds(analysis.read(loop.getExtent()),
                           [](Value value) { return !differsByThread(value); });
  Location loc = loop.getLoc();
  Value first = loop.getMin(), extent = loop.getExtent();
  rewriter.setInsertionPoint(loop);
  Value longest = bounds.empty() || !extent.getType().isIndex()
                      ? emitBlockMaximum(rewriter, loc, extent)
                      : analysis.emit(rewriter, loc, bounds.front());
  rewriter.modifyOpInPlace(loop, [&] {
    loop.getMinMutable().set(createInteger(rewriter, loc, first.getType(), 0));
    loop.getExtentMutable().set(longest);
  });
  rewriter.setInsertionPointToStart(loop.getBody());
  Value offset = loop.getInductionVar();
  auto variable = arith::AddIOp::create(rewriter, loc, offset, first);
  rewriter.replaceAllUsesExcept(offset, variable, variable);
  Value runs = arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::slt,
                                     offset, extent);
  return guardEach(rewriter, loop.getRegion(), runs, statement);
}

Operation *tir::makeConvergent(RewriterBase &rewriter, Operation *statement) {
  Location loc = statement->getLoc();
  for (Operation *op : getPath(getKernel(statement), statement)) {
    if (!splitsThreads(op))
      continue;
    Location culprit = op->getLoc();
    LogicalResult pushed = failure();
    if (auto branch = dyn_cast<scf::IfOp>(op))
      pushed = pushInward(rewriter, branch, statement);
    else if (auto block = dyn_cast<BlockOp>(op))
      pushed = pushInward(rewriter, block, statement);
    else if (auto loop = dyn_cast<ForOp>(op))
      pushed = pushInward(rewriter, loop, statement);
    if (failed(pushed)) {
      emitError(loc, "all threads of a block must reach a reduction across "
                     "threads equally often")
              .attachNote(culprit)
          << "this differs between threads; use a `for` loop with one step";
      return nullptr;
    }
    statement = statement->getParentOp();
  }
  return statement;
}
