// Whether a stage needs what a buffer held before it.

#include "Analysis/Buffers.h"
#include "Transforms/Devices/Stages.h"

using namespace mlir;
using namespace mlir::tir;

/// `value`, or for an iterator what it is bound to.
static Value getBinding(Value value) {
  while (auto argument = dyn_cast<BlockArgument>(value)) {
    auto block = dyn_cast<BlockOp>(argument.getOwner()->getParentOp());
    if (!block)
      break;
    value = block.getBindings()[argument.getArgNumber()];
  }
  return value;
}

/// Whether `init` runs in the first iteration of loops that index nothing.
static bool runsFirst(InitOp init, SmallPtrSetImpl<Operation *> &indexing) {
  BlockOp block = init.getParentOp();
  for (auto [at, binding] : llvm::enumerate(block.getBindings())) {
    if (block.getIterKind(at) != IterKind::Reduce)
      continue;
    ForOp loop = ForOp::getOwnerOf(getBinding(binding));
    if (!loop || indexing.contains(loop) ||
        !isEqualConstantIntOrValue(loop.getMin(), block.getMins()[at]))
      return false;
  }
  return true;
}

/// Whether `store` runs for every element, in a plain nest up to `root`.
static bool coversAll(memref::StoreOp store, Operation *root) {
  SmallPtrSet<Operation *, 8> indexing;
  for (auto [index, size] :
       llvm::zip(store.getIndices(), store.getMemRefType().getShape())) {
    ForOp loop = ForOp::getOwnerOf(getBinding(index));
    if (!loop || !loop.isNormalized() || !indexing.insert(loop).second ||
        getConstantIntValue(loop.getExtent()) != size)
      return false;
  }
  for (Operation *op = store; op != root;) {
    op = op->getParentOp();
    auto loop = dyn_cast<ForOp>(op);
    auto block = dyn_cast<BlockOp>(op);
    auto init = dyn_cast<InitOp>(op);
    if (loop    ? getConstantIntValue(loop.getExtent()).value_or(0) < 1
        : block ? bool(block.getPredicate())
                : !init || !runsFirst(init, indexing))
      return false;
  }
  return true;
}

bool tir::overwrites(const Stage &stage, Value buffer) {
  SmallVector<Operation *> users;
  for (Operation *op : stage.ops)
    op->walk([&](Operation *nested) {
      if (!isa<memref::DimOp>(nested) &&
          llvm::any_of(nested->getOperands(), [&](Value operand) {
            return getRootBuffer(operand) == buffer || mayBeAnyBuffer(operand);
          }))
        users.push_back(nested);
    });
  if (llvm::any_of(users,
                   [](Operation *op) { return op->hasAttr(kOverwritesAttr); }))
    return true;
  auto first = users.empty() ? nullptr : dyn_cast<memref::StoreOp>(users[0]);
  if (!first || first.getMemRef() != buffer ||
      !coversAll(first, buffer.getParentBlock()->findAncestorOpInBlock(*first)))
    return false;
  // Every other use is of the element that the store has just reached.
  Operation *start =
      isa<InitOp>(first->getParentOp()) ? first->getParentOp() : first;
  return llvm::all_of(users, [&](Operation *user) {
    std::optional<MutableOperandRange> indices = getAccessIndices(user);
    return indices && llvm::is_contained(user->getOperands(), buffer) &&
           start->getBlock()->findAncestorOpInBlock(*user) &&
           llvm::equal(indices->getAsOperandRange(), first.getIndices());
  });
}
