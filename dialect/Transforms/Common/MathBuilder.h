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

  Value bits(int64_t value) {
    return createScalarOrSplatConstant(builder, loc, integer, value);
  }

  Value toBits(Value x) { return make<arith::BitcastOp>(integer, x); }
  Value fromBits(Value x) { return make<arith::BitcastOp>(real, x); }
  Value add(Value a, Value b) { return make<arith::AddFOp>(a, b); }
  Value subtract(Value a, Value b) { return make<arith::SubFOp>(a, b); }
  Value multiply(Value a, Value b) { return make<arith::MulFOp>(a, b); }
  Value divide(Value a, Value b) { return make<arith::DivFOp>(a, b); }
  Value negate(Value x) { return make<arith::NegFOp>(x); }

  /// It rounds twice on a CPU that has no such instruction.
  Value fma(Value a, Value b, Value c) {
    return make<math::FmaOp>(a, b, c, arith::FastMathFlags::contract);
  }

  Value test(Predicate predicate, Value x, double edge) {
    return make<arith::CmpFOp>(predicate, x, number(edge));
  }

  Value choose(Predicate predicate, Value x, double edge, Value yes, Value no) {
    return make<arith::SelectOp>(test(predicate, x, edge), yes, no);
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

  /// Adding this rounds to an integer, and leaves it in the low bits.
  Value magic() { return number(std::ldexp(1.5, fractionBits)); }

  /// 2^n, from the low bits of the integer `n`.
  Value powerOfTwo(Value n) {
    return fromBits(make<arith::AddIOp>(
        make<arith::ShLIOp>(n, bits(fractionBits)), toBits(number(1))));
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

  /// A logarithm of `x`, which is `result` if `x` is positive and finite.
  Value finishLogarithm(Value x, Value result) {
    result = choose(Predicate::OEQ, x, INFINITY, x, result);
    result = choose(Predicate::OEQ, x, 0, number(-INFINITY), result);
    return choose(Predicate::ULT, x, 0, number(NAN), result);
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
