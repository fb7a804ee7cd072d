// Recognises argmax and argmin by what they do, not by how they are spelled.
//
// Such a block only compares its term with the best so far, and chooses between
// them. So running it once for each way in which the two can compare tells all
// that it does.

#include "Analysis/Dependence/Reductions.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tir {
namespace {

/// How the term compares with the best so far, or its index with the kept one.
enum class Ordering { Less, Equal, Greater, Unordered };

/// What a value of the block is, in one run.
enum class Held {
  /// Anything that does not depend on the pair.
  Other,
  Best,
  Term,
  /// The `maximumf` or `minimumf` of the two, where they are equal.
  Extremum,
  /// One of the two, where they are equal.
  Either,
  Index,
  NewIndex,
  False,
  True,
  /// Any other use of the pair.
  Unknown
};

Held toHeld(bool flag) { return flag ? Held::True : Held::False; }

bool isFlag(Held held) { return held == Held::True || held == Held::False; }

bool isCandidate(Held held) {
  return llvm::is_contained(
      {Held::Best, Held::Term, Held::Extremum, Held::Either}, held);
}

bool isComparing(Operation *op) {
  return isa<arith::CmpFOp, arith::CmpIOp, arith::MaximumFOp, arith::MinimumFOp,
             arith::MaxNumFOp, arith::MinNumFOp, arith::MaxSIOp, arith::MinSIOp,
             arith::MaxUIOp, arith::MinUIOp>(op);
}

Value getAccessedBuffer(Operation *op) {
  if (auto load = dyn_cast<memref::LoadOp>(op))
    return load.getMemRef();
  auto store = dyn_cast<memref::StoreOp>(op);
  return store ? store.getMemRef() : nullptr;
}

bool widens(Operation *op) {
  return isa<arith::ExtSIOp>(op) ||
         (isa<arith::IndexCastOp>(op) && op->getResultTypes()[0].isIndex());
}

bool narrowsTo(Operation *op, Type type) {
  return isa<arith::IndexCastOp, arith::TruncIOp>(op) &&
         op->getResultTypes()[0] == type;
}

/// `value` before the casts that change no index that fits the type `stored`.
Value stripIndexCast(Value value, Type stored) {
  Operation *op = value.getDefiningOp();
  return op && (widens(op) || narrowsTo(op, stored))
             ? stripIndexCast(op->getOperand(0), stored)
             : value;
}

/// Whether both are one sum of products, each in `index` or in `stored`.
bool areSameIndex(Value lhs, Value rhs, Type stored, int depth = 8) {
  auto unwrap = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return op && narrowsTo(op, stored) ? op->getOperand(0) : value;
  };
  lhs = unwrap(lhs);
  rhs = unwrap(rhs);
  if (isEqualConstantIntOrValue(lhs, rhs) || areComputedAlike(lhs, rhs))
    return true;
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  for (Value value : {lhs, rhs})
    if (!value.getType().isIndex() && value.getType() != stored)
      return false;
  return depth > 0 && right &&
         isa_and_nonnull<arith::AddIOp, arith::SubIOp, arith::MulIOp>(left) &&
         left->getName() == right->getName() &&
         llvm::equal(left->getOperands(), right->getOperands(),
                     [&](Value a, Value b) {
                       return areSameIndex(a, b, stored, depth - 1);
                     });
}

/// Runs the body of a pair, in which the best so far is not a NaN.
class PairRunner {
public:
  explicit PairRunner(PairedUpdate &pair) : pair(pair) {}

  /// What the two elements hold afterwards.
  std::pair<Held, Held> run(Ordering ofTerm, Ordering ofIndex) {
    termOrder = ofTerm;
    indexOrder = ofIndex;
    best = Held::Best;
    index = Held::Index;
    known.clear();
    if (failed(runBody(*pair.body)) || (isSigned && isUnsigned))
      return {Held::Unknown, Held::Unknown};
    return {best, index};
  }

  bool isSigned = false, isUnsigned = false;

private:
  LogicalResult runBody(Block &body) {
    for (Operation &op : body) {
      if (isa<InitOp, scf::YieldOp>(op))
        continue;
      auto branch = dyn_cast<scf::IfOp>(op);
      auto store = dyn_cast<memref::StoreOp>(op);
      if (branch && isFlag(get(branch.getCondition()))) {
        Block *taken = get(branch.getCondition()) == Held::True
                           ? branch.thenBlock()
                           : branch.elseBlock();
        if (taken && failed(runBody(*taken)))
          return failure();
        for (OpResult result : branch.getResults()) {
          Value yielded = taken->back().getOperand(result.getResultNumber());
          known[result] = choose(yielded);
        }
      } else if (store) {
        bool isBest = store.getMemRef() == pair.best.getMemRef();
        (isBest ? best : index) =
            isBest ? asCandidate(store.getValue()) : asIndex(store.getValue());
      } else if (op.getNumRegions() > 0 || op.getNumResults() != 1) {
        if (touchesPair(&op))
          return failure();
      } else {
        Held held = evaluate(&op);
        if (held == Held::Unknown)
          return failure();
        known[op.getResult(0)] = held;
      }
    }
    return success();
  }

  bool touchesPair(Operation *root) {
    auto visit = [&](Operation *op) {
      bool touches = llvm::any_of(op->getOperands(), [&](Value operand) {
        return operand == pair.best.getMemRef() ||
               operand == pair.index.getMemRef() ||
               known.lookup(operand) != Held::Other;
      });
      return touches ? WalkResult::interrupt() : WalkResult::advance();
    };
    return root->walk(visit).wasInterrupted();
  }

  Held get(Value value) {
    if (value.getType().isInteger(1) && matchPattern(value, m_Constant()))
      return toHeld(!matchPattern(value, m_Zero()));
    return known.lookup(value);
  }

  /// Which of the pair's values `value` is, as the result of a choice.
  Held choose(Value value) {
    Held held = get(value);
    if (held != Held::Other)
      return held;
    if (areComputedAlike(value, pair.term))
      return Held::Term;
    return value.getType().isInteger(1) ? Held::Unknown : asIndex(value);
  }

  Held asCandidate(Value value) {
    Held held = get(value);
    if (held == Held::Other && areComputedAlike(value, pair.term))
      return Held::Term;
    return isCandidate(held) ? held : Held::Unknown;
  }

  Held asIndex(Value value) {
    Held held = get(value);
    if (held != Held::Other)
      return held == Held::Index || held == Held::NewIndex ? held
                                                           : Held::Unknown;
    if (!value.getType().isIntOrIndexOrFloat())
      return Held::Unknown;
    Value own = stripIndexCast(value, pair.index.getValue().getType());
    if (!pair.newIndex)
      pair.newIndex = own;
    return areSameIndex(own, pair.newIndex, pair.index.getValue().getType())
               ? Held::NewIndex
               : Held::Unknown;
  }

  /// A number that compares as `held` does.
  double getRank(Held held) const {
    if (held != Held::Term && held != Held::NewIndex)
      return 1;
    Ordering order = held == Held::Term ? termOrder : indexOrder;
    return order == Ordering::Unordered ? NAN : static_cast<int>(order);
  }

  Held compare(Operation *op, Held lhs, Held rhs) {
    double left = getRank(lhs), right = getRank(rhs);
    if (auto cmp = dyn_cast<arith::CmpFOp>(op))
      return toHeld(arith::applyCmpPredicate(cmp.getPredicate(), APFloat(left),
                                             APFloat(right)));
    if (auto cmp = dyn_cast<arith::CmpIOp>(op)) {
      arith::CmpIPredicate predicate = cmp.getPredicate();
      if (predicate > arith::CmpIPredicate::sge && !isCandidate(lhs))
        return Held::Unknown;
      if (predicate > arith::CmpIPredicate::ne && isCandidate(lhs))
        (predicate > arith::CmpIPredicate::sge ? isUnsigned : isSigned) = true;
      return toHeld(arith::applyCmpPredicate(
          predicate, APInt(8, static_cast<uint64_t>(left)),
          APInt(8, static_cast<uint64_t>(right))));
    }
    if (!isCandidate(lhs))
      return Held::Unknown;
    isSigned |= isa<arith::MaxSIOp, arith::MinSIOp>(op);
    isUnsigned |= isa<arith::MaxUIOp, arith::MinUIOp>(op);
    bool spreadsNaN = isa<arith::MaximumFOp, arith::MinimumFOp>(op);
    if (std::isnan(left) || std::isnan(right))
      return std::isnan(left) == spreadsNaN ? lhs : rhs;
    bool isMaximum = isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp,
                         arith::MaxUIOp>(op);
    if (left != right)
      return (left > right) == isMaximum ? lhs : rhs;
    bool isOfBoth = (lhs == Held::Best && rhs == Held::Term) ||
                    (lhs == Held::Term && rhs == Held::Best);
    bool isStored = pair.best.getValue() == op->getResult(0);
    return spreadsNaN && isOfBoth && isStored ? Held::Extremum : Held::Either;
  }

  Held evaluate(Operation *op) {
    if (Value buffer = getAccessedBuffer(op)) {
      if (buffer == pair.best.getMemRef())
        return best;
      if (buffer == pair.index.getMemRef())
        return index;
    }
    if (isa<math::IsNaNOp>(op) && isCandidate(asCandidate(op->getOperand(0))))
      return toHeld(std::isnan(getRank(asCandidate(op->getOperand(0)))));
    if (isComparing(op)) {
      Value left = op->getOperand(0), right = op->getOperand(1);
      Held lhs = asCandidate(left), rhs = asCandidate(right);
      if (isCandidate(lhs) && isCandidate(rhs))
        return compare(op, lhs, rhs);
      if (get(left) == Held::Index || get(right) == Held::Index) {
        lhs = asIndex(left);
        rhs = asIndex(right);
        bool isKnown = lhs != Held::Unknown && rhs != Held::Unknown;
        return isKnown && isa<arith::CmpIOp>(op) ? compare(op, lhs, rhs)
                                                 : Held::Unknown;
      }
    }
    if (!touchesPair(op))
      return Held::Other;

    Held first = get(op->getOperand(0));
    if (isa<arith::SelectOp>(op) && isFlag(first))
      return choose(op->getOperand(first == Held::True ? 1 : 2));
    // The script chooses between indices in the wider type, and then narrows.
    if ((widens(op) || narrowsTo(op, pair.index.getValue().getType())) &&
        (first == Held::Index || first == Held::NewIndex))
      return first;
    if (!isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op) ||
        !isFlag(first) || !isFlag(get(op->getOperand(1))))
      return Held::Unknown;
    bool lhs = first == Held::True, rhs = get(op->getOperand(1)) == Held::True;
    return toHeld(isa<arith::AndIOp>(op)  ? lhs && rhs
                  : isa<arith::OrIOp>(op) ? lhs || rhs
                                          : lhs != rhs);
  }

  PairedUpdate &pair;
  Ordering termOrder = Ordering::Equal, indexOrder = Ordering::Equal;
  Held best = Held::Best, index = Held::Index;
  DenseMap<Value, Held> known;
};

/// What the loads of the best value are compared with, as `body` has it.
Value findTerm(const PairedUpdate &pair, ArrayRef<Operation *> accesses) {
  memref::StoreOp best = pair.best;
  Value term;
  for (Operation *load : accesses)
    if (getAccessedBuffer(load) == best.getMemRef())
      for (OpOperand &use : load->getUses())
        if (!term && isComparing(use.getOwner())) {
          Value other = use.getOwner()->getOperand(1 - use.getOperandNumber());
          if (!llvm::is_contained(accesses, other.getDefiningOp()))
            term = other;
        }
  if (!term ||
      !pair.body->getParent()->isProperAncestor(term.getParentRegion()))
    return term;
  for (Operation &op : *pair.body)
    for (Value operand : op.getOperands())
      if (areComputedAlike(operand, term))
        return operand;
  return nullptr;
}

/// Fills in the rest of `pair`, if its body selects the best term.
LogicalResult classify(PairedUpdate &pair) {
  PairRunner runner(pair);
  const std::pair kept(Held::Best, Held::Index),
      taken(Held::Term, Held::NewIndex);
  Type type = pair.term.getType();
  bool isFloat = isa<FloatType>(type);
  bool isMaximum = runner.run(Ordering::Greater, Ordering::Greater) == taken;
  for (Ordering ofIndex :
       {Ordering::Less, Ordering::Equal, Ordering::Greater}) {
    if (runner.run(Ordering::Greater, ofIndex) != (isMaximum ? taken : kept) ||
        runner.run(Ordering::Less, ofIndex) != (isMaximum ? kept : taken))
      return failure();
    if (isFloat && runner.run(Ordering::Unordered, ofIndex) != kept)
      pair.takesNaN = true;
  }

  auto earlier = runner.run(Ordering::Equal, Ordering::Less),
       same = runner.run(Ordering::Equal, Ordering::Equal),
       later = runner.run(Ordering::Equal, Ordering::Greater);
  for (auto [value, index] : {earlier, same, later})
    if (value == Held::Unknown || index == Held::Unknown)
      return failure();
  pair.keepsLast = later.second == Held::NewIndex;
  pair.comparesIndices = earlier != same || same != later;
  auto isTogether = [&](auto end) { return end == kept || end == taken; };
  if (!isFloat || (isTogether(earlier) && isTogether(later)))
    pair.tie = PairedUpdate::Tie::WithIndex;
  else if (earlier.first == Held::Extremum && later.first == Held::Extremum)
    pair.tie = PairedUpdate::Tie::Extremum;

  if (isFloat)
    pair.reducer = isMaximum ? Reducer::maximumf : Reducer::minimumf;
  else if (runner.isUnsigned)
    pair.reducer = isMaximum ? Reducer::maxu : Reducer::minu;
  else
    pair.reducer = isMaximum ? Reducer::maxs : Reducer::mins;
  return success();
}

} // namespace

std::optional<PairedUpdate> matchPairedUpdate(BlockOp block) {
  llvm::MapVector<Value, memref::StoreOp> stores;
  auto isUpdating = [](Operation *op) {
    return !op->getParentOfType<InitOp>();
  };
  block.walk([&](memref::StoreOp store) {
    if (isUpdating(store))
      stores.insert({store.getMemRef(), store});
  });
  if (stores.size() != 2)
    return std::nullopt;

  SmallVector<Operation *> accesses;
  block.walk([&](Operation *op) {
    if (stores.contains(getAccessedBuffer(op)) && isUpdating(op))
      accesses.push_back(op);
  });
  Block *body = accesses.front()->getBlock();
  for (Operation *op : accesses) {
    auto load = dyn_cast<memref::LoadOp>(op);
    if (!areComputedAlike(load ? load.getIndices()
                               : cast<memref::StoreOp>(op).getIndices(),
                          stores[getAccessedBuffer(op)].getIndices()))
      return std::nullopt;
    while (!body->findAncestorOpInBlock(*op))
      body = body->getParentOp()->getBlock();
  }
  for (Operation *op = body->getParentOp(); op != block; op = op->getParentOp())
    if (!isa<scf::IfOp>(op))
      return std::nullopt;

  memref::StoreOp first = stores.front().second, second = stores.back().second;
  for (auto [best, index] : {std::pair(first, second), {second, first}}) {
    PairedUpdate pair{best, index, body};
    pair.term = findTerm(pair, accesses);
    if (pair.term && pair.term.getType().isIntOrIndexOrFloat() &&
        !pair.term.getType().isInteger(1) && succeeded(classify(pair)))
      return pair;
  }
  return std::nullopt;
}

} // namespace mlir::tir
