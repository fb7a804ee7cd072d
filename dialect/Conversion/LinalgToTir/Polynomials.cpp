#include "Conversion/LinalgToTir/Polynomials.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::tir::from_linalg {

/// Past these, a value is an unknown of its own.
constexpr size_t kMostMonomials = 16, kHighestDegree = 8;
constexpr unsigned kDeepestSize = 200;

static Polynomial toPolynomial(int64_t number) {
  Polynomial constant;
  if (number)
    constant[{}] = number;
  return constant;
}

static Polynomial addTimes(Polynomial sum, const Polynomial &more,
                           int64_t times) {
  for (const auto &[monomial, factor] : more)
    if ((sum[monomial] += factor * times) == 0)
      sum.erase(monomial);
  return sum;
}

Polynomial multiply(const Polynomial &lhs, const Polynomial &rhs) {
  Polynomial product;
  for (const auto &[left, a] : lhs)
    for (const auto &[right, b] : rhs) {
      std::vector<unsigned> both;
      std::merge(left.begin(), left.end(), right.begin(), right.end(),
                 std::back_inserter(both));
      if ((product[both] += a * b) == 0)
        product.erase(both);
    }
  return product;
}

/// The quotient, if the divisor is one positive term that leaves no remainder.
static std::optional<Polynomial> divideExactly(const Polynomial &dividend,
                                               const Polynomial &divisor) {
  if (divisor.size() != 1)
    return std::nullopt;
  const auto &[part, number] = *divisor.begin();
  auto step = static_cast<int64_t>(number);
  Polynomial quotient;
  for (const auto &[whole, factor] : dividend) {
    std::vector<unsigned> rest;
    std::set_difference(whole.begin(), whole.end(), part.begin(), part.end(),
                        std::back_inserter(rest));
    if (step < 1 || static_cast<int64_t>(factor) % step != 0 ||
        rest.size() + part.size() != whole.size())
      return std::nullopt;
    quotient[rest] = static_cast<int64_t>(factor) / step;
  }
  return quotient;
}

Polynomial SizeAlgebra::makeUnknown(Value value, bool isModest,
                                    bool isNonNegative) {
  Polynomial unknown;
  unknown[{static_cast<unsigned>(unknowns.size())}] = 1;
  unknowns.push_back({value, isModest, isNonNegative});
  return unknown;
}

Polynomial SizeAlgebra::read(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  bool isWide = value.getType().isIndex() || value.getType().isInteger(64);
  ++depth;
  Polynomial result =
      isWide && op && op->getNumResults() == 1 && depth < kDeepestSize
          ? readResult(op)
          : makeUnknown(value);
  --depth;
  if (result.size() > kMostMonomials ||
      llvm::any_of(result, [](const auto &term) {
        return term.first.size() > kHighestDegree;
      }))
    result = makeUnknown(value);
  return known[value] = result;
}

Polynomial SizeAlgebra::readResult(Operation *op) {
  Value value = op->getResult(0);
  if (std::optional<int64_t> number = getConstantIntValue(value))
    return toPolynomial(*number);
  if (isa<memref::DimOp>(op))
    return makeUnknown(value, true, true);
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op)) {
    Type from = op->getOperand(0).getType();
    return from.isIndex() || from.isInteger(64) ? read(op->getOperand(0))
                                                : makeUnknown(value);
  }
  bool divides = isa<arith::DivSIOp, arith::FloorDivSIOp, FloorDivOp>(op);
  if (!divides && !isa<arith::AddIOp, arith::SubIOp, arith::MulIOp,
                       arith::MinSIOp, arith::MaxSIOp, arith::SelectOp>(op))
    return makeUnknown(value);

  OperandRange operands = op->getOperands().take_back(2);
  Polynomial lhs = read(operands[0]), rhs = read(operands[1]);
  if (isa<arith::MulIOp>(op))
    return multiply(lhs, rhs);
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return addTimes(lhs, rhs, isa<arith::AddIOp>(op) ? 1 : -1);
  if (!isModest(lhs) || !isModest(rhs))
    return makeUnknown(value);
  bool areBoth = isNonNegative(lhs) && isNonNegative(rhs);
  if (divides) {
    // A `tir.floordiv` by zero is 0, where the others are undefined.
    bool mayCancel = !isa<FloorDivOp>(op) || getConstantIntValue(operands[1]);
    if (auto quotient = divideExactly(lhs, rhs);
        quotient && mayCancel && areBoth)
      return *quotient;
    return makeUnknown(value, true, areBoth);
  }
  if (isa<arith::SelectOp>(op))
    return lhs == rhs ? lhs : makeUnknown(value, true, areBoth);
  bool isMaximum = isa<arith::MaxSIOp>(op);
  if (isNonNegative(addTimes(lhs, rhs, -1)))
    return isMaximum ? lhs : rhs;
  if (isNonNegative(addTimes(rhs, lhs, -1)))
    return isMaximum ? rhs : lhs;
  bool isEither = isNonNegative(lhs) || isNonNegative(rhs);
  return makeUnknown(value, true, isMaximum ? isEither : areBoth);
}

bool SizeAlgebra::isModest(const Polynomial &polynomial) const {
  return llvm::all_of(polynomial, [&](const auto &term) {
    return llvm::isInt<32>(static_cast<int64_t>(term.second)) &&
           llvm::all_of(term.first,
                        [&](unsigned at) { return unknowns[at].isModest; });
  });
}

bool SizeAlgebra::isNonNegative(const Polynomial &polynomial) const {
  return isModest(polynomial) &&
         llvm::all_of(polynomial, [&](const auto &term) {
           return static_cast<int64_t>(term.second) > 0 &&
                  llvm::all_of(term.first, [&](unsigned at) {
                    return unknowns[at].isNonNegative;
                  });
         });
}

bool SizeAlgebra::isUnknown(const Polynomial &polynomial, Value value) const {
  if (polynomial.size() != 1)
    return false;
  const std::vector<unsigned> &monomial = polynomial.begin()->first;
  return monomial.size() == 1 && unknowns[monomial.front()].value == value;
}

std::optional<bool> SizeAlgebra::decide(arith::CmpIOp cmp) {
  Polynomial lhs = read(cmp.getLhs()), rhs = read(cmp.getRhs());
  auto holdsFor = [&](uint64_t left, uint64_t right) {
    return arith::applyCmpPredicate(cmp.getPredicate(), APInt(8, left),
                                    APInt(8, right));
  };
  if (lhs == rhs)
    return holdsFor(0, 0);
  bool isUnsigned = cmp.getPredicate() > arith::CmpIPredicate::sge;
  if (!isModest(lhs) || !isModest(rhs) ||
      (isUnsigned && !(isNonNegative(lhs) && isNonNegative(rhs))))
    return std::nullopt;
  for (bool isAbove : {true, false}) {
    Polynomial gap = isAbove ? addTimes(lhs, rhs, -1) : addTimes(rhs, lhs, -1);
    bool holds = holdsFor(isAbove, !isAbove);
    bool mayTie = gap.count({}) == 0;
    if (isNonNegative(gap) && (!mayTie || holds == holdsFor(0, 0)))
      return holds;
  }
  return std::nullopt;
}

Value SizeAlgebra::emit(OpBuilder &builder, Location loc,
                        const Polynomial &polynomial) {
  auto constant = [&](uint64_t number) -> Value {
    return arith::ConstantIndexOp::create(builder, loc,
                                          static_cast<int64_t>(number));
  };
  Value sum;
  for (const auto &[monomial, factor] : llvm::reverse(polynomial)) {
    Value term = constant(1);
    for (unsigned at : monomial) {
      Value next = unknowns[at].value;
      if (!next.getType().isIndex())
        next = arith::IndexCastOp::create(builder, loc, term.getType(), next);
      term = builder.createOrFold<arith::MulIOp>(loc, term, next);
    }
    term = builder.createOrFold<arith::MulIOp>(loc, term, constant(factor));
    sum = sum ? builder.createOrFold<arith::AddIOp>(loc, sum, term) : term;
  }
  return sum ? sum : constant(0);
}

} // namespace mlir::tir::from_linalg
