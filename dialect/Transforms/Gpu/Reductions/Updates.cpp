#include "Transforms/Gpu/Reductions/Updates.h"
#include "Analysis/Buffers.h"

using namespace mlir;
using namespace mlir::tir;

static bool dependsOn(Value value, NestLoop loop) {
  return isComputedFrom(
      value, [&](Value source) { return source == loop.getVariable(); });
}

/// Like `dependsOn`, but a variable that cancels in a sum does not count.
static bool moves(IndexAnalysis &analysis, Value value, NestLoop loop,
                  DenseSet<Value> &seen) {
  auto isFixed = [&](Value leaf) {
    Operation *op = leaf.getDefiningOp();
    if (!op || op->getNumRegions() > 0 || isa<BaseMemRefType>(leaf.getType()))
      return !dependsOn(leaf, loop);
    return !seen.insert(leaf).second ||
           llvm::none_of(op->getOperands(), [&](Value operand) {
             return moves(analysis, operand, loop, seen);
           });
  };
  return !(value.getType().isIndex() ? analysis.read(value).allValues(isFixed)
                                     : isFixed(value));
}

bool ThreadUpdate::movesWith(NestLoop loop) const {
  IndexAnalysis analysis;
  DenseSet<Value> seen;
  return llvm::any_of(memref::StoreOp(store).getIndices(), [&](Value index) {
    return moves(analysis, index, loop, seen);
  });
}

bool tir::reducesOver(BlockOp block, NestLoop loop) {
  for (auto [at, binding] : llvm::enumerate(block.getBindings()))
    if (block.getIterKind(at) == IterKind::Reduce && dependsOn(binding, loop))
      return true;
  return false;
}

/// Whether each iteration of `loop` starts `buffer` anew, as its own scratch.
static bool isRestartedIn(NestLoop loop, Value buffer) {
  return isLocal(buffer) &&
         llvm::any_of(buffer.getUsers(), [&](Operation *user) {
           auto store = dyn_cast<memref::StoreOp>(user);
           if (!store || !loop->isAncestor(store))
             return false;
           if (auto init = store->getParentOfType<InitOp>())
             return !reducesOver(init.getParentOp(), loop);
           return !matchUpdate(store);
         });
}

std::optional<ThreadUpdate> tir::findThreadUpdate(memref::StoreOp store) {
  Operation *alloc = store.getMemRef().getDefiningOp();
  Operation *kernel = getKernel(store);
  if (!kernel || store->getParentOfType<InitOp>() ||
      (alloc && alloc->hasAttr(kPartialAttr)))
    return std::nullopt;
  std::optional<Update> own = matchUpdate(store);
  if (!own)
    return std::nullopt;
  ThreadUpdate update{*own, {}, nullptr};

  SmallVector<Operation *> path = getPath(kernel, store);
  for (auto [depth, op] : llvm::enumerate(path)) {
    NestLoop loop(op);
    if (!loop.getThreadAxis() || loop.getCount().value_or(2) < 2 ||
        !isDefinedOutside(getRootBuffer(store.getMemRef()), loop) ||
        update.movesWith(loop) || isRestartedIn(loop, store.getMemRef()))
      continue;
    for (Operation *inner : ArrayRef(path).drop_front(depth)) {
      auto block = dyn_cast<BlockOp>(inner);
      if (!block || !reducesOver(block, loop))
        continue;
      update.across.push_back(loop);
      if (!update.block || block->isAncestor(update.block))
        update.block = block;
      break;
    }
  }
  if (!update.block || !update.block->isAncestor(update.load))
    return std::nullopt;
  return update;
}
