// Model-based projection: each solution picks one conjunction out of the goal,
// whose shadow on the inputs is then excluded, until no solution is left. Only
// that last question must be right, so a poor shadow costs nothing but
// precision.

#include "Analysis/Dependence/Preconditions.h"
#include "IR/Tir.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::tir {
namespace {

constexpr int kMostShadows = 100;
/// Wide enough for a sum of products of two inputs.
constexpr unsigned kExactWidth = 128;
/// No buffer has more elements, so a larger stride comes back only by wrapping.
constexpr int64_t kLargestStride = int64_t{1} << 44;

/// Whether `sum` can be computed on entry to its function.
bool isGiven(const Unknowns &unknowns, const Linear &sum) {
  return !sum.overflowed && !unknowns.mentions(sum, [&](unsigned number) {
    const Unknown &unknown = unknowns[number];
    if (unknown.kind != Unknown::Input)
      return unknown.kind != Unknown::Product &&
             unknown.kind != Unknown::Quotient &&
             unknown.kind != Unknown::Choice;
    Value source = Value::getFromOpaquePointer(unknown.identity[0]);
    Type type = source.getType();
    return !isa<BlockArgument>(source) ||
           !isa<func::FuncOp>(source.getParentBlock()->getParentOp()) ||
           !source.getParentBlock()->isEntryBlock() ||
           !(unknown.identity[1] || type.isIndex() ||
             (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64));
  });
}

/// The comparisons by which `formula` holds at `sample`.
Formula getImplicant(const Formula &formula, const Sample &sample) {
  if (formula.kind == Formula::NonNegative || formula.kind == Formula::Zero)
    return formula;
  Formula all;
  for (const Formula &part : formula.parts) {
    if (formula.kind == Formula::All)
      all = all & getImplicant(part, sample);
    else if (part.holdsAt(sample))
      return getImplicant(part, sample);
  }
  return all;
}

/// The products of a given factor and a multiplier that is not. Where several
/// share the factor, as the two sides of a conflict do, their differences.
std::vector<Multiple> findStrides(const Unknowns &unknowns,
                                  ArrayRef<Product> products) {
  std::map<Linear, std::vector<Multiple>> byFactor;
  for (auto [unknown, lhs, rhs] : products) {
    if (isGiven(unknowns, lhs))
      std::swap(lhs, rhs);
    if (isGiven(unknowns, rhs) && !isGiven(unknowns, lhs))
      byFactor[rhs].push_back({lhs, rhs, Linear::of(unknown)});
  }
  std::vector<Multiple> strides;
  for (auto &[factor, multiples] : byFactor) {
    if (multiples.size() == 1)
      strides.push_back(multiples.front());
    for (auto [at, first] : llvm::enumerate(multiples))
      for (const Multiple &second : ArrayRef(multiples).take_front(at))
        strides.push_back({first.multiplier - second.multiplier, factor,
                           first.product - second.product});
  }
  return strides;
}

/// Whether the given factors of a product in `sum`, times `scale`, are so large
/// that it may wrap. The proofs are about whole numbers.
Formula hasHugeStride(Unknowns &unknowns, const Linear &sum,
                      const Linear &scale) {
  Formula wraps = Formula::of(false);
  for (auto [number, times] : sum.terms) {
    if (unknowns[number].kind != Unknown::Product)
      continue;
    Linear lhs = unknowns[number].operands[0];
    Linear rhs = unknowns[number].operands[1];
    if (isGiven(unknowns, lhs))
      std::swap(lhs, rhs);
    if (!isGiven(unknowns, rhs))
      continue;
    Linear stride = unknowns.multiply(scale * times, rhs);
    wraps = wraps | less(kLargestStride, stride) |
            less(stride, -kLargestStride) |
            hasHugeStride(unknowns, lhs, stride);
  }
  return wraps;
}

class Projection {
public:
  explicit Projection(Unknowns &unknowns) : unknowns(unknowns) {}

  Formula run(const Formula &goal) {
    std::vector<Multiple> strides =
        findStrides(unknowns, unknowns.pose(goal).products);
    Formula cases, shadows = Formula::of(false);
    for (auto &[multiplier, factor, product] : strides) {
      cases = cases & (equal(multiplier, 0) | !equal(multiplier, 0)) &
              (atMost(0, factor) | less(factor, 0));
      // The signs of several strides have too many cases.
      if (!(factor == strides.front().factor))
        shadows = shadows | less(factor, 0) | less(strides.front().factor, 0);
    }
    for (int round = 0; round < kMostShadows; ++round) {
      Formula whole = unknowns.pose(goal & cases).goal;
      Answer answer = solve(whole & lemmas & !shadows, {});
      if (!answer.isPossible)
        return shadows;
      if (!answer.sample)
        break;
      Formula rows = getImplicant(whole, *answer.sample);
      for (const Multiple &stride : strides)
        rows = rows & boundProduct(stride, rows, *answer.sample);
      shadows = shadows | dropImplied(castShadow(rows));
    }
    return {};
  }

private:
  Formula castShadow(const Formula &rows, const Linear &kept = 0) {
    return project(rows, [&](unsigned number) {
      return kept.getUnknown() == number ||
             isGiven(unknowns, Linear::of(number));
    });
  }

  /// Multiplies each bound of the multiplier by the factor.
  Formula boundProduct(const Multiple &stride, const Formula &rows,
                       const Sample &sample) {
    auto &[multiplier, factor, product] = stride;
    unsigned own = *unknowns.create({}).getUnknown();
    int64_t sign = atMost(0, factor).holdsAt(sample) ? 1 : -1;
    Formula bounds,
        shadow = castShadow(rows & equal(Linear::of(own), multiplier),
                            Linear::of(own));
    for (const Formula &row : shadow.getConjuncts()) {
      int64_t times = row.sum.getFactor(own);
      if (times == 0)
        continue;
      Linear scaled = product * times +
                      unknowns.multiply(row.sum.substitute(own, 0), factor);
      Formula bound = atMost(0, scaled * sign);
      lemmas = lemmas & (less(row.sum.substitute(own, multiplier), 0) |
                         less(factor * sign, 0) | bound);
      bounds = bounds & bound;
    }
    return bounds;
  }

  Formula dropImplied(const Formula &shadow) {
    ArrayRef<Formula> rows = shadow.getConjuncts();
    Formula kept;
    for (auto [at, row] : llvm::enumerate(rows)) {
      Formula others = kept;
      for (const Formula &later : rows.drop_front(at + 1))
        others = others & later;
      if (solve(others & !row, {}).isPossible)
        kept = kept & row;
    }
    return kept;
  }

  Unknowns &unknowns;
  /// Laws of products, which hold everywhere.
  Formula lemmas;
};

class FormulaEmitter {
public:
  FormulaEmitter(ImplicitLocOpBuilder &builder, const Unknowns &unknowns)
      : builder(builder), unknowns(unknowns),
        wide(builder.getIntegerType(kExactWidth)) {}

  Value emit(const Formula &formula) {
    if (formula.kind == Formula::NonNegative || formula.kind == Formula::Zero)
      return arith::CmpIOp::create(builder,
                                   formula.kind == Formula::Zero
                                       ? arith::CmpIPredicate::eq
                                       : arith::CmpIPredicate::sge,
                                   emit(formula.sum), emit(Linear(0)));
    bool isAll = formula.kind == Formula::All;
    Value total =
        arith::ConstantOp::create(builder, builder.getBoolAttr(isAll));
    for (const Formula &part : formula.parts)
      total = isAll ? builder.createOrFold<arith::AndIOp>(emit(part), total)
                    : builder.createOrFold<arith::OrIOp>(emit(part), total);
    return total;
  }

private:
  Value emit(const Linear &sum) {
    Value total = arith::ConstantOp::create(
        builder, builder.getIntegerAttr(wide, APInt(kExactWidth, sum.constant,
                                                    /*isSigned=*/true)));
    for (auto [number, factor] : sum.terms) {
      if (!values.contains(number)) {
        Value value = emit(unknowns[number]);
        values[number] = value;
      }
      total = builder.createOrFold<arith::AddIOp>(
          builder.createOrFold<arith::MulIOp>(values[number],
                                              emit(Linear(factor))),
          total);
    }
    return total;
  }

  Value emit(const Unknown &unknown) {
    auto convert = [&](Type type, Value value) {
      return getValueOrCreateCastToIndexLike(builder, builder.getLoc(), type,
                                             value);
    };
    if (unknown.kind == Unknown::Input) {
      Value source = Value::getFromOpaquePointer(unknown.identity[0]);
      if (auto axis = reinterpret_cast<intptr_t>(unknown.identity[1]))
        source = memref::DimOp::create(builder, source, axis - 1);
      return convert(wide, source);
    }
    Value lhs = emit(unknown.operands[0]), rhs = emit(unknown.operands[1]);
    if (unknown.kind == Unknown::Choice)
      return arith::SelectOp::create(builder, emit(unknown.guard), lhs, rhs);
    if (unknown.kind == Unknown::Product)
      return arith::MulIOp::create(builder, lhs, rhs);
    // The program itself divides these, in 64 bits at most.
    Type word = builder.getI64Type();
    return convert(wide, FloorDivOp::create(builder, convert(word, lhs),
                                            convert(word, rhs)));
  }

  ImplicitLocOpBuilder &builder;
  const Unknowns &unknowns;
  Type wide;
  DenseMap<unsigned, Value> values;
};

} // namespace

Formula projectOnInputs(Unknowns &unknowns, const Formula &goal) {
  Formula shadows = Projection(unknowns).run(goal);
  for (const Product &product : unknowns.pose(goal).products)
    shadows = shadows | hasHugeStride(unknowns, Linear::of(product.unknown), 1);
  return shadows;
}

Value emitFormula(ImplicitLocOpBuilder &builder, const Unknowns &unknowns,
                  const Formula &formula) {
  return FormulaEmitter(builder, unknowns).emit(formula);
}

} // namespace mlir::tir
