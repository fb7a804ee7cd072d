// What the approximations of math functions are written with.

#ifndef TIR_TRANSFORMS_COMMON_MATHBUILDER_H
#define TIR_TRANSFORMS_COMMON_MATHBUILDER_H

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::tir {

/// `type`, a scalar or a vector, with other elements.
inline Type withElements(Type type, Type element) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.clone(element) : element;
}

/// Emits arithmetic on one type: `f32`, `f64` or a vector of them.
class MathBuilder {
public:
  using Predicate = arith::CmpFPredicate;

  /// A value, or a number that becomes a constant.
  struct Operand {
    Operand(Value value) : value(value) {}
    Operand(double constant) : constant(constant) {}
    Value value;
    double constant = 0;
  };

  MathBuilder(OpBuilder &builder, Location loc, Type real)
      : builder(builder), loc(loc), real(real),
        element(cast<FloatType>(getElementTypeOrSelf(real))),
        integer(withElements(real, builder.getIntegerType(element.getWidth()))),
        fractionBits(static_cast<int>(element.getFPMantissaWidth()) - 1) {}

  template <typename Op, typename... Arguments>
  Value make(Arguments... arguments) {
    return Op::create(builder, loc, arguments...);
  }

  Value number(double value) {
    return createScalarOrSplatConstant(
        builder, loc, real, builder.getFloatAttr(element, value).getValue());
  }

  Value get(Operand x) { return x.value ? x.value : number(x.constant); }

  /// Whichever suits the type.
  double byType(double single, double wide) {
    return element.isF64() ? wide : single;
  }

  Value bits(int64_t value) {
    return createScalarOrSplatConstant(
        builder, loc, integer,
        APInt(element.getWidth(), value, /*isSigned=*/true));
  }

  Value toBits(Value x) { return make<arith::BitcastOp>(integer, x); }
  Value fromBits(Value x) { return make<arith::BitcastOp>(real, x); }
  Value add(Operand a, Operand b) {
    return make<arith::AddFOp>(get(a), get(b));
  }
  Value subtract(Operand a, Operand b) {
    return make<arith::SubFOp>(get(a), get(b));
  }
  Value multiply(Operand a, Operand b) {
    return make<arith::MulFOp>(get(a), get(b));
  }
  Value divide(Operand a, Operand b) {
    return make<arith::DivFOp>(get(a), get(b));
  }
  Value negate(Value x) { return make<arith::NegFOp>(x); }
  Value absolute(Value x) { return make<math::AbsFOp>(x); }
  Value withSignOf(Value x, Value size) {
    return make<math::CopySignOp>(size, x);
  }

  /// It rounds twice on a CPU that has no such instruction.
  Value fma(Operand a, Operand b, Operand c) {
    return make<math::FmaOp>(get(a), get(b), get(c),
                             arith::FastMathFlags::contract);
  }

  Value test(Predicate predicate, Value x, Operand edge) {
    return make<arith::CmpFOp>(predicate, x, get(edge));
  }

  Value select(Value condition, Operand yes, Operand no) {
    return make<arith::SelectOp>(condition, get(yes), get(no));
  }

  Value choose(Predicate predicate, Value x, Operand edge, Operand yes,
               Operand no) {
    return select(test(predicate, x, edge), yes, no);
  }

  /// Keeps NaN.
  Value atMost(Value x, double limit) {
    return choose(Predicate::OGT, x, limit, number(limit), x);
  }

  /// Keeps NaN.
  Value within(Value x, double limit) {
    x = atMost(x, limit);
    return choose(Predicate::OLT, x, -limit, number(-limit), x);
  }

  /// The highest power comes first.
  Value evaluate(ArrayRef<double> coefficients, Value x) {
    Value sum = number(coefficients.front());
    for (double coefficient : coefficients.drop_front())
      sum = fma(sum, x, number(coefficient));
    return sum;
  }

  /// Evaluates whichever polynomial suits the type.
  Value evaluate(ArrayRef<double> single, ArrayRef<double> wide, Value x) {
    return evaluate(element.isF64() ? wide : single, x);
  }

  /// (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2, interpolated at Chebyshev
  /// nodes.
  ArrayRef<double> getExpSeries() {
    static constexpr double kSingle[] = {0.00139262508, 0.00836323288,
                                         0.0416665542, 0.166665767, 0.5};
    static constexpr double kWide[] = {2.09147553258932e-09,
                                       2.5105312729622103e-08,
                                       2.755727347871858e-07,
                                       2.755725517000089e-06,
                                       2.480158732567746e-05,
                                       0.0001984126987500228,
                                       0.0013888888888883711,
                                       0.008333333333326084,
                                       0.04166666666666667,
                                       0.1666666666666667,
                                       0.5};
    return element.isF64() ? ArrayRef(kWide) : ArrayRef(kSingle);
  }

  /// ln 2 in two parts, of which the first times an exponent is exact.
  double ln2High() { return byType(0.693359375, 0.6931471803691238); }
  double ln2Low() {
    return byType(-2.1219444005469057e-4, 1.9082149292705877e-10);
  }

  /// Adding this rounds to an integer, and leaves it in the low bits.
  Value magic() { return number(std::ldexp(1.5, fractionBits)); }

  /// 2^n, from the low bits of the integer `n`.
  Value powerOfTwo(Value n) {
    return fromBits(make<arith::AddIOp>(
        make<arith::ShLIOp>(n, bits(fractionBits)), toBits(number(1))));
  }

  /// The integer that adding `magic()` has left in `shifted`.
  Value getRounded(Value shifted) {
    return make<arith::SubIOp>(toBits(shifted), toBits(magic()));
  }

  /// 2^n x, in two steps, so that subnormal results and infinity come out
  /// right.
  Value scale(Value x, Value n) {
    Value half = make<arith::ShRSIOp>(n, bits(1));
    for (Value part : {half, make<arith::SubIOp>(n, half)})
      x = multiply(x, powerOfTwo(part));
    return x;
  }

  /// n and m - 1, where a normal `x` is 2^n m and m is within sqrt(2) of 1.
  std::pair<Value, Value> splitExponent(Value x) {
    Value above = make<arith::SubIOp>(toBits(x),
                                      toBits(number(llvm::numbers::inv_sqrt2)));
    Value exponent = make<arith::ShRSIOp>(above, bits(fractionBits));
    Value m = fromBits(make<arith::SubIOp>(
        toBits(x), make<arith::ShLIOp>(exponent, bits(fractionBits))));
    // Few CPUs convert vectors of 64-bit integers.
    if (element.isF64())
      exponent = make<arith::TruncIOp>(withElements(real, builder.getI32Type()),
                                       exponent);
    Value n = make<arith::SIToFPOp>(real, exponent);
    return {n, subtract(m, number(1))};
  }

  /// The same for any positive `x`.
  std::pair<Value, Value> splitAnyExponent(Value x) {
    Value isSubnormal = test(Predicate::OLT, x, byType(0x1p-126, 0x1p-1022));
    auto [n, f] = splitExponent(
        multiply(x, select(isSubnormal, std::ldexp(1, fractionBits), 1)));
    return {subtract(n, select(isSubnormal, fractionBits, 0)), f};
  }

  /// A logarithm of `x`, which is `result` if `x` is positive and finite.
  Value finishLogarithm(Value x, Value result) {
    result = choose(Predicate::OEQ, x, INFINITY, x, result);
    result = choose(Predicate::OEQ, x, 0, number(-INFINITY), result);
    return choose(Predicate::ULT, x, 0, number(NAN), result);
  }

  /// x^y, which is `result` for a positive `x` and a `y` that is not special.
  /// Every case is a select, so that a constant exponent keeps only its own,
  /// and still gets the result of a variable one.
  Value finishPower(Value x, Value y, Value result, Value cube) {
    Value size = absolute(x), one = number(1);
    for (auto [exponent, exact] : {std::pair{-1.0, divide(one, size)},
                                   {0.0, one},
                                   {0.5, make<math::SqrtOp>(size)},
                                   {1.0, size},
                                   {2.0, multiply(size, size)},
                                   {3.0, cube}})
      result = choose(Predicate::OEQ, y, exponent, exact, result);
    // 1 to the power of NaN or infinity is 1, and all else gives that anyway.
    Value isUnit =
        make<arith::AndIOp>(test(Predicate::OEQ, size, one),
                            test(Predicate::UEQ, absolute(y), INFINITY));
    result = select(isUnit, one, result);

    auto isBroken = [&](Value value) {
      return test(Predicate::UNE, make<math::FloorOp>(value), value);
    };
    Value whole =
        select(isBroken(multiply(y, 0.5)), withSignOf(x, result), result);
    Value broken = choose(Predicate::OLT, x, 0, NAN, result);
    broken = choose(Predicate::OEQ, x, -INFINITY, result, broken);
    return select(isBroken(y), broken, whole);
  }

protected:
  OpBuilder &builder;
  Location loc;
  Type real;
  FloatType element;
  Type integer;
  int fractionBits;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_MATHBUILDER_H
