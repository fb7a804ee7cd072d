// Bounds of index expressions, from loop ranges and enclosing conditions.

#include "Analysis/IndexAnalysis.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mlir::tir;

using Predicate = arith::CmpIPredicate;

/// Substitutions that one question may try.
constexpr int kFuel = 400;
/// Values that `isModest` looks at.
constexpr size_t kMostParts = 1000;

static bool keepNothing(Value) { return false; }

SetVector<Value> tir::getInputs(Operation *op) {
  SetVector<Value> inputs(llvm::from_range, op->getOperands());
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (isDefinedOutside(operand, op))
        inputs.insert(operand);
  });
  return inputs;
}

SetVector<Value> tir::getSources(ValueRange values) {
  SetVector<Value> sources(llvm::from_range, values);
  for (size_t at = 0; at < sources.size(); ++at) {
    Value value = sources[at];
    if (Operation *op = value.getDefiningOp())
      sources.insert_range(getInputs(op));
    else if (auto block =
                 dyn_cast<BlockOp>(value.getParentBlock()->getParentOp()))
      sources.insert(
          block.getBindings()[cast<BlockArgument>(value).getArgNumber()]);
  }
  return sources;
}

SmallVector<Value> tir::getConjuncts(Value condition) {
  SetVector<Value> seen;
  SmallVector<Value> conjuncts, pending{condition};
  while (!pending.empty()) {
    Value next = pending.pop_back_val();
    if (!seen.insert(next))
      continue;
    if (auto both = next.getDefiningOp<arith::AndIOp>())
      pending.append({both.getRhs(), both.getLhs()});
    else
      conjuncts.push_back(next);
  }
  return conjuncts;
}

void tir::splitCondition(Value condition, bool holds,
                         SmallVectorImpl<std::pair<Value, bool>> &parts) {
  DenseSet<std::pair<Value, unsigned>> seen;
  SmallVector<std::pair<Value, bool>> pending{{condition, holds}};
  while (!pending.empty()) {
    auto [next, value] = pending.pop_back_val();
    if (!seen.insert({next, value}).second)
      continue;
    Operation *op = next.getDefiningOp();
    if (value ? isa_and_nonnull<arith::AndIOp>(op)
              : isa_and_nonnull<arith::OrIOp>(op))
      pending.append({{op->getOperand(1), value}, {op->getOperand(0), value}});
    else if (isa_and_nonnull<arith::XOrIOp>(op) &&
             matchPattern(op->getOperand(1), m_One()))
      pending.emplace_back(op->getOperand(0), !value);
    else
      parts.emplace_back(next, value);
  }
}

SmallVector<std::pair<Value, bool>> tir::getEnclosingConditions(Operation *op) {
  SmallVector<std::pair<Value, bool>> parts;
  for (; op; op = op->getParentOp())
    if (auto branch = dyn_cast_or_null<scf::IfOp>(op->getParentOp()))
      splitCondition(branch.getCondition(),
                     op->getBlock() == branch.thenBlock(), parts);
  return parts;
}

IndexAnalysis::IndexAnalysis(Operation *context) { assumeEnclosing(context); }

void IndexAnalysis::setContext(Operation *context) {
  facts.clear();
  known.clear();
  assumeEnclosing(context);
  // A fact about a fused loop also bounds its outer parts, which may be all
  // that is left of it after a division.
  for (size_t at = 0; at < facts.size(); ++at) {
    if (facts[at].terms.size() < 2)
      continue;
    auto [atom, factor] =
        *llvm::min_element(facts[at].terms, [](auto lhs, auto rhs) {
          return std::abs(lhs.factor) < std::abs(rhs.factor);
        });
    if (atom->kind != Atom::Leaf || !ForOp::getOwnerOf(atom->value))
      continue;
    IndexExpr bound = boundLeaf(atom->value, factor > 0).front();
    IndexExpr rest = facts[at] + (bound - IndexExpr(atom)) * factor;
    int64_t common = 0;
    for (IndexExpr::Term term : rest.terms)
      common = std::gcd(common, term.factor);
    if (bound.getConstant() && !rest.overflowed)
      facts.push_back(div(rest, common));
  }
}

void IndexAnalysis::assumeEnclosing(Operation *context) {
  for (auto [condition, holds] : getEnclosingConditions(context))
    if (auto cmp = condition.getDefiningOp<arith::CmpIOp>())
      if (std::optional<IndexExpr> margin = readInequality(cmp))
        facts.push_back(holds ? *margin : -*margin - 1);
}

/// Whether `value` may be any 64-bit number, whatever its operands are.
static bool isData(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op)
    return isParameter(value) ||
           isa<scf::WhileOp>(value.getParentBlock()->getParentOp()) ||
           (scf::getForInductionVarOwner(value) &&
            cast<BlockArgument>(value).getArgNumber() > 0);
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return getElementTypeOrSelf(op->getOperand(0)).getIntOrFloatBitWidth() > 32;
  if (std::optional<int64_t> number = getConstantIntValue(value))
    return (IndexExpr(*number) * 1).overflowed;
  return !isa<scf::IfOp>(op) &&
         (op->getNumRegions() > 0 || !isMemoryEffectFree(op));
}

/// Whether `expr` grows with `value`, or against it, without limit.
static bool follows(const IndexExpr &expr, Value value) {
  return llvm::any_of(expr.terms, [&](IndexExpr::Term term) {
    return term.atom->value == value ||
           (term.atom->kind == Atom::Div && follows(term.atom->lhs, value));
  });
}

bool IndexAnalysis::isModest(Value value, Operation *user) {
  // A loop that ends counts to something modest.
  auto isCounted = [&](Value part) {
    for (auto loop = user->getParentOfType<ForOp>(); loop;
         loop = loop->getParentOfType<ForOp>())
      if (follows(read(loop.getExtent()), part))
        return true;
    return false;
  };
  if (!value.getDefiningOp() && !isData(value))
    return true;
  SetVector<Value> parts;
  parts.insert(value);
  for (size_t next = 0; next < parts.size(); ++next) {
    Value part = parts[next];
    Operation *op = part.getDefiningOp();
    bool isRaw = isData(part);
    if (!isRaw &&
        (!op || isa<memref::DimOp>(op) || matchPattern(op, m_Constant())))
      continue;
    if (modest.contains(part) ||
        llvm::any_of(part.getUsers(), llvm::IsaPred<MatchShapeOp>) ||
        isCounted(part))
      continue;
    if (isRaw || parts.size() > kMostParts)
      return false;
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      unsigned at = cast<OpResult>(part).getResultNumber();
      parts.insert(branch.thenYield().getOperand(at));
      parts.insert(branch.elseYield().getOperand(at));
      continue;
    }
    // A remainder is less than its divisor.
    for (Value operand : op->getOperands().drop_front(isa<FloorModOp>(op)))
      if (operand.getType().isIndex())
        parts.insert(operand);
  }
  return true;
}

bool IndexAnalysis::mayHaveWrapped(const IndexExpr &expr, Operation *user) {
  return llvm::any_of(expr.terms, [&](IndexExpr::Term term) {
    const Atom &atom = *term.atom;
    int64_t room = atom.kind == Atom::Div ? atom.rhs.constant : 1;
    return atom.kind != Atom::Mod && std::abs(term.factor) > room &&
           !IndexExpr(&atom).allValues(
               [&](Value value) { return isModest(value, user); }) &&
           !(minimum(IndexExpr(&atom)) && maximum(IndexExpr(&atom)));
  });
}

bool IndexAnalysis::isSafeFromOverflow(const IndexExpr &expr, Operation *user) {
  auto isSmall = [&](Value value) { return isModest(value, user); };
  if (expr.allValues(isSmall))
    return true;
  // A remainder or a clamp of any number is exact if nothing is added to it.
  std::function<bool(const IndexExpr &)> isExact = [&](const IndexExpr &part) {
    if (part.allValues(isSmall))
      return true;
    const Atom &atom = *part.terms.back().atom;
    return part == IndexExpr(&atom) &&
           (atom.kind == Atom::Leaf || atom.kind == Atom::Mod ||
            (isExact(atom.lhs) && isExact(atom.rhs)));
  };
  return llvm::all_of(expr.terms, [&](IndexExpr::Term term) {
    return isExact(IndexExpr(term.atom));
  });
}

/// Whether `extent` is at most 0 whenever `size` is 0.
bool IndexAnalysis::vanishesWith(const IndexExpr &extent, Value size) {
  std::function<bool(const IndexExpr &, int64_t)> isAtMost =
      [&](const IndexExpr &expr, int64_t most) {
        if (expr.terms.size() != 1 || expr.terms[0].factor < 0 ||
            expr.constant > most)
          return false;
        const Atom &atom = *expr.terms[0].atom;
        if (atom.kind == Atom::Div)
          return isAtMost(atom.lhs, atom.rhs.constant - 1);
        if (atom.kind != Atom::Leaf || atom.value == size)
          return atom.value == size;
        auto product = atom.value.getDefiningOp<arith::MulIOp>();
        auto isZero = [&](Value factor) {
          return isAtMost(read(factor), 0) && isNonNegative(read(factor));
        };
        return product && llvm::any_of(product.getOperands(), isZero);
      };
  return isAtMost(extent, 0);
}

int64_t IndexAnalysis::getLeast(Value value, Operation *user) {
  IndexExpr expr = read(value);
  int64_t least = std::max<int64_t>(minimum(expr).value_or(-1), -1);
  if (least != 0 || expr.terms.size() != 1)
    return least;
  const Atom *atom = expr.terms[0].atom;
  if (expr.terms[0].factor < 0)
    return 0;
  // A count of tiles is positive where the size is.
  if (atom->kind == Atom::Div && atom->lhs.terms.size() == 1 &&
      atom->lhs.terms[0].factor == 1 &&
      atom->lhs.constant == atom->rhs.constant - 1)
    atom = atom->lhs.terms[0].atom;
  if (atom->kind != Atom::Leaf || !isNonNegative(IndexExpr(atom)))
    return 0;
  if (auto product = atom->value.getDefiningOp<arith::MulIOp>())
    return getLeast(product.getLhs(), user) > 0 &&
           getLeast(product.getRhs(), user) > 0;
  for (Operation *op = user->getParentOp(); op; op = op->getParentOp()) {
    auto loop = dyn_cast<ForOp>(op);
    auto lowered = dyn_cast<scf::ForOp>(op);
    auto grid = dyn_cast<scf::ParallelOp>(op);
    IndexExpr extent =
        loop ? read(loop.getExtent())
        : lowered
            ? read(lowered.getUpperBound()) - read(lowered.getLowerBound())
        : grid ? read(grid.getUpperBound()[0]) - read(grid.getLowerBound()[0])
               : 1;
    if (vanishesWith(extent, atom->value))
      return 1;
  }
  for (auto [condition, holds] : getEnclosingConditions(user)) {
    auto cmp = condition.getDefiningOp<arith::CmpIOp>();
    if (holds && cmp && cmp.getPredicate() == Predicate::slt &&
        vanishesWith(read(cmp.getRhs()), atom->value) &&
        isNonNegative(read(cmp.getLhs())))
      return 1;
  }
  return 0;
}

std::optional<IndexExpr> IndexAnalysis::readInequality(arith::CmpIOp cmp) {
  if (!cmp.getLhs().getType().isIndex())
    return std::nullopt;
  IndexExpr excess = read(cmp.getLhs()) - read(cmp.getRhs());
  if (!excess.allValues([&](Value value) { return isModest(value, cmp); }))
    return std::nullopt;
  std::optional<IndexExpr> margin;
  switch (cmp.getPredicate()) {
  case Predicate::sge:
    margin = excess;
    break;
  case Predicate::sgt:
    margin = excess - 1;
    break;
  case Predicate::sle:
    margin = -excess;
    break;
  case Predicate::slt:
    margin = -excess - 1;
    break;
  case Predicate::eq:
  case Predicate::ne:
    // At the end of a range, equality is an ordering.
    if (isNonNegative(-excess))
      excess = -excess;
    if (isNonNegative(excess))
      margin = cmp.getPredicate() == Predicate::eq ? -excess : excess - 1;
    break;
  default:
    break;
  }
  return margin && !margin->overflowed ? margin : std::nullopt;
}

std::optional<bool> IndexAnalysis::decide(arith::CmpIOp cmp) {
  std::optional<IndexExpr> margin = readInequality(cmp);
  if (margin && isNonNegative(*margin))
    return true;
  if (margin && isNonNegative(-*margin - 1))
    return false;
  return std::nullopt;
}

SmallVector<IndexExpr> IndexAnalysis::boundLeaf(Value value, bool upper) {
  if (ForOp loop = ForOp::getOwnerOf(value)) {
    IndexExpr first = read(loop.getMin());
    return {upper ? first + read(loop.getExtent()) - 1 : first};
  }
  if (scf::ForOp loop = scf::getForInductionVarOwner(value);
      loop && value == loop.getInductionVar() && !loop.getUnsignedCmp())
    return {upper ? read(loop.getUpperBound()) - 1
                  : read(loop.getLowerBound())};
  if (scf::ParallelOp loop = scf::getParallelForInductionVarOwner(value)) {
    unsigned axis = cast<BlockArgument>(value).getArgNumber();
    return {upper ? read(loop.getUpperBound()[axis]) - 1
                  : read(loop.getLowerBound()[axis])};
  }

  Operation *op = value.getDefiningOp();
  if (isa_and_nonnull<memref::DimOp>(op) && !upper)
    return {0};
  if (!isa_and_nonnull<arith::MulIOp, FloorDivOp, FloorModOp>(op) ||
      !value.getType().isIndex())
    return {};

  IndexExpr lhs = read(op->getOperand(0)), rhs = read(op->getOperand(1));
  int64_t leastLhs = minimum(lhs).value_or(-1);
  int64_t leastRhs = isa<FloorModOp>(op) ? getLeast(op->getOperand(1), op)
                                         : minimum(rhs).value_or(-1);
  if (isa<FloorModOp>(op) && leastRhs > 0)
    return {upper ? rhs - 1 : 0};
  if (isa<FloorModOp>(op) && leastRhs == 0)
    return {upper ? rhs : 0};
  if (leastLhs < 0 || leastRhs < 0 || isa<FloorModOp>(op))
    return {};
  if (isa<FloorDivOp>(op))
    return {upper ? lhs : 0};
  if (!isModest(value, op))
    return {};
  if (!upper)
    return {IndexExpr(leastLhs) * leastRhs};
  if (std::optional<int64_t> most = maximum(lhs))
    return {rhs * *most};
  if (std::optional<int64_t> most = maximum(rhs))
    return {lhs * *most};
  return {};
}

/// Upper bounds of `term` that are free of its atom.
SmallVector<IndexExpr> IndexAnalysis::boundTerm(IndexExpr::Term term,
                                                ValueTest keep) {
  const Atom &atom = *term.atom;
  bool upper = term.factor > 0;
  SmallVector<IndexExpr> bounds;
  switch (atom.kind) {
  case Atom::Leaf:
    bounds = boundLeaf(atom.value, upper);
    break;
  case Atom::Mod:
    bounds.push_back(upper ? atom.rhs - 1 : 0);
    break;
  case Atom::Div:
    for (const IndexExpr &bound :
         upper ? upperBounds(atom.lhs, keep) : lowerBounds(atom.lhs, keep))
      bounds.push_back(div(bound, atom.rhs.constant));
    break;
  case Atom::Min:
  case Atom::Max:
    if (upper == (atom.kind == Atom::Min))
      bounds = {atom.lhs, atom.rhs};
    break;
  }
  for (IndexExpr &bound : bounds)
    bound = bound * term.factor;

  // c * (x / c) lies in (x - c, x], and there x can cancel with other terms.
  if (atom.kind == Atom::Div && term.factor % atom.rhs.constant == 0)
    bounds.push_back((upper ? atom.lhs : atom.lhs - atom.rhs + 1) *
                     (term.factor / atom.rhs.constant));

  for (const IndexExpr &fact : facts) {
    if (fact.terms.empty() || fact.terms.back().atom != &atom)
      continue;
    int64_t factor = fact.terms.back().factor;
    if (term.factor % factor == 0 && (factor > 0) != upper)
      bounds.push_back(IndexExpr(&atom) * term.factor -
                       fact * (term.factor / factor));
  }
  return bounds;
}

void IndexAnalysis::collectUpperBounds(const IndexExpr &expr, ValueTest keep,
                                       SmallVectorImpl<IndexExpr> &bounds) {
  if (expr.overflowed)
    return;
  auto innermost =
      llvm::find_if(llvm::reverse(expr.terms), [&](IndexExpr::Term term) {
        return !IndexExpr(term.atom).allValues(keep);
      });
  if (innermost == expr.terms.rend()) {
    if (!llvm::is_contained(bounds, expr))
      bounds.push_back(expr);
    return;
  }
  if (--fuel < 0)
    return;

  auto [atom, factor] = *innermost;
  IndexExpr rest = expr - IndexExpr(atom) * factor;
  for (const IndexExpr &bound : boundTerm(*innermost, keep))
    collectUpperBounds(rest + bound, keep, bounds);

  // Either operand may be the one that counts, so cover both.
  if (atom->kind == (factor > 0 ? Atom::Max : Atom::Min)) {
    SmallVector<IndexExpr> left = upperBounds(rest + atom->lhs * factor, keep);
    SmallVector<IndexExpr> right = upperBounds(rest + atom->rhs * factor, keep);
    for (const IndexExpr &lhs : left)
      for (const IndexExpr &rhs : right)
        if (std::optional<int64_t> gap = (lhs - rhs).getConstant())
          collectUpperBounds(*gap > 0 ? lhs : rhs, keep, bounds);
  }
}

SmallVector<IndexExpr> IndexAnalysis::upperBounds(const IndexExpr &expr,
                                                  ValueTest keep) {
  if (nesting == 0)
    fuel = kFuel;
  llvm::SaveAndRestore nested(nesting, nesting + 1);
  SmallVector<IndexExpr> bounds;
  collectUpperBounds(expr, keep, bounds);
  // A condition on `x % c` bounds `x` once that is `c * (x / c) + x % c`.
  for (size_t at = 0; at < facts.size() && nesting == 1; ++at) {
    const Atom *rest =
        facts[at].terms.size() == 1 ? facts[at].terms[0].atom : nullptr;
    if (!rest || rest->kind != Atom::Mod || rest->lhs.terms.empty())
      continue;
    auto [atom, unit] = rest->lhs.terms.back();
    int64_t factor = expr.getFactor(atom), divisor = rest->rhs.constant;
    if (factor != 0 && factor % unit == 0)
      collectUpperBounds(expr + (div(rest->lhs, divisor) * divisor +
                                 IndexExpr(rest) - rest->lhs) *
                                    (factor / unit),
                         keep, bounds);
  }
  return bounds;
}

SmallVector<IndexExpr> IndexAnalysis::lowerBounds(const IndexExpr &expr,
                                                  ValueTest keep) {
  return llvm::map_to_vector(upperBounds(-expr, keep),
                             [](const IndexExpr &bound) { return -bound; });
}

std::optional<int64_t> IndexAnalysis::maximum(const IndexExpr &expr) {
  std::optional<int64_t> tightest;
  for (const IndexExpr &bound : upperBounds(expr, keepNothing))
    tightest = std::min(bound.constant, tightest.value_or(bound.constant));
  return tightest;
}

std::optional<int64_t> IndexAnalysis::minimum(const IndexExpr &expr) {
  std::optional<int64_t> negated = maximum(-expr);
  return negated ? std::optional(-*negated) : std::nullopt;
}

bool IndexAnalysis::isNonNegative(const IndexExpr &expr) {
  return minimum(expr).value_or(-1) >= 0;
}
