// Drops the guards that only keep unused elements of local scratch unwritten.

#include "Analysis/Buffers.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_DROPGUARDSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// Whether `access` stays inside on-chip scratch, whatever guards it.
bool isAlwaysInside(Operation *access) {
  Value buffer = getEffects(access).front().buffer;
  if (getMemory(buffer) == Memory::Global || !isOnlyAccessed(buffer))
    return false;
  IndexAnalysis analysis;
  return llvm::all_of(
      llvm::zip(getAccessIndices(access)->getAsOperandRange(),
                buffer.getDefiningOp<AllocOp>().getMixedSizes()),
      [&](auto axis) {
        IndexExpr index = analysis.read(std::get<0>(axis));
        return analysis.isNonNegative(index) &&
               analysis.isNonNegative(analysis.read(std::get<1>(axis)) - index -
                                      1);
      });
}

/// Whether running `body` on garbage can do no more than write local scratch.
bool isHarmless(Block &body) {
  return llvm::all_of(body.without_terminator(), [](Operation &op) {
    auto store = dyn_cast<memref::StoreOp>(op);
    if (isAtomic(&op) || isa<TileOp>(op) ||
        (store && getMemory(store.getMemRef()) != Memory::Local))
      return false;
    if (getAccessIndices(&op))
      return isAlwaysInside(&op);
    return op.getNumRegions() == 0 && isPure(&op);
  });
}

/// Whether no load reads what `store` writes while `cmp` fails. That is so if
/// `cmp` limits an index, and the same limit holds at every load.
bool isUnreadBeyond(memref::StoreOp store, arith::CmpIOp cmp) {
  auto alloc = store.getMemRef().getDefiningOp<AllocOp>();
  IndexAnalysis analysis;
  std::optional<IndexExpr> margin = analysis.readInequality(cmp);
  // The limit must be fixed for as long as the buffer lives.
  auto isFixed = [&](Value value) {
    return value.getParentRegion()->isAncestor(alloc->getParentRegion());
  };
  for (auto [axis, index] : llvm::enumerate(store.getIndices())) {
    if (!margin)
      break;
    IndexExpr limit = *margin + analysis.read(index);
    auto respects = [&, axis = axis](Operation *user) {
      auto load = dyn_cast<memref::LoadOp>(user);
      if (!load)
        return true;
      IndexExpr room = limit - analysis.read(load.getIndices()[axis]);
      analysis.setContext(load);
      bool holds = analysis.isNonNegative(room);
      analysis.setContext(nullptr);
      return holds;
    };
    if (limit.allValues(isFixed) && llvm::all_of(alloc->getUsers(), respects))
      return true;
  }
  return false;
}

/// The parts of the condition of `branch` that it cannot do without.
SmallVector<Value> getNeededTests(scf::IfOp branch) {
  SmallVector<Value> tests = getConjuncts(branch.getCondition());
  if (branch.elseBlock() || !isHarmless(*branch.thenBlock()))
    return tests;
  llvm::erase_if(tests, [&](Value test) {
    auto cmp = test.getDefiningOp<arith::CmpIOp>();
    return cmp && llvm::all_of(branch.thenBlock()->getOps<memref::StoreOp>(),
                               [&](memref::StoreOp store) {
                                 return isUnreadBeyond(store, cmp);
                               });
  });
  return tests;
}

struct DropGuards : impl::DropGuardsPassBase<DropGuards> {
  void runOnOperation() override {
    // Each proof is about the loads under their present guards, so nothing
    // changes until all are done.
    SmallVector<std::pair<scf::IfOp, SmallVector<Value>>> plans;
    getOperation()->walk([&](scf::IfOp branch) {
      SmallVector<Value> tests = getNeededTests(branch);
      if (tests.size() < getConjuncts(branch.getCondition()).size())
        plans.emplace_back(branch, tests);
    });
    for (auto &[branch, tests] : plans) {
      OpBuilder builder(branch);
      branch.getConditionMutable().set(
          conjoin(builder, branch.getLoc(), tests));
    }
  }
};

} // namespace
} // namespace mlir::tir
