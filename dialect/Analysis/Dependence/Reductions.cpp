#include "Analysis/Dependence/Reductions.h"
#include "Analysis/Dependence/StatementInstance.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::tir;

TypedAttr tir::getIdentity(Reducer reducer, Type type) {
  OpBuilder builder(type.getContext());
  TypedAttr identity = arith::getIdentityValueAttr(
      reducer, type.isIndex() ? builder.getI64Type() : type, builder,
      builder.getUnknownLoc(),
      /*useOnlyFiniteValue=*/isa<Float8E4M3FNType>(type));
  if (type.isIndex())
    return builder.getIndexAttr(cast<IntegerAttr>(identity).getInt());
  return identity;
}

Value tir::emitIdentity(OpBuilder &builder, Location loc, Reducer reducer,
                        Type type) {
  // Adding 0.0 would turn a sum of -0.0 into 0.0.
  TypedAttr identity = reducer == Reducer::addf
                           ? TypedAttr(builder.getFloatAttr(type, -0.0))
                           : getIdentity(reducer, type);
  return arith::ConstantOp::create(builder, loc, identity);
}

namespace {

struct Combination {
  Reducer reducer;
  /// The operands that could be the running value.
  SmallVector<Value, 2> operands;
};

} // namespace

static std::optional<Combination> readCombination(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return std::nullopt;
  if (isa<arith::SubFOp>(op))
    return Combination{Reducer::addf, {op->getOperand(0)}};
  if (isa<arith::SubIOp>(op))
    return Combination{Reducer::addi, {op->getOperand(0)}};
  if (isa<math::FmaOp>(op))
    return Combination{Reducer::addf, {op->getOperand(2)}};
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    // The script's `and` and `or`, which load their right side only if needed.
    if (op->getNumResults() != 1 || !value.getType().isInteger(1))
      return std::nullopt;
    Value then = branch.thenYield().getOperand(0);
    Value otherwise = branch.elseYield().getOperand(0);
    if (matchPattern(then, m_One()))
      return Combination{Reducer::ori, {branch.getCondition(), otherwise}};
    if (matchPattern(otherwise, m_Zero()))
      return Combination{Reducer::andi, {branch.getCondition(), then}};
    return std::nullopt;
  }
  for (auto [name, reducer] : kReducers)
    if (op->getName().getStringRef() == name)
      return Combination{reducer, op->getOperands()};
  return std::nullopt;
}

/// Whether what two like ops read may be written between them, or by them.
static bool mayReadOtherData(Operation *first, Operation *second) {
  if (isMemoryEffectFree(first))
    return false;
  Operation *root = first->getParentOp();
  while (!root->isAncestor(second))
    root = root->getParentOp();
  Accesses accesses(root);
  auto [from, to] =
      std::minmax({accesses.getPosition(first), accesses.getPosition(second)});
  bool isOneIteration = getLoopsAround(first) == getLoopsAround(second);
  for (Value buffer : accesses.getWritten(root))
    if (!accesses.find(buffer, first).empty())
      for (const BufferAccess *write : getWrites(accesses.find(buffer, root)))
        if (!isOneIteration ||
            (from <= write->position && write->position < to))
          return true;
  return !getEffectsRecursively(first);
}

bool tir::areComputedAlike(ValueRange lhs, ValueRange rhs) {
  DenseSet<std::pair<Value, Value>> proven;
  std::function<bool(Value, Value)> compare = [&](Value first, Value second) {
    if (first == second || proven.contains({first, second}))
      return true;
    auto left = dyn_cast<OpResult>(first), right = dyn_cast<OpResult>(second);
    return left && right && left.getResultNumber() == right.getResultNumber() &&
           (!isa<BaseMemRefType>(first.getType()) || isPure(left.getOwner())) &&
           OperationEquivalence::isEquivalentTo(
               left.getOwner(), right.getOwner(),
               [&](Value a, Value b) { return success(compare(a, b)); },
               [&](Value a, Value b) { proven.insert({a, b}); },
               OperationEquivalence::IgnoreLocations) &&
           !mayReadOtherData(left.getOwner(), right.getOwner());
  };
  return llvm::equal(lhs, rhs, compare);
}

/// Whether both take one element, however its subscripts are spelled.
static bool takeSameElement(memref::LoadOp load, memref::StoreOp store) {
  if (areComputedAlike(load.getIndices(), store.getIndices()))
    return true;
  Operation *function =
      store->getParentWithTrait<OpTrait::IsIsolatedFromAbove>();
  Unknowns unknowns;
  Accesses accesses(function);
  StatementInstance instance(unknowns, accesses, function, 1);
  return llvm::equal(load.getIndices(), store.getIndices(),
                     [&](Value lhs, Value rhs) {
                       return !unknowns
                                   .ask(unknowns.mayDiffer(instance.read(lhs),
                                                           instance.read(rhs)))
                                   .isPossible;
                     });
}

/// Whether only conditions lie between `load` and `store`, which comes after
/// it.
static bool runsWith(Operation *load, Operation *store) {
  while (!store->getBlock()->findAncestorOpInBlock(*load)) {
    store = store->getParentOp();
    if (!isa<BlockOp, InitOp, scf::IfOp, scf::IndexSwitchOp>(store) &&
        store->getName().getStringRef() != "affine.if")
      return false;
  }
  return true;
}

std::optional<Update> tir::matchUpdate(memref::StoreOp store) {
  std::optional<Combination> last = readCombination(store.getValue());
  if (!last)
    return std::nullopt;
  SmallVector<Value> pending{store.getValue()};
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    // Whatever else uses the running value would see it change.
    if (!value.hasOneUse())
      continue;
    auto load = value.getDefiningOp<memref::LoadOp>();
    if (load && load.getMemRef() == store.getMemRef() &&
        runsWith(load, store) && takeSameElement(load, store))
      return Update{load, store, last->reducer};
    std::optional<Combination> inner = readCombination(value);
    if (inner && inner->reducer == last->reducer)
      pending.append(inner->operands);
  }
  return std::nullopt;
}
