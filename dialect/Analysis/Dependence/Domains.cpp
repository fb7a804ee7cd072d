// The iteration domain of a statement: the conditions under which it runs.

#include "Analysis/Dependence/StatementInstance.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::tir;

Formula StatementInstance::readComparison(arith::CmpIOp cmp) {
  using Predicate = arith::CmpIPredicate;
  Linear lhs = read(Value(cmp.getLhs())), rhs = read(Value(cmp.getRhs()));
  auto isBelow = [](const Linear &a, const Linear &b) {
    return (atMost(0, a) & (less(a, b) | less(b, 0))) |
           (less(a, b) & less(b, 0));
  };
  switch (cmp.getPredicate()) {
  case Predicate::eq:
    return equal(lhs, rhs);
  case Predicate::ne:
    return !equal(lhs, rhs);
  case Predicate::slt:
    return less(lhs, rhs);
  case Predicate::sle:
    return atMost(lhs, rhs);
  case Predicate::sgt:
    return less(rhs, lhs);
  case Predicate::sge:
    return atMost(rhs, lhs);
  case Predicate::ult:
    return isBelow(lhs, rhs);
  case Predicate::ule:
    return !isBelow(rhs, lhs);
  case Predicate::ugt:
    return isBelow(rhs, lhs);
  case Predicate::uge:
    return !isBelow(lhs, rhs);
  }
  llvm_unreachable("unknown predicate");
}

Formula StatementInstance::readCondition(Value value) {
  if (auto found = conditions.find(value); found != conditions.end())
    return found->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Operation *op = depth > kDeepestValue ? nullptr : value.getDefiningOp();
  std::optional<Formula> test;
  if (isa_and_nonnull<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    Formula lhs = readCondition(op->getOperand(0));
    Formula rhs = readCondition(op->getOperand(1));
    test = isa<arith::AndIOp>(op)  ? lhs & rhs
           : isa<arith::OrIOp>(op) ? lhs | rhs
                                   : (lhs & !rhs) | (rhs & !lhs);
  } else if (auto branch = dyn_cast_or_null<scf::IfOp>(op)) {
    unsigned at = cast<OpResult>(value).getResultNumber();
    Formula guard = readCondition(branch.getCondition());
    test = (guard & readCondition(branch.thenYield().getOperand(at))) |
           ((!guard) & readCondition(branch.elseYield().getOperand(at)));
  } else if (auto cmp = dyn_cast_or_null<arith::CmpIOp>(op);
             cmp && getElementBits(cmp.getLhs().getType()) <= 64) {
    test = readComparison(cmp);
  }
  if (!test || test->getSize() > kLargestCondition)
    test = less(read(value), 0);
  return conditions[value] = *test;
}

Formula StatementInstance::readEntry(Block *block) {
  Operation *op = block->getParentOp();
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Formula test = readCondition(branch.getCondition());
    return block == branch.thenBlock() ? test : !test;
  }
  if (auto owner = dyn_cast<BlockOp>(op))
    return owner.getPredicate() ? readCondition(owner.getPredicate())
                                : Formula();
  if (auto init = dyn_cast<InitOp>(op)) {
    BlockOp owner = init.getParentOp();
    Formula isFirst;
    for (auto [at, binding] : llvm::enumerate(owner.getBindings()))
      if (owner.getIterKind(at) == IterKind::Reduce)
        isFirst = isFirst & equal(read(binding), read(owner.getMins()[at]));
    return isFirst;
  }

  Formula counts = atMost(0, getCounter(op));
  auto isBefore = [&](const Linear &end, Value step) {
    return counts & less(0, read(step)) &
           less(read(Value(block->getArgument(0))), end);
  };
  if (auto loop = dyn_cast<ForOp>(op))
    return isBefore(read(Value(loop.getMin())) + read(Value(loop.getExtent())),
                    loop.getStep());
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && !loop.getUnsignedCmp())
    return isBefore(read(Value(loop.getUpperBound())), loop.getStep());
  if (auto launch = dyn_cast<LaunchThreadOp>(op))
    return counts & less(getCounter(op), read(Value(launch.getExtent())));
  return counts & less(0, vary({Unknown::Data, {block}, {getCounter(op)}}, op));
}

Formula StatementInstance::reaches(Block *block) {
  if (isa<FunctionOpInterface>(block->getParentOp()))
    return {};
  if (auto found = entries.find(block); found != entries.end())
    return found->second;
  Formula entry = reaches(block->getParentOp()->getBlock()) & readEntry(block);
  return entries[block] = entry;
}
