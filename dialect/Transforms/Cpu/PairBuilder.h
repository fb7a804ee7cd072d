// Arithmetic on pairs of floats, for steps that need more than one's precision.

#ifndef TIR_TRANSFORMS_CPU_PAIRBUILDER_H
#define TIR_TRANSFORMS_CPU_PAIRBUILDER_H

#include "Transforms/Common/MathBuilder.h"

namespace mlir::tir {

/// Products are made exact by cutting their factors short, so that nothing here
/// depends on a fused multiply-add.
class PairBuilder : public MathBuilder {
public:
  using MathBuilder::MathBuilder;

protected:
  /// Stands for `high + low`. It is normal if that sum rounds to `high`.
  struct Pair {
    Value high, low;
  };

  /// Adding -0 changes nothing, so LLVM drops it.
  Pair pair(Value x) { return {x, number(-0.0)}; }

  /// `value + rest`, with what the type cannot hold of `value` moved to `low`.
  Pair pair(double value, double rest) {
    double high = byType(static_cast<float>(value), value);
    return {number(high), number(value - high + rest)};
  }

  Value round(Pair x) { return add(x.high, x.low); }
  Pair normalize(Pair x) { return orderedSum(x.high, x.low); }

  Pair selectPair(Value condition, Pair yes, Pair no) {
    return {select(condition, yes.high, no.high),
            select(condition, yes.low, no.low)};
  }

  /// Keeps the leading `count` bits of the significand.
  Value shorten(Value x, int count) {
    Value mask = bits(-(int64_t(1) << (fractionBits + 1 - count)));
    return fromBits(make<arith::AndIOp>(toBits(x), mask));
  }

  /// Keeps few enough bits that the product of two such values is exact.
  Value shorten(Value x) { return shorten(x, (fractionBits + 1) / 2); }

  /// Exact if `a` is a multiple of the last place of `b`, as a larger one is.
  Pair orderedSum(Operand a, Operand b) {
    Value high = add(a, b);
    return {high, subtract(b, subtract(high, a))};
  }

  Pair orderedSum(Operand a, Pair b) {
    auto [high, low] = orderedSum(a, b.high);
    return {high, add(low, b.low)};
  }

  /// Exact in either order.
  Pair sum(Operand a, Operand b) {
    Value high = add(a, b), part = subtract(high, a);
    return {high, add(subtract(a, subtract(high, part)), subtract(b, part))};
  }

  Pair sum(Operand a, Pair b) {
    auto [high, low] = sum(a, b.high);
    return {high, add(low, b.low)};
  }

  /// The same number, with a short `high`.
  Pair split(Pair x) {
    Value high = shorten(x.high);
    return {high, add(subtract(x.high, high), x.low)};
  }

  /// This and the next two have half as many bits again as the type.
  Pair product(Pair a, Pair b) {
    Pair x = split(a), y = split(b);
    return {multiply(x.high, y.high),
            fma(x.low, round(b), multiply(x.high, y.low))};
  }

  /// Of normal pairs. The result's `high` is short.
  Pair quotient(Pair a, Pair b) {
    Value inverse = divide(1, b.high),
          high = shorten(multiply(a.high, inverse));
    Value minus = negate(high);
    Pair y = split(b);
    Value rest = add(fma(minus, y.low, fma(minus, y.high, a.high)), a.low);
    return {high, multiply(rest, inverse)};
  }

  /// Of a normal pair that is 0 or not tiny.
  Pair squareRoot(Pair x) {
    Value root = make<math::SqrtOp>(x.high), high = shorten(root);
    Value rest = add(fma(negate(high), high, x.high), x.low);
    return {high, divide(rest, add(add(root, high), 0x1p-120))};
  }
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_PAIRBUILDER_H
