#include "Transforms/Gpu/ThreadConflicts.h"
#include "Analysis/Buffers.h"
#include "Analysis/Variance.h"

#include "mlir/Analysis/Presburger/IntegerRelation.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/MapVector.h"

#include <map>

using namespace mlir;
using namespace mlir::tir;

/// Deciding takes time exponential in the number of unknowns.
constexpr size_t kMostUnknowns = 24;

/// Pairs of writes that one question may try.
constexpr size_t kMostWrites = 32;

namespace {

/// The factor of each unknown, and at `kConstant` the constant.
using Row = std::map<int, llvm::DynamicAPInt>;
constexpr int kConstant = -1;

Row combine(Row sum, const Row &other, int64_t factor) {
  for (auto &[unknown, times] : other)
    if ((sum[unknown] += times * factor) == 0)
      sum.erase(unknown);
  return sum;
}

Row offset(const Row &row, int64_t amount) {
  return combine(row, {{kConstant, llvm::DynamicAPInt(1)}}, amount);
}

/// Linear constraints on the values in two executions, sides 0 and 1.
class System {
public:
  explicit System(function_ref<bool(Value)> isCommon) : isCommon(isCommon) {}

  Row translate(Value value, int side) {
    return translate(analysis.read(value), side);
  }

  void addEquality(const Row &row) { equalities.push_back(row); }
  void addInequality(const Row &row) { inequalities.push_back(row); }

  /// Adds the conditions around `op` that bear on the unknowns so far.
  void addConditions(Operation *op, int side) {
    for (; op; op = op->getParentOp()) {
      auto branch = dyn_cast_or_null<scf::IfOp>(op->getParentOp());
      if (!branch)
        continue;
      bool holds = op->getBlock() == branch.thenBlock();
      SmallVector<Value> conjuncts = getConjuncts(branch.getCondition());
      if (holds || conjuncts.size() == 1)
        for (Value conjunct : conjuncts)
          if (auto cmp = conjunct.getDefiningOp<arith::CmpIOp>())
            addComparison(cmp, holds, side);
    }
  }

  /// Whether there may be a solution in which `extra` is at least 0.
  bool mayHold(const Row &extra) {
    // What cancels out of the equalities, such as a tile's origin, is left out.
    llvm::MapVector<int, unsigned> columns;
    auto use = [&](const Row &row) {
      for (int unknown : llvm::make_first_range(row))
        if (unknown != kConstant)
          columns.try_emplace(unknown, columns.size());
    };
    use(extra);
    llvm::for_each(equalities, use);
    llvm::for_each(inequalities, use);
    for (size_t at = 0; at < columns.size(); ++at)
      llvm::for_each(limits[columns.begin()[at].first], use);
    if (columns.size() > kMostUnknowns)
      return true;

    presburger::IntegerPolyhedron set(
        presburger::PresburgerSpace::getSetSpace(columns.size()));
    auto spread = [&](const Row &row) {
      SmallVector<llvm::DynamicAPInt> dense(columns.size() + 1);
      for (auto &[unknown, times] : row)
        dense[unknown == kConstant ? columns.size() : columns[unknown]] = times;
      return dense;
    };
    set.addInequality(spread(extra));
    for (const Row &row : equalities)
      set.addEquality(spread(row));
    for (const Row &row : inequalities)
      set.addInequality(spread(row));
    for (int unknown : llvm::make_first_range(columns))
      for (const Row &row : limits[unknown])
        set.addInequality(spread(row));
    return !set.isEmpty() && !set.isIntegerEmpty();
  }

private:
  void addComparison(arith::CmpIOp cmp, bool holds, int side) {
    if (!cmp.getLhs().getType().isIndex())
      return;
    IndexExpr excess =
        analysis.read(cmp.getLhs()) - analysis.read(cmp.getRhs());
    bool isRelevant = excess.allValues([&](Value value) {
      return seen[isCommon(value) ? 0 : side].contains(value);
    });
    if (excess.overflowed || !isRelevant)
      return;
    if (cmp.getPredicate() ==
        (holds ? arith::CmpIPredicate::eq : arith::CmpIPredicate::ne))
      addEquality(translate(excess, side));
    else if (std::optional<IndexExpr> margin = analysis.readInequality(cmp))
      addInequality(translate(holds ? *margin : -*margin - 1, side));
  }

  Row translate(const IndexExpr &expr, int side) {
    Row row = offset({}, expr.constant);
    for (auto [atom, factor] : expr.terms)
      row = combine(row, translate(atom, side), factor);
    return row;
  }

  Row translate(const Atom *atom, int side) {
    IndexExpr expr(atom);
    if (atom->kind == Atom::Mod) {
      IndexExpr rest = atom->lhs - analysis.div(atom->lhs, atom->rhs.constant) *
                                       atom->rhs.constant;
      if (!rest.overflowed && !rest.getFactor(atom) && ++depth < kMostDepth)
        return translate(rest, side);
    }
    if (expr.allValues(isCommon))
      side = 0;
    auto [entry, isNew] = unknowns.try_emplace({atom, side}, unknowns.size());
    int unknown = entry->second;
    Row self{{unknown, llvm::DynamicAPInt(1)}};
    if (!isNew)
      return self;

    if (atom->kind == Atom::Leaf)
      seen[side].insert(atom->value);
    SmallVector<Row> rows;
    if (atom->kind == Atom::Div) {
      Row rest = combine(translate(atom->lhs, side), self, -atom->rhs.constant);
      rows = {rest, offset(combine({}, rest, -1), atom->rhs.constant - 1)};
    } else {
      if (std::optional<int64_t> least = analysis.minimum(expr))
        rows.push_back(offset(self, -*least));
      if (std::optional<int64_t> most = analysis.maximum(expr))
        rows.push_back(offset(combine({}, self, -1), *most));
    }
    limits[unknown] = rows;
    return self;
  }

  /// Remainders that may be expanded, each of which can bring in others.
  static constexpr int kMostDepth = 64;
  int depth = 0;
  IndexAnalysis analysis;
  function_ref<bool(Value)> isCommon;
  DenseMap<std::pair<const Atom *, int>, int> unknowns;
  /// The values that have an unknown on each side.
  DenseSet<Value> seen[2];
  /// The inequalities that come with each unknown.
  std::map<int, SmallVector<Row>> limits;
  SmallVector<Row> equalities, inequalities;
};

using IndexPair = std::pair<Value, Value>;

} // namespace

/// If `x / n` and `x % n` are equal on both sides, so is `x`. Presburger
/// arithmetic cannot say that for a symbolic `n`.
static void rejoinFusedAxes(SmallVectorImpl<IndexPair> &indices,
                            function_ref<bool(Value)> isCommon) {
  auto areParts = [&](Value high, Value low) {
    auto quotient = high.getDefiningOp<FloorDivOp>();
    auto remainder = low.getDefiningOp<FloorModOp>();
    IndexAnalysis analysis;
    return quotient && remainder &&
           llvm::equal(quotient->getOperands(), remainder->getOperands()) &&
           isCommon(quotient.getRhs()) &&
           analysis.getLeast(quotient.getRhs(), remainder) > 0;
  };
  auto getOperands = [](IndexPair pair, unsigned at) {
    return IndexPair(pair.first.getDefiningOp()->getOperand(at),
                     pair.second.getDefiningOp()->getOperand(at));
  };
  for (IndexPair &high : indices) {
    for (IndexPair &low : indices) {
      if (!areParts(high.first, low.first) ||
          !areParts(high.second, low.second) ||
          getOperands(high, 1).first != getOperands(high, 1).second)
        continue;
      high = getOperands(high, 0);
      indices.erase(&low);
      return rejoinFusedAxes(indices, isCommon);
    }
  }
}

bool tir::mayCollide(Operation *first, Operation *second,
                     const Relation &relation) {
  if (relation.differing.empty())
    return false;
  System system(relation.isCommon);
  std::optional<MutableOperandRange> left = getAccessIndices(first);
  std::optional<MutableOperandRange> right = getAccessIndices(second);
  auto getView = [](Operation *op) {
    return op->getOperand(isa<memref::LoadOp>(op) ? 0 : 1);
  };
  if (left && right && getView(first) == getView(second) &&
      isDistinctBuffer(getView(first))) {
    SmallVector<IndexPair> indices;
    for (auto [lhs, rhs] : llvm::zip(*left, *right))
      indices.emplace_back(lhs.get(), rhs.get());
    rejoinFusedAxes(indices, relation.isCommon);
    for (auto [lhs, rhs] : indices)
      system.addEquality(
          combine(system.translate(lhs, 0), system.translate(rhs, 1), -1));
  }

  auto getGrowth = [&](Value variable) {
    return combine(system.translate(variable, 1), system.translate(variable, 0),
                   -1);
  };
  if (relation.increasing)
    system.addInequality(offset(getGrowth(relation.increasing), -1));
  SmallVector<Row> growths = llvm::map_to_vector(relation.differing, getGrowth);
  system.addConditions(first, 0);
  system.addConditions(second, 1);
  return llvm::any_of(growths, [&](const Row &growth) {
    return system.mayHold(offset(growth, -1)) ||
           system.mayHold(offset(combine({}, growth, -1), -1));
  });
}

bool tir::hasDisjointWrites(Value buffer, ForOp loop) {
  if (!isOnlyAccessed(buffer))
    return false;
  SmallVector<Operation *> writes;
  for (Operation *user : buffer.getUsers())
    if (!isa<memref::LoadOp>(user) && loop->isAncestor(user))
      writes.push_back(user);
  if (writes.size() > kMostWrites)
    return false;
  auto isCommon = [&](Value value) { return isDefinedOutside(value, loop); };
  Value variable = loop.getInductionVar();
  for (auto [at, first] : llvm::enumerate(writes))
    for (Operation *second : ArrayRef(writes).drop_front(at))
      if (mayCollide(first, second, {isCommon, variable}))
        return false;
  return true;
}
