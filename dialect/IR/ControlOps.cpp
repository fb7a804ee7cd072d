// Where an exit leads, and the verifiers of exits.

#include "IR/Tir.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::tir;

Operation *tir::getExitTarget(Operation *exit) {
  Operation *op = exit->getParentOp();
  auto isCrossed = [&] {
    if (isa<ForOp, scf::WhileOp>(op))
      return isa<ReturnOp>(exit) && getTag(op).empty();
    return isa<scf::IfOp, BlockOp>(op);
  };
  while (op && isCrossed())
    op = op->getParentOp();
  return op;
}

/// A statement of the kernel that runs after the bound `loop`, or null.
static Operation *findSequel(Operation *loop) {
  Operation *sequel = nullptr, *candidate = nullptr;
  for (Operation *op = loop; op->getParentOp(); op = op->getParentOp()) {
    for (Operation *next = op->getNextNode(); next; next = next->getNextNode())
      if (!isMemoryEffectFree(next))
        candidate = next;
    Operation *parent = op->getParentOp();
    if (!getTag(parent).empty())
      sequel = candidate;
    else if (isa<LoopLikeOpInterface>(parent))
      candidate = parent;
  }
  return sequel;
}

static LogicalResult verifyExit(Operation *exit) {
  auto refuse = [&] {
    return emitError(exit->getLoc())
           << "`" << exit->getName().stripDialect() << "` ";
  };
  Operation *target = getExitTarget(exit);
  auto function = dyn_cast_or_null<FunctionOpInterface>(target);
  if (!target || (function && !isa<ReturnOp>(exit)))
    return refuse() << "is not inside a loop";
  if (function ? function.getNumResults() > 0
               : !isa<ForOp, LaunchThreadOp, scf::WhileOp>(target))
    return refuse() << "cannot leave this `" << target->getName() << "`";
  for (Operation *op = exit; op != target; op = op->getParentOp())
    if (auto loop = dyn_cast<scf::WhileOp>(op->getParentOp()))
      if (loop.getNumOperands() + loop.getNumResults() > 0 ||
          op->getParentRegion() == &loop.getBefore())
        return refuse() << "can only leave the body of an `scf.while` that "
                           "carries no values";
  if (getTag(target).empty() || isa<ContinueOp>(exit))
    return success();
  if (isa<BreakOp>(exit))
    return refuse() << "cannot leave a loop that is bound to " << getTag(target)
                    << ", whose iterations run at once; `continue` ends one";
  Operation *sequel = findSequel(target);
  if (!sequel)
    return success();
  InFlightDiagnostic error =
      refuse() << "ends a thread, so nothing of its kernel may run after its "
                  "bound loop; `continue` ends one iteration";
  error.attachNote(sequel->getLoc()) << "this would";
  return error;
}

LogicalResult BreakOp::verify() { return verifyExit(*this); }
LogicalResult ContinueOp::verify() { return verifyExit(*this); }
LogicalResult tir::ReturnOp::verify() { return verifyExit(*this); }
