// Gives each statement its own index arithmetic.

#include "Transforms/Common/SinkExpressions.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SINKEXPRESSIONSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

Value rebuild(OpBuilder &builder, Value value, IRMapping &built) {
  Operation *op = value.getDefiningOp();
  if (!op || !floats(op))
    return value;
  if (Value copy = built.lookupOrNull(value))
    return copy;
  SmallVector<Value> operands;
  for (Value operand : op->getOperands())
    operands.push_back(rebuild(builder, operand, built));
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  // Sharing a leaf saves nothing, and the script would have to name it.
  if (op->getNumOperands() > 0)
    built.map(value, copy->getResult(0));
  return copy->getResult(0);
}

/// Moves the ops that only `user` needs, which is faster than to copy them.
void gather(OpBuilder &builder, Operation *user, IRMapping &built,
            DenseSet<Operation *> &moved) {
  for (OpOperand &operand : user->getOpOperands()) {
    Operation *op = operand.get().getDefiningOp();
    if (!op || !op->hasOneUse() || !op->getBlock() ||
        built.contains(operand.get()) || !floats(op)) {
      operand.set(rebuild(builder, operand.get(), built));
      continue;
    }
    gather(builder, op, built, moved);
    op->moveBefore(builder.getInsertionBlock(), builder.getInsertionPoint());
    moved.insert(op);
  }
}

struct SinkExpressions : impl::SinkExpressionsPassBase<SinkExpressions> {
  void runOnOperation() override {
    if (failed(sinkExpressions(getOperation())))
      signalPassFailure();
  }
};

} // namespace

bool floats(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumRegions() != 0 ||
      op->getDiscardableAttr(kNameAttr))
    return false;
  if (isa<arith::ConstantOp>(op))
    return true;
  auto isIndexLike = [](Type type) {
    return type.isIndex() || type.isInteger(1);
  };
  return (llvm::all_of(op->getOperandTypes(), isIndexLike) ||
          isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) &&
         isPure(op);
}

LogicalResult sinkExpressions(ArrayRef<Operation *> roots,
                              ArrayRef<Operation *> discarded) {
  DenseSet<Operation *> doomed(llvm::from_range, discarded);
  SmallVector<Operation *> stale, anchored;
  for (Operation *root : roots)
    root->walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!doomed.contains(op) && !floats(op)) {
        anchored.push_back(op);
        return WalkResult::advance();
      }
      stale.push_back(op);
      return WalkResult::skip();
    });

  DenseSet<Operation *> moved;
  for (Operation *op : anchored) {
    OpBuilder builder(op);
    IRMapping built;
    gather(builder, op, built, moved);
  }
  llvm::erase_if(stale, [&](Operation *op) { return moved.contains(op); });
  for (Operation *op : discarded)
    if (moved.contains(op))
      doomed.erase(op);

  for (Operation *op : stale)
    op->walk([&](Operation *nested) { doomed.insert(nested); });
  auto escapes = [&](auto values) {
    return llvm::any_of(values, [&](Value value) {
      return llvm::any_of(value.getUsers(), [&](Operation *user) {
        return !doomed.contains(user);
      });
    });
  };
  for (Operation *op : doomed) {
    if (escapes(op->getResults()))
      return failure();
    for (Region &region : op->getRegions())
      for (Block &block : region)
        if (escapes(block.getArguments()))
          return failure();
  }
  for (Operation *op : stale)
    op->dropAllReferences();
  for (Operation *op : stale)
    op->erase();
  return success();
}

} // namespace mlir::tir
