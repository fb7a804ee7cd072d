#include "Analysis/Variance.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::tir;

SmallVector<Effect, 2> tir::getEffects(Operation *op) {
  SmallVector<MemoryEffects::EffectInstance> instances;
  if (auto interface = dyn_cast<MemoryEffectOpInterface>(op))
    interface.getEffects(instances);
  SmallVector<Effect, 2> effects;
  for (const MemoryEffects::EffectInstance &instance : instances)
    if (instance.getValue() &&
        isa<MemoryEffects::Read, MemoryEffects::Write>(instance.getEffect()))
      effects.push_back({getRootBuffer(instance.getValue()),
                         isa<MemoryEffects::Write>(instance.getEffect())});
  return effects;
}

/// A schedule also asks about calls, which the lowering inlines first.
static SmallVector<Effect, 2> getCallEffects(CallOpInterface call) {
  auto callee = dyn_cast_or_null<FunctionOpInterface>(call.resolveCallable());
  SmallVector<Effect, 2> effects;
  for (auto [at, operand] : llvm::enumerate(call.getArgOperands()))
    if (isa<BaseMemRefType>(operand.getType()))
      effects.push_back(
          {getRootBuffer(operand), !callee || callee.isExternal() ||
                                       mayBeWritten(callee.getArgument(at))});
  return effects;
}

VarianceAnalysis::VarianceAnalysis(Operation *root, ValueRange seeds,
                                   function_ref<bool(Value)> isPrivate)
    : root(root), values(llvm::from_range, seeds) {
  // Each lane gets its own part of a warp's result, even from equal operands.
  auto differsByLane = [&](Operation *op) {
    StringRef tag = isMatrixOp(op) ? "threadIdx.x" : "threadIdx";
    bool isShared = isMatrixOp(op) || isCollective(op);
    for (; isShared && op; op = op->getParentOp())
      if (getTag(op).starts_with(tag) &&
          contains(op->getRegion(0).getArgument(0)))
        return true;
    return false;
  };
  auto visit = [&](Operation *op) {
    if (auto loop = dyn_cast<ForOp>(op)) {
      if (contains(loop.getMin()) || contains(loop.getStep()))
        values.insert(loop.getInductionVar());
    } else if (auto block = dyn_cast<BlockOp>(op)) {
      for (auto [iterator, binding] :
           llvm::zip(block.getBody()->getArguments(), block.getBindings()))
        if (contains(binding))
          values.insert(iterator);
    } else if (hasOperand(op) || differsByLane(op)) {
      Operation *owner =
          op->hasTrait<OpTrait::IsTerminator>() ? op->getParentOp() : op;
      values.insert_range(owner->getResults());
      for (Region &region : owner->getRegions())
        if (!region.empty())
          values.insert_range(region.getArguments());
    }
    auto call = dyn_cast<CallOpInterface>(op);
    for (auto [buffer, isWrite] : call ? getCallEffects(call) : getEffects(op))
      if (isWrite && !contains(buffer) && isPrivate(buffer) && affects(op))
        values.insert(buffer);
  };
  for (size_t before = 0; before < values.size();) {
    before = values.size();
    root->walk<WalkOrder::PreOrder>(visit);
  }
}

bool VarianceAnalysis::hasOperand(Operation *op) const {
  return llvm::any_of(op->getOperands(),
                      [&](Value operand) { return contains(operand); });
}

bool VarianceAnalysis::controls(Operation *op) const {
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return contains(loop.getConditionOp().getCondition());
  if (auto block = dyn_cast<BlockOp>(op))
    return block.getPredicate() && contains(block.getPredicate());
  if (isa<InitOp>(op)) {
    auto block = cast<BlockOp>(op->getParentOp());
    return llvm::any_of(block.getBody()->getArguments(), [&](BlockArgument at) {
      return contains(at) &&
             block.getIterKind(at.getArgNumber()) == IterKind::Reduce;
    });
  }
  return hasOperand(op);
}

bool VarianceAnalysis::affects(Operation *op) const {
  for (Operation *up = op->getParentOp(); up && up != root;
       up = up->getParentOp())
    if (controls(up))
      return true;
  return hasOperand(op);
}

bool VarianceAnalysis::reaches(Operation *op) const {
  return holdsOp(op, [&](Operation *nested) { return hasOperand(nested); });
}

bool tir::variesIn(ForOp loop, Value buffer) {
  return VarianceAnalysis(loop, loop.getInductionVar(),
                          [](Value) { return true; })
      .contains(buffer);
}
