// Reading, simplifying and emitting index expressions.

#include "Analysis/IndexAnalysis.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mlir::tir;

/// Larger numbers count as overflow, which leaves room to add and negate.
constexpr int64_t kLargest = int64_t(1) << 61;

/// Expressions are trees, which can be exponentially larger than the ops that
/// they are read from. A larger one stays an opaque value.
constexpr size_t kMostAtoms = 128;
/// So does the far end of a chain of ops that would overflow the stack.
constexpr unsigned kDeepestRead = 256;

static bool isTooLarge(int64_t number) {
  return number > kLargest || number < -kLargest;
}

IndexExpr IndexExpr::operator+(const IndexExpr &other) const {
  IndexExpr sum = *this;
  auto add = [&](int64_t &to, int64_t amount) {
    sum.overflowed |= llvm::AddOverflow(to, amount, to) || isTooLarge(to);
  };
  sum.overflowed |= other.overflowed;
  add(sum.constant, other.constant);
  for (const Term &term : other.terms) {
    auto *at = llvm::partition_point(sum.terms, [&](const Term &existing) {
      return existing.atom->order < term.atom->order;
    });
    if (at == sum.terms.end() || at->atom != term.atom) {
      sum.terms.insert(at, term);
      continue;
    }
    add(at->factor, term.factor);
    if (at->factor == 0)
      sum.terms.erase(at);
  }
  return sum;
}

IndexExpr IndexExpr::operator*(int64_t factor) const {
  if (factor == 0)
    return 0;
  IndexExpr product = *this;
  auto scale = [&](int64_t &number) {
    product.overflowed |=
        llvm::MulOverflow(number, factor, number) || isTooLarge(number);
  };
  scale(product.constant);
  for (Term &term : product.terms)
    scale(term.factor);
  return product;
}

std::optional<int64_t> IndexExpr::getConstant() const {
  if (overflowed || !terms.empty())
    return std::nullopt;
  return constant;
}

size_t IndexExpr::getSize() const {
  size_t size = 0;
  for (const Term &term : terms)
    size += term.atom->size;
  return size;
}

int64_t IndexExpr::getFactor(const Atom *atom) const {
  for (const Term &term : terms)
    if (term.atom == atom)
      return term.factor;
  return 0;
}

bool IndexExpr::allValues(function_ref<bool(Value)> test) const {
  return llvm::all_of(terms, [&](const Term &term) {
    const Atom &atom = *term.atom;
    if (atom.kind == Atom::Leaf)
      return test(atom.value);
    return atom.lhs.allValues(test) && atom.rhs.allValues(test);
  });
}

std::optional<int64_t> IndexExpr::getStride(Value value) const {
  int64_t stride = 0;
  for (const Term &term : terms) {
    if (term.atom->value == value)
      stride = term.factor;
    else if (!IndexExpr(term.atom).allValues(
                 [&](Value other) { return other != value; }))
      return std::nullopt;
  }
  return stride;
}

IndexExpr IndexAnalysis::leaf(Value value) {
  if (const Atom *atom = leaves.lookup(value))
    return IndexExpr(atom);
  unsigned depth = 0;
  for (Operation *op = value.getParentBlock()->getParentOp(); op;
       op = op->getParentOp())
    ++depth;
  atoms.push_back({Atom::Leaf, value, 0, 0, {depth, atoms.size()}});
  return IndexExpr(leaves[value] = &atoms.back());
}

IndexExpr IndexAnalysis::intern(Atom::Kind kind, const IndexExpr &lhs,
                                const IndexExpr &rhs) {
  if (lhs.overflowed || rhs.overflowed)
    return lhs + rhs;
  for (const Atom &atom : atoms)
    if (atom.kind == kind && atom.lhs == lhs && atom.rhs == rhs)
      return IndexExpr(&atom);
  unsigned depth = 0;
  for (const IndexExpr *operand : {&lhs, &rhs})
    if (!operand->terms.empty())
      depth = std::max(depth, operand->terms.back().atom->order.first);
  atoms.push_back({kind, Value(), lhs, rhs, {depth, atoms.size()}});
  return IndexExpr(&atoms.back());
}

IndexExpr IndexAnalysis::read(OpFoldResult operand) {
  if (std::optional<int64_t> constant = getConstantIntValue(operand))
    if (!isTooLarge(*constant) || isa<Attribute>(operand))
      return IndexExpr(*constant) * 1;
  auto value = cast<Value>(operand);
  if (auto found = known.find(value); found != known.end())
    return found->second;
  llvm::SaveAndRestore deeper(readDepth, readDepth + 1);
  IndexExpr expr =
      readDepth > kDeepestRead ? leaf(value) : readOperation(value);
  bool isOpaque = expr.overflowed || expr.getSize() > kMostAtoms;
  return known[value] = isOpaque ? leaf(value) : expr;
}

IndexExpr IndexAnalysis::readOperation(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.getType().isIndex() ||
      !isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::MinSIOp,
           arith::MaxSIOp, FloorDivOp, FloorModOp>(op) ||
      op->hasAttr("is_unsigned"))
    return leaf(value);

  IndexExpr lhs = read(op->getOperand(0)), rhs = read(op->getOperand(1));
  if (isa<arith::AddIOp>(op))
    return lhs + rhs;
  if (isa<arith::SubIOp>(op))
    return lhs - rhs;
  // Sums and products wrap alike however they are arranged, but these do not.
  if (!isa<arith::MulIOp>(op)) {
    lhs = mayHaveWrapped(lhs, op) ? leaf(op->getOperand(0)) : lhs;
    rhs = mayHaveWrapped(rhs, op) ? leaf(op->getOperand(1)) : rhs;
  }
  if (isa<arith::MinSIOp>(op))
    return min(lhs, rhs);
  if (isa<arith::MaxSIOp>(op))
    return max(lhs, rhs);

  std::optional<int64_t> constant = rhs.getConstant();
  if (isa<arith::MulIOp>(op)) {
    if (constant)
      return lhs * *constant;
    return lhs.getConstant() ? rhs * lhs.constant : leaf(value);
  }
  if (constant.value_or(0) <= 0)
    return leaf(value);
  return isa<FloorDivOp>(op) ? div(lhs, *constant) : mod(lhs, *constant);
}

/// Splits `expr` into `divisor * whole + rest`, term by term.
static std::pair<IndexExpr, IndexExpr> splitMultiples(const IndexExpr &expr,
                                                      int64_t divisor) {
  IndexExpr whole = llvm::divideFloorSigned(expr.constant, divisor);
  IndexExpr rest = llvm::mod(expr.constant, divisor);
  for (auto [atom, factor] : expr.terms) {
    if (factor % divisor == 0)
      whole.terms.push_back({atom, factor / divisor});
    else
      rest.terms.push_back({atom, factor});
  }
  return {whole, rest};
}

IndexExpr IndexAnalysis::div(const IndexExpr &lhs, int64_t rhs) {
  if (lhs.overflowed)
    return lhs;
  auto [whole, rest] = splitMultiples(lhs, rhs);
  std::optional<int64_t> low = minimum(rest), high = maximum(rest);
  if (low && high &&
      llvm::divideFloorSigned(*low, rhs) == llvm::divideFloorSigned(*high, rhs))
    return whole + llvm::divideFloorSigned(*low, rhs);

  // (g * a + b) / (g * c) is a / c when b lies in [0, g).
  for (IndexExpr::Term term : rest.terms) {
    int64_t common = std::gcd(term.factor, rhs);
    if (common == 1)
      continue;
    auto [coarse, fine] = splitMultiples(rest, common);
    if (isNonNegative(fine) && isNonNegative(-fine + (common - 1)))
      return whole + div(coarse, rhs / common);
  }

  if (rest.terms.size() == 1 && rest.terms[0].factor == 1) {
    const Atom &inner = *rest.terms[0].atom;
    IndexExpr both = inner.rhs * rhs;
    if (inner.kind == Atom::Div && !both.overflowed)
      return whole + div(inner.lhs + inner.rhs * rest.constant, both.constant);
    // x % (a * b) / b is x / b % a, the form that `recombine` can join.
    if (inner.kind == Atom::Mod && rest.constant == 0 &&
        inner.rhs.constant % rhs == 0)
      return whole + mod(div(inner.lhs, rhs), inner.rhs.constant / rhs);
  }
  return whole + intern(Atom::Div, rest, rhs);
}

IndexExpr IndexAnalysis::mod(const IndexExpr &lhs, int64_t rhs) {
  if (lhs.overflowed)
    return lhs;
  IndexExpr rest = splitMultiples(lhs, rhs).second;
  IndexExpr quotient = div(rest, rhs);
  if (quotient.getConstant())
    return rest - quotient * rhs;

  // (g * a + b) % (g * c) is g * (a % c) + b when b lies in [0, g).
  for (IndexExpr::Term term : rest.terms) {
    int64_t common = std::gcd(term.factor, rhs);
    if (common == 1)
      continue;
    auto [coarse, fine] = splitMultiples(rest, common);
    if (isNonNegative(fine) && isNonNegative(-fine + (common - 1)))
      return mod(coarse, rhs / common) * common + fine;
  }
  return intern(Atom::Mod, rest, rhs);
}

IndexExpr IndexAnalysis::min(const IndexExpr &lhs, const IndexExpr &rhs) {
  if (isNonNegative(rhs - lhs))
    return lhs;
  return isNonNegative(lhs - rhs) ? rhs : intern(Atom::Min, lhs, rhs);
}

IndexExpr IndexAnalysis::max(const IndexExpr &lhs, const IndexExpr &rhs) {
  if (isNonNegative(lhs - rhs))
    return lhs;
  return isNonNegative(rhs - lhs) ? rhs : intern(Atom::Max, lhs, rhs);
}

IndexExpr IndexAnalysis::substitute(
    const IndexExpr &expr,
    function_ref<std::optional<IndexExpr>(Value)> replace) {
  IndexExpr sum = expr.constant;
  sum.overflowed = expr.overflowed;
  for (auto [atom, factor] : expr.terms) {
    if (atom->kind == Atom::Leaf) {
      sum = sum + replace(atom->value).value_or(IndexExpr(atom)) * factor;
      continue;
    }
    IndexExpr lhs = substitute(atom->lhs, replace);
    IndexExpr rhs = substitute(atom->rhs, replace);
    IndexExpr term = atom->kind == Atom::Div   ? div(lhs, rhs.constant)
                     : atom->kind == Atom::Mod ? mod(lhs, rhs.constant)
                     : atom->kind == Atom::Min ? min(lhs, rhs)
                                               : max(lhs, rhs);
    sum = sum + term * factor;
  }
  return sum;
}

IndexExpr IndexAnalysis::recombine(IndexExpr expr) {
  for (auto [atom, factor] : expr.terms) {
    if (atom->kind != Atom::Mod)
      continue;
    int64_t divisor = atom->rhs.constant;
    SmallVector<IndexExpr> quotients{div(atom->lhs, divisor)};
    // (a + x / c) / d may be there as (a * c + x) / (c * d).
    for (auto [inner, count] : atom->lhs.terms) {
      if (inner->kind != Atom::Div || count != 1)
        continue;
      int64_t scale = inner->rhs.constant;
      IndexExpr whole = (atom->lhs - IndexExpr(inner)) * scale + inner->lhs;
      if (auto both = (IndexExpr(divisor) * scale).getConstant())
        quotients.push_back(div(whole, *both));
    }
    auto isPresent = [&](IndexExpr::Term term) {
      return expr.getFactor(term.atom) == term.factor;
    };
    for (const IndexExpr &each : quotients) {
      IndexExpr quotient = each * divisor * factor;
      IndexExpr joined =
          expr - quotient + (atom->lhs - IndexExpr(atom)) * factor;
      if (!joined.overflowed && llvm::all_of(quotient.terms, isPresent))
        return recombine(joined);
    }
  }
  return expr;
}

Value IndexAnalysis::emit(OpBuilder &builder, Location loc,
                          const IndexExpr &expr, const IRMapping *mapping) {
  assert(!expr.overflowed && "cannot emit an expression that overflowed");
  auto constant = [&](int64_t number) -> Value {
    return arith::ConstantIndexOp::create(builder, loc, number);
  };
  auto emitAtom = [&](const Atom &atom) -> Value {
    if (atom.kind == Atom::Leaf)
      return mapping ? mapping->lookupOrDefault(atom.value) : atom.value;
    Value lhs = emit(builder, loc, atom.lhs, mapping);
    Value rhs = emit(builder, loc, atom.rhs, mapping);
    switch (atom.kind) {
    case Atom::Div:
      return FloorDivOp::create(builder, loc, lhs, rhs);
    case Atom::Mod:
      return FloorModOp::create(builder, loc, lhs, rhs);
    case Atom::Min:
      return arith::MinSIOp::create(builder, loc, lhs, rhs);
    default:
      return arith::MaxSIOp::create(builder, loc, lhs, rhs);
    }
  };

  // Outer terms come first, so that partial sums can leave inner loops.
  Value sum;
  for (auto [atom, factor] : expr.terms) {
    Value term = emitAtom(*atom);
    if (factor != 1)
      term = arith::MulIOp::create(builder, loc, term, constant(factor));
    sum = sum ? arith::AddIOp::create(builder, loc, sum, term) : term;
  }
  if (!sum)
    return constant(expr.constant);
  if (expr.constant == 0)
    return sum;
  return arith::AddIOp::create(builder, loc, sum, constant(expr.constant));
}
