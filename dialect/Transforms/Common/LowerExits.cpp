// Turns break, continue and return into conditions.

#include "Analysis/IndexAnalysis.h"
#include "Analysis/Variance.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWEREXITSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

Value emitTruth(OpBuilder &builder, Location loc, bool truth) {
  return arith::ConstantIntOp::create(builder, loc, truth, 1);
}

/// The exit with which every run of `block` ends, or null.
Operation *findFinalExit(Block *block) {
  if (!block)
    return nullptr;
  auto found = llvm::find_if(*block, [](Operation &op) { return isExit(&op); });
  return found == block->end() ? nullptr : &*found;
}

/// Whether `condition`, once it holds, holds in each later iteration of `loop`.
bool isMonotone(Value condition, ForOp loop) {
  Value variable = loop.getInductionVar();
  VarianceAnalysis varying(loop, variable, [](Value) { return false; });
  if (!varying.contains(condition))
    return true;
  Operation *op = condition.getDefiningOp();
  if (isa_and_nonnull<arith::AndIOp, arith::OrIOp>(op))
    return llvm::all_of(op->getOperands(),
                        [&](Value part) { return isMonotone(part, loop); });
  auto comparison = dyn_cast_or_null<arith::CmpIOp>(op);
  IndexAnalysis analysis;
  std::optional<IndexExpr> excess =
      comparison ? analysis.readInequality(comparison) : std::nullopt;
  return excess && excess->getStride(variable).value_or(-1) > 0 &&
         excess->allValues([&](Value value) {
           return value == variable || !varying.contains(value);
         });
}

/// `if i >= n: break` at the start of a loop could as well `continue`, which
/// leaves the iterations independent.
LogicalResult weakenBreak(BreakOp exit, PatternRewriter &rewriter) {
  auto branch = dyn_cast<scf::IfOp>(exit->getParentOp());
  auto loop = dyn_cast<ForOp>(exit->getParentOp()->getParentOp());
  auto isFirst = [](Operation *op) {
    return llvm::all_of(
        llvm::make_range(op->getBlock()->begin(), op->getIterator()),
        [](Operation &earlier) { return isMemoryEffectFree(&earlier); });
  };
  if (!branch || !loop || exit->getBlock() != branch.thenBlock() ||
      !isFirst(exit) || !isFirst(branch) ||
      !isMonotone(branch.getCondition(), loop))
    return rewriter.notifyMatchFailure(exit, "a later iteration may go on");
  rewriter.replaceOpWithNewOp<ContinueOp>(exit);
  return success();
}

class ExitLowering {
public:
  explicit ExitLowering(MLIRContext *context) : rewriter(context) {}

  void run(func::FuncOp function) {
    SmallVector<Operation *> exits;
    function.walk([&](Operation *op) {
      if (isExit(op))
        exits.push_back(op);
    });
    if (exits.empty())
      return;
    for (Operation *exit : exits)
      goals[exit] = {getExitTarget(exit), isa<BreakOp>(exit)};
    for (Block &block : function.getBody())
      lowerBlock(block);
    for (Operation *exit : exits) {
      rewriter.setInsertionPoint(exit);
      if (Value flag = flags.lookup(goals[exit]))
        memref::StoreOp::create(rewriter, exit->getLoc(),
                                emitTruth(rewriter, exit->getLoc(), false),
                                flag);
      Operation *parent = exit->getParentOp();
      rewriter.eraseOp(exit);
      emptied.insert(parent);
    }
    function.walk([&](scf::IfOp branch) {
      if (emptied.contains(branch) && isOpTriviallyDead(branch))
        rewriter.eraseOp(branch);
    });
  }

private:
  /// What an exit leaves, and whether it leaves all its iterations.
  using Goal = std::pair<Operation *, unsigned>;

  /// The exits in `op`, or `op` itself, that lead out of it.
  SmallVector<Operation *> findEscapes(Operation *op) {
    SmallVector<Operation *> found;
    op->walk([&](Operation *nested) {
      if (isExit(nested) && !op->isAncestor(goals[nested].first))
        found.push_back(nested);
    });
    return found;
  }

  /// A variable that is true until an exit to `goal` is taken.
  Value getFlag(Goal goal) {
    if (Value flag = flags.lookup(goal))
      return flag;
    OpBuilder::InsertionGuard guard(rewriter);
    auto [target, isBreak] = goal;
    if (isBreak)
      rewriter.setInsertionPoint(target);
    else
      rewriter.setInsertionPointToStart(&target->getRegions().back().front());
    Location loc = target->getLoc();
    Value flag = AllocOp::create(
        rewriter, loc,
        MemRefType::get({}, rewriter.getI1Type(), AffineMap(),
                        rewriter.getAttr<ScopeAttr>("local")),
        ValueRange(),
        rewriter.getStringAttr(isBreak                     ? "no_break"
                               : isa<func::FuncOp>(target) ? "no_return"
                                                           : "no_continue"),
        nullptr, nullptr);
    memref::StoreOp::create(rewriter, loc, emitTruth(rewriter, loc, true),
                            flag);
    return flags[goal] = flag;
  }

  Value loadFlags(Location loc, ArrayRef<Operation *> exits) {
    SetVector<Value> read;
    for (Operation *exit : exits)
      read.insert(getFlag(goals[exit]));
    SmallVector<Value> values;
    for (Value flag : read)
      values.push_back(memref::LoadOp::create(rewriter, loc, flag));
    return conjoin(rewriter, loc, values);
  }

  /// That none of `exits` was taken. A plain condition is one that an analysis
  /// can read, so a flag is the last resort.
  Value emitFallThrough(Operation *op, ArrayRef<Operation *> exits) {
    Location loc = op->getLoc();
    if (isExit(op))
      return emitTruth(rewriter, loc, false);
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && exits.size() == 1) {
      if (findFinalExit(branch.elseBlock()))
        return branch.getCondition();
      if (findFinalExit(branch.thenBlock()))
        return emitNegation(loc, branch.getCondition());
    }
    return loadFlags(loc, exits);
  }

  Value emitNegation(Location loc, Value condition) {
    if (auto test = condition.getDefiningOp<arith::CmpIOp>())
      return arith::CmpIOp::create(rewriter, loc,
                                   arith::invertPredicate(test.getPredicate()),
                                   test.getLhs(), test.getRhs());
    return arith::XOrIOp::create(rewriter, loc, condition,
                                 emitTruth(rewriter, loc, true));
  }

  /// Moves the ops from the insertion point on into an `scf.if`, and gives its
  /// block. Where they are skipped, the terminator gets zeros from them.
  Block *guardRest(Location loc, Value condition) {
    Block *block = rewriter.getInsertionBlock();
    Operation *end =
        block->mightHaveTerminator() ? block->getTerminator() : nullptr;
    Block::iterator first = rewriter.getInsertionPoint();
    SmallVector<OpOperand *> uses;
    for (OpOperand &use :
         end ? end->getOpOperands() : MutableArrayRef<OpOperand>())
      if (Operation *source = use.get().getDefiningOp();
          source && source->getBlock() == block &&
          !source->isBeforeInBlock(&*first))
        uses.push_back(&use);
    SmallVector<Value> kept =
        llvm::map_to_vector(uses, [](OpOperand *use) { return use->get(); });
    auto branch = scf::IfOp::create(rewriter, loc, TypeRange(ValueRange(kept)),
                                    condition, true, !kept.empty());
    Block *guarded = branch.thenBlock();
    guarded->getOperations().splice(guarded->end(), block->getOperations(),
                                    first,
                                    end ? end->getIterator() : block->end());
    for (auto [use, result] : llvm::zip(uses, branch.getResults()))
      use->set(result);
    rewriter.setInsertionPointToEnd(guarded);
    scf::YieldOp::create(rewriter, loc, kept);
    if (!kept.empty()) {
      rewriter.setInsertionPointToEnd(branch.elseBlock());
      for (Value &value : kept)
        value = arith::ConstantOp::create(
            rewriter, loc, rewriter.getZeroAttr(value.getType()));
      scf::YieldOp::create(rewriter, loc, kept);
    }
    return guarded;
  }

  /// Keeps the iterations after a `break` or a `return` from running.
  void stopLoop(Operation *loop) {
    SmallVector<Operation *> exits = findEscapes(loop);
    loop->walk([&](BreakOp exit) {
      if (goals[exit].first == loop)
        exits.push_back(exit);
    });
    if (exits.empty())
      return;
    rewriter.setInsertionPointToStart(&loop->getRegion(0).front());
    Value isRunning = loadFlags(loop->getLoc(), exits);
    auto repeat = dyn_cast<scf::WhileOp>(loop);
    if (!repeat) {
      guardRest(loop->getLoc(), isRunning);
      return;
    }
    // The guard yields false for a condition that it does not compute.
    OpOperand &condition = repeat.getConditionOp().getConditionMutable();
    if (condition.get().getParentBlock() == repeat.getBeforeBody()) {
      guardRest(loop->getLoc(), isRunning);
      return;
    }
    condition.set(
        conjoin(rewriter, loop->getLoc(), {isRunning, condition.get()}));
  }

  void lowerBlock(Block &block) {
    for (Operation *op = block.empty() ? nullptr : &block.front(); op;) {
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          lowerBlock(inner);
      if (isa<ForOp, scf::WhileOp>(op))
        stopLoop(op);
      Operation *next = op->getNextNode();
      SmallVector<Operation *> exits = findEscapes(op);
      if (!exits.empty() && next && !next->hasTrait<OpTrait::IsTerminator>()) {
        rewriter.setInsertionPoint(next);
        guardRest(op->getLoc(), emitFallThrough(op, exits));
      }
      op = next;
    }
  }

  IRRewriter rewriter;
  DenseMap<Operation *, Goal> goals;
  DenseMap<Goal, Value> flags;
  DenseSet<Operation *> emptied;
};

struct LowerExits : impl::LowerExitsPassBase<LowerExits> {
  void runOnOperation() override {
    if (!holdsOp(getOperation(), isExit))
      return;
    walkWith(getOperation(), weakenBreak);
    getOperation()->walk([&](func::FuncOp function) {
      ExitLowering(&getContext()).run(function);
    });
  }
};

} // namespace
} // namespace mlir::tir
