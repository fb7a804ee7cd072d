// Keeps the variables that steer kernel launches on the host.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Analysis/Variance.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_KEEPHOSTVARIABLESPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// The outermost op around `op` that has no need of the host, or its kernel.
Operation *getStatement(Operation *op) {
  if (Operation *kernel = getKernel(op))
    return kernel;
  while (!isa<func::FuncOp>(op->getParentOp()) && !needsHost(op->getParentOp()))
    op = op->getParentOp();
  return op;
}

/// Finds the variables whose values follow from sizes and scalars alone.
class HostVariables {
public:
  explicit HostVariables(func::FuncOp function) {
    function.walk([&](AllocOp alloc) {
      if (isLocal(alloc) && alloc.getType().getRank() == 0 &&
          !getKernel(alloc) &&
          llvm::all_of(alloc->getUsers(),
                       llvm::IsaPred<memref::LoadOp, memref::StoreOp>))
        variables.insert(alloc);
    });
    auto needsDevice = [&](Operation *user) {
      DenseSet<Operation *> seen;
      return isa<memref::StoreOp>(user) && !isOnHost(getStatement(user), seen);
    };
    for (bool isChanged = true; isChanged;) {
      isChanged = false;
      for (Value variable : llvm::to_vector(variables))
        if (llvm::any_of(variable.getUsers(), needsDevice))
          isChanged = variables.remove(variable);
    }
  }

  SetVector<Value> variables;

private:
  bool isOnHost(Operation *statement, DenseSet<Operation *> &seen) {
    if (!seen.insert(statement).second)
      return true;
    return !needsHost(statement) && !holdsOp(statement, [&](Operation *op) {
      auto isForeign = [&](Value operand) {
        Operation *source = operand.getDefiningOp();
        if (isa<BaseMemRefType>(operand.getType()))
          return !variables.contains(operand) && !isPure(op);
        return source && !isOnHost(getStatement(source), seen);
      };
      return isExternal(op) || llvm::any_of(op->getOperands(), isForeign);
    });
  }
};

void moveToHost(Value variable) {
  Operation *alloc = variable.getDefiningOp();
  // What runs on the device gets the value, which it does not change.
  for (Operation *user : llvm::to_vector(variable.getUsers())) {
    Operation *statement = getStatement(user);
    if (statement != user &&
        llvm::none_of(variable.getUsers(), [&](Operation *other) {
          return isa<memref::StoreOp>(other) && statement->isAncestor(other);
        }))
      user->moveBefore(statement);
  }
  auto builder =
      OpBuilder::atBlockBegin(&alloc->getParentOfType<func::FuncOp>().front());
  auto cell = memref::AllocaOp::create(
      builder, alloc->getLoc(),
      MemRefType::get({}, getElementTypeOrSelf(variable)));
  cell->setAttr(kHostAttr, builder.getUnitAttr());
  variable.replaceAllUsesWith(cell);
  alloc->erase();
}

struct KeepHostVariables : impl::KeepHostVariablesPassBase<KeepHostVariables> {
  void runOnOperation() override {
    getOperation()->walk([](func::FuncOp function) {
      if (!function->hasAttr(kHostAttr) && needsHost(function))
        llvm::for_each(HostVariables(function).variables, moveToHost);
    });
  }
};

} // namespace
} // namespace mlir::tir
