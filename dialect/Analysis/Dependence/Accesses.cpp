#include "Analysis/Dependence/Accesses.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::tir;

std::optional<ValueRange> tir::getSubscripts(Operation *op) {
  return llvm::TypeSwitch<Operation *, std::optional<ValueRange>>(op)
      .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp,
            memref::GenericAtomicRMWOp, AtomicCasOp>(
          [](auto access) { return ValueRange(access.getIndices()); })
      .Default(std::nullopt);
}

Value Accesses::identify(Value view) {
  Value root = getRootBuffer(view);
  auto global = root.getDefiningOp<memref::GetGlobalOp>();
  return global ? globals.try_emplace(global.getNameAttr(), root).first->second
                : root;
}

Accesses::Accesses(Operation *function) {
  auto add = [&](Operation *op, Value view, bool isWrite, bool isAtomic) {
    if (view && isa<BaseMemRefType>(view.getType()))
      all.push_back({op, view, identify(view), isWrite, isAtomic,
                     static_cast<unsigned>(all.size())});
  };
  auto visit = [&](Operation *op) {
    if (isAtomic(op)) {
      for (Value operand : op->getOperands())
        add(op, operand, /*isWrite=*/true, /*isAtomic=*/true);
    } else if (auto described = dyn_cast<MemoryEffectOpInterface>(op)) {
      SmallVector<MemoryEffects::EffectInstance> effects;
      described.getEffects(effects);
      for (auto &effect : effects) {
        if (isa<MemoryEffects::Allocate>(effect.getEffect()) ||
            (isExternal(op) && !effect.getValue()))
          continue;
        bool isWrite = !isa<MemoryEffects::Read>(effect.getEffect());
        Value own = effect.getValue();
        for (Value view : own ? ValueRange(own) : ValueRange(op->getOperands()))
          add(op, view, isWrite, /*isAtomic=*/false);
      }
    } else if (!isa<MatchShapeOp, RegionBranchOpInterface>(op)) {
      for (Value operand : op->getOperands())
        for (bool isWrite : {false, true})
          add(op, operand, isWrite, /*isAtomic=*/false);
    }
  };
  function->walk([&](Operation *op, const WalkStage &stage) {
    if (stage.isBeforeAllRegions()) {
      ranges[op].first = all.size();
      visit(op);
    }
    if (stage.isAfterAllRegions())
      ranges[op].second = all.size();
  });
}

ArrayRef<BufferAccess> Accesses::within(Operation *root) const {
  auto [first, end] = ranges.at(root);
  return ArrayRef(all).slice(first, end - first);
}

static bool mayAlias(Value first, Value second) {
  if (first == second)
    return true;
  auto isKnown = [](Value buffer) {
    return isDistinctBuffer(buffer) ||
           (isWholeBuffer(buffer) &&
            buffer.getParentBlock()->getParentOp()->hasAttr(kStageAttr)) ||
           buffer.getDefiningOp<memref::GetGlobalOp>();
  };
  auto isSealed = [](Value buffer) {
    return buffer.getDefiningOp() && isWholeBuffer(buffer) &&
           llvm::all_of(buffer.getUsers(), [](Operation *user) {
             return getSubscripts(user) || isa<TileOp>(user);
           });
  };
  return !(isKnown(first) && isKnown(second)) && !isSealed(first) &&
         !isSealed(second);
}

AccessList Accesses::find(Value buffer, Operation *root) const {
  AccessList found;
  for (const BufferAccess &access : within(root))
    if (mayAlias(access.buffer, buffer))
      found.push_back(&access);
  return found;
}

SmallVector<Value> Accesses::getWritten(Operation *root) const {
  SetVector<Value> written;
  for (const BufferAccess &access : within(root))
    if (access.isWrite)
      written.insert(access.buffer);
  return llvm::to_vector(written);
}

Operation *Accesses::getSpan(Operation *load) const {
  Value buffer = within(load).front().buffer;
  auto writes = [&](const BufferAccess &access) {
    return access.isWrite && mayAlias(access.buffer, buffer);
  };
  Operation *span = load;
  while (ranges.contains(span->getParentOp()) &&
         llvm::none_of(within(span->getParentOp()), writes))
    span = span->getParentOp();
  return span;
}
