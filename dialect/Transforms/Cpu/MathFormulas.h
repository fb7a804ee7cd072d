// The formulas of --tir-expand-math.

#ifndef TIR_TRANSFORMS_CPU_MATHFORMULAS_H
#define TIR_TRANSFORMS_CPU_MATHFORMULAS_H

#include "Transforms/Cpu/PairBuilder.h"

namespace mlir::tir {

/// Each polynomial interpolates the function named beside it at Chebyshev
/// nodes. Where two are given, the first is for `f32`.
class MathFormulas : public PairBuilder {
public:
  using PairBuilder::PairBuilder;

  // In Exponentials.cpp.
  Value exp2(Value x);
  Value sinh(Value x);
  Value cosh(Value x);
  Value erfc(Value x);
  Value asinh(Value x);
  Value acosh(Value x);
  Value atanh(Value x);
  Value cbrt(Value x);
  // These are for `f64` alone.
  Value expm1(Value x);
  Value log2(Value x);
  Value log10(Value x);
  Value log1p(Value x);
  Value pow(Value x, Value y);

  // In Trigonometry.cpp.
  Value asin(Value x);
  Value acos(Value x);
  Value atan(Value x);
  Value atan2(Value y, Value x);
  // These are for `f64` alone.
  Value sin(Value x);
  Value cos(Value x);
  Value tan(Value x);

  // In ExpandMath.cpp.
  Value fmod(Value x, Value y);

private:
  /// What is left of an argument once an integer `count` of steps is taken off.
  struct Reduced {
    Value count;
    Pair rest;
  };

  /// `x` itself where it is so small that a function is the identity.
  Value unlessTiny(Value x, double edge, Value result) {
    return choose(Predicate::OLT, absolute(x), edge, x, result);
  }

  /// `usual`, or `rare()` in the lanes where `isRare` holds. It is computed
  /// only if there is such a lane.
  SmallVector<Value> unlessRare(Value isRare, ArrayRef<Value> usual,
                                function_ref<SmallVector<Value>()> rare);

  Reduced reduceByLn2(Pair x);
  Reduced splitExp2(Value x);
  Pair expMinusOne(Pair r);
  Value hyperbolic(Value x, double sign);
  Pair logarithm(Value n, Pair f, bool isFine = false);
  Pair logarithm(Pair x);
  Value scaledLogarithm(Value x, Pair factor);
  Value inverseHyperbolic(Value x, double sign);

  Value addEighths(Value count, Value sign, Pair angle);
  Pair arcsine(Value size, Value isNear);
  Reduced reduceByRightAngles(Value size);
  Reduced reduceHugeAngle(Value size);
  std::pair<Pair, Pair> sineAndCosine(Pair r);
  Value sine(Value size, int64_t ahead);
  Value hasBit(Value n, int64_t bit);
  Value flipSign(Value x, Value sign);
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_MATHFORMULAS_H
