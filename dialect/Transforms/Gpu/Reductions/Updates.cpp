#include "Transforms/Gpu/Reductions/Updates.h"
#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::tir;

Value tir::emitIdentity(OpBuilder &builder, Location loc, Reducer reducer,
                        Type type) {
  // Upstream's is 0.0, which would turn a sum of -0.0 into 0.0.
  if (reducer == Reducer::addf)
    return arith::ConstantOp::create(builder, loc,
                                     builder.getFloatAttr(type, -0.0));
  if (!type.isIndex())
    return arith::getIdentityValue(reducer, type, builder, loc);
  auto wide = cast<IntegerAttr>(
      arith::getIdentityValueAttr(reducer, builder.getI64Type(), builder, loc));
  return createInteger(builder, loc, type, wide.getInt());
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
  std::optional<Reducer> reducer =
      llvm::StringSwitch<std::optional<Reducer>>(op->getName().getStringRef())
          .Case("arith.addf", Reducer::addf)
          .Case("arith.addi", Reducer::addi)
          .Case("arith.mulf", Reducer::mulf)
          .Case("arith.muli", Reducer::muli)
          .Case("arith.minimumf", Reducer::minimumf)
          .Case("arith.maximumf", Reducer::maximumf)
          .Case("arith.minsi", Reducer::mins)
          .Case("arith.maxsi", Reducer::maxs)
          .Case("arith.minui", Reducer::minu)
          .Case("arith.maxui", Reducer::maxu)
          .Case("arith.andi", Reducer::andi)
          .Case("arith.ori", Reducer::ori)
          .Case("arith.xori", Reducer::xori)
          .Default(std::nullopt);
  if (!reducer)
    return std::nullopt;
  return Combination{*reducer, op->getOperands()};
}

/// Whether two subscripts of one statement are equal, as sums or op for op.
static bool isSame(IndexAnalysis &analysis, Value lhs, Value rhs,
                   DenseSet<std::pair<Value, Value>> &proven) {
  if (lhs == rhs || proven.contains({lhs, rhs}) ||
      (lhs.getType().isIndex() && rhs.getType().isIndex() &&
       analysis.read(lhs) == analysis.read(rhs)))
    return true;
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  if (!left || !right || left->getNumResults() != 1 || isa<AllocOp>(left))
    return false;
  auto compare = [&](Value a, Value b) {
    return success(isSame(analysis, a, b, proven));
  };
  auto remember = [&](Value a, Value b) { proven.insert({a, b}); };
  return OperationEquivalence::isEquivalentTo(
      left, right, compare, remember, OperationEquivalence::IgnoreLocations);
}

/// Whether only conditions lie between `load` and `store`, which comes after
/// it.
static bool runsWith(Operation *load, Operation *store) {
  while (!store->getBlock()->findAncestorOpInBlock(*load)) {
    store = store->getParentOp();
    if (!isa<scf::IfOp>(store))
      return false;
  }
  return true;
}

std::optional<ThreadUpdate> tir::readUpdate(memref::StoreOp store) {
  std::optional<Combination> last = readCombination(store.getValue());
  if (!last)
    return std::nullopt;
  IndexAnalysis analysis;
  DenseSet<std::pair<Value, Value>> proven;
  SmallVector<Value> pending{store.getValue()};
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    // Whatever else uses the running value would see it change.
    if (!value.hasOneUse())
      continue;
    auto load = value.getDefiningOp<memref::LoadOp>();
    if (load && load.getMemRef() == store.getMemRef() &&
        runsWith(load, store) &&
        llvm::equal(load.getIndices(), store.getIndices(),
                    [&](Value lhs, Value rhs) {
                      return isSame(analysis, lhs, rhs, proven);
                    }))
      return ThreadUpdate{load, store, last->reducer, {}, nullptr};
    std::optional<Combination> inner = readCombination(value);
    if (inner && inner->reducer == last->reducer)
      pending.append(inner->operands);
  }
  return std::nullopt;
}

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
           return !readUpdate(store);
         });
}

std::optional<ThreadUpdate> tir::findThreadUpdate(memref::StoreOp store) {
  Operation *alloc = store.getMemRef().getDefiningOp();
  Operation *kernel = getKernel(store);
  if (!kernel || store->getParentOfType<InitOp>() ||
      (alloc && alloc->hasAttr(kPartialAttr)))
    return std::nullopt;
  std::optional<ThreadUpdate> update = readUpdate(store);
  if (!update)
    return std::nullopt;

  SmallVector<Operation *> path = getPath(kernel, store);
  for (auto [depth, op] : llvm::enumerate(path)) {
    NestLoop loop(op);
    if (!loop.getThreadAxis() || loop.getCount().value_or(2) < 2 ||
        !isDefinedOutside(getRootBuffer(store.getMemRef()), loop) ||
        update->movesWith(loop) || isRestartedIn(loop, store.getMemRef()))
      continue;
    for (Operation *inner : ArrayRef(path).drop_front(depth)) {
      auto block = dyn_cast<BlockOp>(inner);
      if (!block || !reducesOver(block, loop))
        continue;
      update->across.push_back(loop);
      if (!update->block || block->isAncestor(update->block))
        update->block = block;
      break;
    }
  }
  return update->block ? update : std::nullopt;
}
