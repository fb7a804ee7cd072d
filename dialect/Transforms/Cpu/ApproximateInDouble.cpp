// Expands the f32 functions that would call the C library into f64 arithmetic.

#include "Transforms/Common/MathBuilder.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_APPROXIMATEINDOUBLEPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

// Each polynomial interpolates at Chebyshev nodes, and is good to 30 bits.

/// (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2.
constexpr double kExp[] = {0.00019890980869750327, 0.0013933641031986701,
                           0.008333310934448869,   0.04166646500604005,
                           0.16666666681614256,    0.5000000013457727};
/// (ln(1 + f) - f) / f^2, for 1 + f within sqrt(2) of 1. It has 34 bits, since
/// `pow` magnifies its error.
constexpr double kLog[] = {
    0.053931296078182256, -0.09771449356382762, 0.09923879802924102,
    -0.0993614137651327,  0.11028403306854524,  -0.1249823881958088,
    0.14289164800185855,  -0.16666823826926574, 0.19999941130866822,
    -0.24999997692993609, 0.33333333619653827,  -0.5000000000445634};
/// sin(pi f) / f, for z = f^2 <= 0.51^2.
constexpr double kSin[] = {-0.007014796837075801, 0.08204259648014298,
                           -0.5992506475724232,   2.5501631951811334,
                           -5.16771276123473,     3.141592653521835};

/// The bits of 1 / pi that matter for arguments of at least a magnitude: the
/// earlier ones only add whole turns. The first two parts have 29 bits each, so
/// their products with an `f32` are exact.
struct Reciprocal {
  double least;
  std::array<double, 3> parts;
};
constexpr Reciprocal kReciprocals[] = {
    {0, {0x1.45f306dp-2, 0x1.9391054p-31, 0x1.4fe13abe8fa9ap-60}},
    {0x1p50, {0x1.b939105p-27, 0x1.29fc274p-57, 0x1.7d1f534ddc0dbp-85}},
    {0x1p76, {0x1.529fc27p-53, 0x1.5f47d4cp-83, 0x1.377036d8a5665p-111}},
    {0x1p102, {0x1.d5f47d4p-79, 0x1.a6ee06dp-108, 0x1.6295993c43904p-137}}};

/// Functions from `f32` to `f32`. In between, nothing is subnormal and nothing
/// overflows.
class DoubleApproximations : MathBuilder {
public:
  DoubleApproximations(OpBuilder &builder, Location loc, Type type)
      : MathBuilder(builder, loc, withElements(type, builder.getF64Type())),
        single(builder, loc, type), type(type) {}

  Value sin(Value x) { return narrow(sine(x, /*isAhead=*/false)); }
  Value cos(Value x) { return narrow(sine(x, /*isAhead=*/true)); }
  Value tan(Value x) {
    Value above = sine(x, /*isAhead=*/false);
    return narrow(divide(above, sine(x, /*isAhead=*/true)));
  }

  Value expm1(Value x) {
    // The sum would lose the sign of zero.
    return make<math::CopySignOp>(narrow(expPlus(widen(x), -1)), x);
  }

  Value log2(Value x) { return scaledLog(x, llvm::numbers::log2e); }
  Value log10(Value x) { return scaledLog(x, llvm::numbers::log10e); }
  Value log1p(Value x) {
    Value result = narrow(log(add(widen(x), number(1))));
    // Even that sum would round.
    result = single.choose(Predicate::OLT, make<math::AbsFOp>(x), 0x1p-27, x,
                           result);
    return single.finishLogarithm(single.add(x, single.number(1)), result);
  }

  Value pow(Value x, Value y) {
    Value wide = widen(absolute(x)),
          logarithm = finishLogarithm(wide, log(wide));
    Value result = narrow(expPlus(multiply(widen(y), logarithm), 0));
    Value cube = narrow(multiply(multiply(wide, wide), wide));
    return single.finishPower(x, y, result, cube);
  }

private:
  Value widen(Value x) { return make<arith::ExtFOp>(real, x); }
  Value narrow(Value x) { return make<arith::TruncFOp>(type, x); }

  /// 2^n e^r + `offset`, where x = n ln 2 + r.
  Value expPlus(Value x, double offset) {
    x = within(x, 200);
    Value shifted = fma(x, number(llvm::numbers::log2e), magic());
    Value r = fma(subtract(shifted, magic()), number(-llvm::numbers::ln2), x);
    Value rest = fma(multiply(r, r), evaluate(kExp, r), r);
    Value power = powerOfTwo(toBits(shifted));
    return fma(power, rest, offset == 0 ? power : add(power, number(offset)));
  }

  /// For a positive and finite `x`.
  Value log(Value x) {
    auto [n, f] = splitExponent(x);
    Value rest = fma(multiply(f, f), evaluate(kLog, f), f);
    return fma(n, number(llvm::numbers::ln2), rest);
  }

  Value scaledLog(Value x, double factor) {
    Value result = narrow(multiply(log(widen(x)), number(factor)));
    return single.finishLogarithm(x, result);
  }

  /// (-1)^k sin(pi f), where x / pi = k + f. A cosine is ahead by a half.
  Value sine(Value x, bool isAhead) {
    Value size = make<math::AbsFOp>(x), wide = widen(x);
    std::array<Value, 3> parts;
    for (const Reciprocal &each : kReciprocals) {
      Value applies = single.test(Predicate::OGE, size, each.least);
      for (auto [part, value] : llvm::zip(parts, each.parts))
        part = part ? make<arith::SelectOp>(applies, number(value), part)
                    : number(value);
    }
    // k comes off in two steps, so that all that cancels does so exactly.
    Value first = fma(wide, parts[0], magic());
    Value rest = fma(wide, parts[0], negate(subtract(first, magic())));
    Value nearly = fma(wide, parts[1], rest);
    Value second = add(isAhead ? add(nearly, number(0.5)) : nearly, magic());
    Value k = subtract(second, magic());
    rest = subtract(rest, isAhead ? subtract(k, number(0.5)) : k);
    Value f = fma(wide, parts[2], fma(wide, parts[1], rest));

    Value result = multiply(f, evaluate(kSin, multiply(f, f)));
    Value parity = make<arith::XOrIOp>(toBits(first), toBits(second));
    Value sign = make<arith::ShLIOp>(parity, bits(63));
    return fromBits(make<arith::XOrIOp>(toBits(result), sign));
  }

  MathBuilder single;
  Type type;
};

template <typename Op, auto formula>
struct ComputeInDouble : OpRewritePattern<Op> {
  using OpRewritePattern<Op>::OpRewritePattern;

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    if (isa<TensorType>(op.getType()) ||
        !getElementTypeOrSelf(op.getType()).isF32())
      return rewriter.notifyMatchFailure(op, "not on `f32`");
    DoubleApproximations formulas(rewriter, op.getLoc(), op.getType());
    if constexpr (Op::template hasTrait<OpTrait::OneOperand>())
      rewriter.replaceOp(op, (formulas.*formula)(op.getOperand()));
    else
      rewriter.replaceOp(op, (formulas.*formula)(op.getLhs(), op.getRhs()));
    return success();
  }
};

/// LLVM's `powi` calls a library, has no vector form, and loses a digit for
/// each one that the exponent has.
LogicalResult convertExponent(math::FPowIOp op, PatternRewriter &rewriter) {
  Type type = op.getType(), element = getElementTypeOrSelf(type);
  if (isa<TensorType>(type) || !(element.isF32() || element.isF64()))
    return rewriter.notifyMatchFailure(op, "no formula for the type");
  Type wide = withElements(type, rewriter.getF64Type());
  MathBuilder formulas(rewriter, op.getLoc(), wide);
  Value x = op.getLhs(), n = op.getRhs();
  if (element.isF32())
    x = formulas.make<arith::ExtFOp>(wide, x);
  Value power = formulas.make<math::PowFOp>(
      formulas.absolute(x), formulas.make<arith::SIToFPOp>(wide, n));
  // The conversion would make a huge exponent even.
  Type flag = withElements(type, rewriter.getI1Type());
  Value isOdd =
      n.getType() == flag ? n : formulas.make<arith::TruncIOp>(flag, n);
  power = formulas.select(isOdd, formulas.withSignOf(x, power), power);
  rewriter.replaceOp(op, element.isF32()
                             ? formulas.make<arith::TruncFOp>(type, power)
                             : power);
  return success();
}

struct ApproximateInDouble
    : impl::ApproximateInDoublePassBase<ApproximateInDouble> {
  void runOnOperation() override {
    walkWith(getOperation(), convertExponent);
    // The greedy driver would first fold constants, with the C library.
    walkPatterns<ComputeInDouble<math::SinOp, &DoubleApproximations::sin>,
                 ComputeInDouble<math::CosOp, &DoubleApproximations::cos>,
                 ComputeInDouble<math::TanOp, &DoubleApproximations::tan>,
                 ComputeInDouble<math::ExpM1Op, &DoubleApproximations::expm1>,
                 ComputeInDouble<math::Log2Op, &DoubleApproximations::log2>,
                 ComputeInDouble<math::Log10Op, &DoubleApproximations::log10>,
                 ComputeInDouble<math::Log1pOp, &DoubleApproximations::log1p>,
                 ComputeInDouble<math::PowFOp, &DoubleApproximations::pow>>(
        getOperation());
  }
};

} // namespace
} // namespace mlir::tir
