// Moves barriers out of control flow that differs between threads.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CONVERGEBARRIERSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// A barrier of the lowering's that `op` lets only some threads reach, or null.
Operation *findDivergentBarrier(Operation *op) {
  Operation *found = nullptr;
  if (op->getNumRegions() > 0 && getKernel(op))
    op->walk([&](gpu::BarrierOp barrier) {
      if (!found && !barrier->hasAttr(kExplicitAttr))
        found = barrier;
    });
  return found && mayDiverge(op, getThreadVariance(op)) ? found : nullptr;
}

/// Moves `run` into an `scf.if`. Other threads get zeros for its results.
void guardRun(PatternRewriter &rewriter, ArrayRef<Operation *> run,
              Value condition) {
  if (run.empty())
    return;
  SmallPtrSet<Operation *, 16> members(llvm::from_range, run);
  Block *block = run.front()->getBlock();
  auto isLater = [&](Operation *user) {
    return !members.contains(block->findAncestorOpInBlock(*user));
  };
  SmallVector<Value> kept;
  for (Operation *op : run)
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(), isLater))
        kept.push_back(result);

  Location loc = run.front()->getLoc();
  rewriter.setInsertionPointAfter(run.back());
  auto branch = scf::IfOp::create(rewriter, loc, TypeRange(ValueRange(kept)),
                                  condition, /*addThenBlock=*/true,
                                  /*addElseBlock=*/!kept.empty());
  for (auto [value, result] : llvm::zip(kept, branch.getResults()))
    rewriter.replaceUsesWithIf(
        value, result, [&](OpOperand &use) { return isLater(use.getOwner()); });
  for (Operation *op : run)
    rewriter.moveOpBefore(op, branch.thenBlock(), branch.thenBlock()->end());
  rewriter.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(rewriter, loc, kept);
  if (kept.empty())
    return;
  rewriter.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(
      rewriter, loc, llvm::map_to_vector(kept, [&](Value value) -> Value {
        return arith::ConstantOp::create(rewriter, loc,
                                         rewriter.getZeroAttr(value.getType()));
      }));
}

/// Lets all threads run `ops`, with effects only where `condition` holds.
void predicate(PatternRewriter &rewriter, ArrayRef<Operation *> ops,
               Value condition) {
  SmallVector<Operation *> run;
  for (Operation *op : ops) {
    bool givesBuffer =
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
    bool needsRun = llvm::any_of(op->getOperands(), [&](Value operand) {
      return llvm::is_contained(run, operand.getDefiningOp());
    });
    if (op->getNumRegions() == 0 && !needsRun && (givesBuffer || isPure(op)) &&
        !isConvergent(op) && !op->hasTrait<OpTrait::IsTerminator>()) {
      if (!run.empty())
        rewriter.moveOpBefore(op, run.front());
      continue;
    }
    if (!isConvergent(op) && !givesBuffer &&
        !op->hasTrait<OpTrait::IsTerminator>()) {
      run.push_back(op);
      continue;
    }
    guardRun(rewriter, run, condition);
    run.clear();
    for (Region &region : op->getRegions())
      for (Block &block : region)
        predicate(rewriter, llvm::to_vector(llvm::make_pointer_range(block)),
                  condition);
  }
  guardRun(rewriter, run, condition);
}

struct PushConditionInward : OpRewritePattern<scf::IfOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::IfOp branch,
                                PatternRewriter &rewriter) const override {
    if (!findDivergentBarrier(branch))
      return rewriter.notifyMatchFailure(branch, "all threads reach it alike");
    Location loc = branch.getLoc();
    Value condition = branch.getCondition();
    auto open = [&](Block *arm, Value holds) {
      predicate(rewriter, llvm::to_vector(llvm::make_pointer_range(*arm)),
                holds);
      SmallVector<Value> yielded(arm->getTerminator()->getOperands());
      rewriter.eraseOp(arm->getTerminator());
      rewriter.inlineBlockBefore(arm, branch);
      rewriter.setInsertionPoint(branch);
      return yielded;
    };
    SmallVector<Value> results = open(branch.thenBlock(), condition);
    if (branch.elseBlock()) {
      Value fails = arith::XOrIOp::create(
          rewriter, loc, condition,
          createInteger(rewriter, loc, condition.getType(), 1));
      SmallVector<Value> others = open(branch.elseBlock(), fails);
      for (auto [result, other] : llvm::zip(results, others))
        result =
            arith::SelectOp::create(rewriter, loc, condition, result, other);
    }
    rewriter.replaceOp(branch, results);
    return success();
  }
};

struct LengthenLoop : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (loop.getThread() || !loop.isNormalized() || !findDivergentBarrier(loop))
      return rewriter.notifyMatchFailure(loop, "all threads run it alike");
    VarianceAnalysis perThread = getThreadVariance(loop);
    IndexAnalysis analysis;
    Value extent = loop.getExtent();
    SmallVector<IndexExpr> bounds =
        analysis.upperBounds(analysis.read(extent), [&](Value value) {
          return !perThread.contains(value);
        });
    if (bounds.empty())
      return rewriter.notifyMatchFailure(loop, "its extent has no bound");

    Location loc = loop.getLoc();
    IndexExpr least = bounds.front();
    for (const IndexExpr &bound : llvm::drop_begin(bounds))
      least = analysis.min(least, bound);
    Value longest = analysis.emit(rewriter, loc, least);
    rewriter.modifyOpInPlace(loop,
                             [&] { loop.getExtentMutable().set(longest); });
    auto body = llvm::to_vector(llvm::make_pointer_range(*loop.getBody()));
    rewriter.setInsertionPointToStart(loop.getBody());
    predicate(rewriter, body,
              arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::slt,
                                    loop.getInductionVar(), extent));
    return success();
  }
};

struct ConvergeBarriers : impl::ConvergeBarriersPassBase<ConvergeBarriers> {
  void runOnOperation() override {
    if (failed(
            applyPatterns<PushConditionInward, LengthenLoop>(getOperation())))
      return signalPassFailure();
    WalkResult checked = getOperation()->walk([](Operation *op) -> WalkResult {
      Operation *barrier = findDivergentBarrier(op);
      if (!barrier)
        return WalkResult::advance();
      InFlightDiagnostic error =
          emitError(op->getLoc())
          << "threads hand each other memory inside this loop, but may run it "
             "a different number of times; give it a common bound, or vouch "
             "for its condition with T.tvm_thread_invariant";
      error.attachNote(barrier->getLoc())
          << "they must wait for each other here";
      return error;
    });
    if (checked.wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
