#include "Transforms/Gpu/Reductions/PartialSums.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::tir;

/// How many parts a thread keeps in order to combine less often, and how many
/// when it has no choice.
constexpr uint64_t kMostPartsByChoice = 64, kMostParts = 16384;

/// Whether `value` comes out the same when it is computed again after `root`.
static bool isRepeatable(Value value, Operation *root) {
  AccessedBuffers all(root);
  SetVector<Value> pending;
  pending.insert(value);
  for (size_t at = 0; at < pending.size(); ++at) {
    Operation *op = pending[at].getDefiningOp();
    if (!op || !root->isAncestor(op))
      continue;
    AccessedBuffers own(op);
    if (own.isOpaque || !own.writes.empty() || isa<AllocOp>(op) ||
        llvm::any_of(own.reads, [&](Value read) { return all.mayWrite(read); }))
      return false;
    pending.insert_range(getInputs(op));
  }
  return true;
}

/// The operands of `op` that a copy of the nest needs.
static SmallVector<Value> getConditionsAndBounds(Operation *op) {
  if (auto block = dyn_cast<BlockOp>(op))
    return llvm::to_vector_of<Value>(
        block.getPredicateMutable().getAsOperandRange());
  return op->getOperands();
}

ThreadReduction::ThreadReduction(BlockOp block) : block(block) {
  block.walk([&](memref::StoreOp store) {
    std::optional<ThreadUpdate> update = findThreadUpdate(store);
    if (!update || update->block != block)
      return;
    updates.push_back(*update);
    for (NestLoop loop : update->across) {
      if (!llvm::is_contained(across, loop))
        across.push_back(loop);
      if (!outermost || loop->isAncestor(outermost))
        outermost = loop;
    }
  });
  block.walk([&](InitOp init) {
    AccessedBuffers footprint(init);
    if (llvm::any_of(updates, [&](const ThreadUpdate &update) {
          return init->getParentOp()->isAncestor(update.store) &&
                 footprint.mayWrite(update.getBuffer());
        }))
      inits.push_back(init);
  });
}

bool ThreadReduction::isOwn(Operation *op) const {
  return llvm::is_contained(inits, op) ||
         llvm::any_of(updates, [&](const ThreadUpdate &update) {
           return op == update.load || op == update.store;
         });
}

SmallVector<NestLoop> ThreadReduction::getAxes(const ThreadUpdate &update,
                                               Operation *root) const {
  SmallVector<NestLoop> axes;
  for (Operation *op : getPath(root, update.store))
    if (NestLoop(op).isSequential() && update.movesWith(NestLoop(op)))
      axes.emplace_back(op);
  return axes;
}

/// How many parts the `axes` need. Saturates if that is not a constant.
static uint64_t countParts(ArrayRef<NestLoop> axes) {
  uint64_t count = 1;
  for (NestLoop axis : axes)
    count = llvm::SaturatingMultiply<uint64_t>(
        count, getConstantIntValue(axis.getMin())
                   ? std::max<int64_t>(axis.getCount().value_or(INT64_MAX), 1)
                   : INT64_MAX);
  return count;
}

bool ThreadReduction::runsFirst(InitOp init, NestLoop loop) const {
  // Where the init runs, each of these is 0. The last undoes a fusion.
  IndexAnalysis analysis;
  BlockOp owner = init.getParentOp();
  SmallVector<IndexExpr> zeros;
  IndexExpr fused;
  for (auto [at, binding] : llvm::enumerate(owner.getBindings())) {
    if (owner.getIterKind(at) != IterKind::Reduce)
      continue;
    zeros.push_back(analysis.read(binding) -
                    analysis.read(owner.getMins()[at]));
    fused = fused * getConstantIntValue(owner.getExtents()[at]).value_or(0) +
            zeros.back();
  }
  zeros.push_back(analysis.recombine(fused));

  IndexExpr progress =
      analysis.read(loop.getVariable()) - analysis.read(loop.getMin());
  return llvm::any_of(zeros, [&](const IndexExpr &zero) {
    int64_t stride = zero.getStride(loop.getVariable()).value_or(0);
    return stride > 0 && analysis.isNonNegative(zero - progress * stride);
  });
}

bool ThreadReduction::runsFirst(const ThreadUpdate &update,
                                ArrayRef<NestLoop> reduced,
                                Operation *root) const {
  IndexAnalysis analysis;
  auto isVariable = [&](Value value) {
    return llvm::any_of(
        reduced, [&](NestLoop loop) { return loop.getVariable() == value; });
  };
  auto isFixed = [&](Value value) {
    return !isComputedFrom(value, isVariable);
  };
  auto neverGrows = [&](const IndexExpr &expr) {
    return !expr.overflowed &&
           llvm::all_of(expr.terms, [&](IndexExpr::Term term) {
             return IndexExpr(term.atom).allValues(isFixed) ||
                    (term.factor < 0 && isVariable(term.atom->value));
           });
  };
  auto holdsFirst = [&](Value condition) {
    return llvm::all_of(getConjuncts(condition), [&](Value conjunct) {
      auto cmp = conjunct.getDefiningOp<arith::CmpIOp>();
      std::optional<IndexExpr> margin =
          cmp ? analysis.readInequality(cmp) : std::nullopt;
      return isFixed(conjunct) || (margin && neverGrows(*margin));
    });
  };

  for (Operation *op : getPath(root, update.store)) {
    SmallVector<Value> operands = getConditionsAndBounds(op);
    if (!llvm::all_of(operands,
                      [&](Value value) { return isRepeatable(value, root); }))
      return false;
    auto branch = dyn_cast<scf::IfOp>(op);
    if (NestLoop loop{op}; loop && llvm::is_contained(reduced, loop)) {
      if (!neverGrows(analysis.read(loop.getExtent())) ||
          !neverGrows(-analysis.read(loop.getMin())))
        return false;
    } else if (loop || (branch && !branch.getThenRegion().isAncestor(
                                      update.store->getParentRegion()))) {
      if (!llvm::all_of(operands, isFixed))
        return false;
    } else if (!llvm::all_of(operands, holdsFirst)) {
      return false;
    }
  }
  return true;
}

std::pair<const char *, Operation *>
ThreadReduction::findInitObstacle(InitOp init, Operation *root) const {
  SetVector<Value> needed = getInputs(init);
  for (auto [at, binding] : llvm::enumerate(init.getParentOp().getBindings()))
    if (init.getParentOp().getIterKind(at) == IterKind::Reduce)
      needed.insert_range(
          ValueRange{binding, init.getParentOp().getMins()[at]});

  for (Operation *op : getPath(root, init)) {
    needed.insert_range(getConditionsAndBounds(op));
    // Within the threads' loops, the init is known to precede the updates.
    NestLoop loop(op);
    if (!loop.isSequential() || outermost->isAncestor(loop) ||
        runsFirst(init, loop))
      continue;
    for (ThreadUpdate update : updates)
      if (!separatesIterations(loop, update.store.getIndices(), root))
        return {"the init may run again after an update", loop};
  }

  AccessedBuffers own(init),
      others(root, [&](Operation *op) { return isOwn(op); });
  auto isUpdated = [&](Value buffer) {
    return llvm::any_of(updates, [&](const ThreadUpdate &update) {
      return getRootBuffer(update.getBuffer()) == buffer;
    });
  };
  if (own.isOpaque ||
      llvm::any_of(needed,
                   [&](Value value) { return !isRepeatable(value, root); }) ||
      llvm::any_of(own.reads,
                   [&](Value buffer) { return others.mayWrite(buffer); }) ||
      llvm::any_of(own.writes, [&](Value buffer) {
        return !isUpdated(buffer) && others.mayTouch(buffer);
      }))
    return {"the init shares memory with other statements", init};
  return {};
}

std::pair<const char *, Operation *>
ThreadReduction::findObstacle(Operation *root) const {
  // A load among the threads' iterations that saw a running value would have
  // kept the loops from being bound. One in their next run would not, and
  // nothing vouches for the loads of launched threads.
  bool isLaunched = !isa<ForOp>(static_cast<Operation *>(outermost)) ||
                    outermost->hasAttr(kLaunchAttr);
  bool isOneRun = llvm::none_of(getPath(root, block), [&](Operation *op) {
    return NestLoop(op).isSequential() &&
           (isLaunched || op->isAncestor(outermost));
  });
  AccessedBuffers others(root, [&](Operation *op) {
    return isOwn(op) ||
           (isOneRun && isa<memref::LoadOp>(op) && outermost->isAncestor(op));
  });
  for (ThreadUpdate update : updates) {
    if (others.mayTouch(update.getBuffer()))
      return {"another statement uses the running value", update.store};
    if (!isRepeatable(update.getBuffer(), root) ||
        !llvm::all_of(update.store.getIndices(),
                      [&](Value index) { return isRepeatable(index, root); }))
      return {"the subscripts change during the reduction", update.store};
    if (countParts(getAxes(update, root)) > kMostParts)
      return {"it updates too many elements, or an unknown number",
              update.store};
    for (Operation *op : getPath(root, update.store)) {
      NestLoop loop(op);
      if (!isa<ForOp, LaunchThreadOp, BlockOp, scf::IfOp>(op))
        return {"it lies in control flow that cannot be copied", op};
      auto isNestedIn = [&](NestLoop inner) {
        return inner != loop && inner.getTag() == loop.getTag();
      };
      if (llvm::any_of(update.across, isNestedIn))
        return {"it lies in two loops with one tag", op};
    }
  }
  for (InitOp init : inits)
    if (auto obstacle = findInitObstacle(init, root); obstacle.first)
      return obstacle;
  return {};
}

Operation *ThreadReduction::chooseRoot() const {
  Operation *root = block, *kernel = getKernel(block);
  for (Operation *op = root->getParentOp();
       op != kernel && !findObstacle(op).first; op = op->getParentOp()) {
    NestLoop loop(op);
    auto gains = [&](const ThreadUpdate &update) {
      return !update.movesWith(loop) &&
             countParts(getAxes(update, op)) <= kMostPartsByChoice;
    };
    if (loop && loop.getTag().empty() &&
        (splitsThreads(loop) || llvm::all_of(updates, gains)))
      root = op;
  }
  return root;
}
