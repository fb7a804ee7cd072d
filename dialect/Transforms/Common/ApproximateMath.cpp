// Expands exp, log, tanh and erf into plain arithmetic.

#include "Transforms/Common/MathBuilder.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// What differs between f32 and f64. Each polynomial interpolates the function
/// named beside it at Chebyshev nodes, and lists its highest power first.
struct Format {
  /// exp is 0 or infinite beyond this magnitude.
  double expLimit;
  /// (2 atanh(s) / s - 2) / z, for z = s^2 <= (3 - 2 sqrt(2))^2.
  SmallVector<double> log;
  /// (tanh(x) / x - 1) / z, for z = x^2 <= 0.625^2.
  SmallVector<double> tanh;
  /// erf(x) / x - 1, for z = x^2 <= 1.
  SmallVector<double> erfNear;
  /// In f32, sqrt(erfc(x)), for t = x - 1 and x in [1, 4]. In f64,
  /// erfc(x) e^(x^2), for t = 1 / (1 + x / 2) - 1 / 2 and x in [1, 6].
  SmallVector<double> erfFar;
};

const Format &getFormat(bool isDouble) {
  static const Format kSingle{
      110,
      {0.295809859, 0.399887577, 0.666666851},
      {-0.00609671417, 0.020997179, -0.0538509096, 0.133327697, -0.333333289},
      {7.87587506e-05, -0.000801686429, 0.00518908742, -0.026854212,
       0.112835947, -0.376126267, 0.128379166},
      {-1.16174905e-06, 2.45226329e-05, -0.000219684196, 0.00104544284,
       -0.00255922064, 0.00162583274, 0.00544943679, -0.00105049304,
       -0.0479083122, 0.0606513054, 0.178045699, -0.523319028, 0.396609632}};
  static const Format kDouble{
      750,
      {0.14617807153417325, 0.15331611722055008, 0.1818289243253687,
       0.22222211089379496, 0.28571428626253836, 0.3999999999989889,
       0.666666666666667},
      {-1.724487449484433e-05, 7.959955735264808e-05, -0.00023077616269519857,
       0.0005874372860094381, -0.001455309297534642, 0.0035920589774734554,
       -0.008863229830925709, 0.021869488260559115, -0.05396825396139557,
       0.13333333333326658, -0.3333333333333332},
      {-7.795898827002142e-10, 1.3720064546777686e-08, -1.6208483801871705e-07,
       1.6447424703317362e-06, -1.492473690741966e-05, 0.00012055294904839707,
       -0.0008548325975389692, 0.0052239776071164225, -0.02686617064323777,
       0.11283791670945006, -0.37612638903183543, 0.12837916709551256},
      {0.007301134995856917, 0.0679330149706709, -0.01523242915782166,
       -0.05802532482710367, 0.05660821057927752, 0.028221801222838593,
       -0.0892747635571545, 0.01114947932113378, 0.12569307026868115,
       -0.05421715986825813, -0.2239187756544184, 0.059726278426503174,
       0.6318286481257015, 0.9666327769699505, 0.854371694827917,
       0.2553956763105057}};
  return isDouble ? kDouble : kSingle;
}

class Approximations : MathBuilder {
public:
  Approximations(OpBuilder &builder, Location loc, Type real)
      : MathBuilder(builder, loc, real), format(getFormat(element.isF64())) {}

  Value exp(Value x) {
    auto [result, exponent] = splitExp(within(x, format.expLimit));
    // A product that underflows takes Intel's cores a hundred cycles, and half
    // of the scores under a causal mask would.
    result = choose(Predicate::OLT, x, byType(-104, -746), number(0), result);
    return scale(result, exponent);
  }

  /// n ln 2 + ln m, where x = 2^n m and m is within sqrt(2) of 1.
  Value log(Value x) {
    auto [n, f] = splitAnyExponent(x);

    // ln m = 2 atanh(s), and 2 s = f - s f.
    Value s = divide(f, add(f, number(2))), z = multiply(s, s);
    Value small = fma(z, evaluate(format.log, z), negate(f));
    Value result = fma(n, ln2Low(), fma(s, small, f));
    return finishLogarithm(x, fma(n, ln2High(), result));
  }

  Value tanh(Value x) {
    Value size = make<math::AbsFOp>(x), z = multiply(x, x);
    Value near = fma(multiply(size, z), evaluate(format.tanh, z), size);
    auto [fraction, exponent] = splitExp(multiply(atMost(size, 20), number(2)));
    Value grown = fma(fraction, powerOfTwo(exponent), number(1));
    Value far = subtract(number(1), divide(number(2), grown));
    return make<math::CopySignOp>(
        choose(Predicate::OLT, size, 0.625, near, far), x);
  }

  Value erf(Value x) {
    Value size = atMost(make<math::AbsFOp>(x), element.isF64() ? 6 : 4);
    Value z = multiply(size, size), one = number(1), far;
    Value near = fma(size, evaluate(format.erfNear, z), size);
    if (element.isF64()) {
      Value t = divide(one, fma(size, number(0.5), one));
      Value factor = evaluate(format.erfFar, subtract(t, number(0.5)));
      far = fma(negate(exp(negate(z))), factor, one);
    } else {
      Value root = evaluate(format.erfFar, subtract(size, one));
      far = fma(negate(root), root, one);
    }
    return make<math::CopySignOp>(choose(Predicate::OLT, size, 1, near, far),
                                  x);
  }

private:
  /// e^r and the integer n, where x = n ln 2 + r.
  std::pair<Value, Value> splitExp(Value x) {
    Value shifted = fma(x, number(llvm::numbers::log2e), magic());
    Value n = subtract(shifted, magic());
    Value r = fma(n, -ln2Low(), fma(n, -ln2High(), x));
    return {add(fma(multiply(r, r), evaluate(getExpSeries(), r), r), number(1)),
            getRounded(shifted)};
  }

  const Format &format;
};

template <typename Op, Value (Approximations::*formula)(Value)>
struct Approximate : OpRewritePattern<Op> {
  Approximate(MLIRContext *context, bool keepAfn)
      : OpRewritePattern<Op>(context), keepAfn(keepAfn) {}

  LogicalResult matchAndRewrite(Op op,
                                PatternRewriter &rewriter) const override {
    Type element = getElementTypeOrSelf(op.getType());
    if (isa<TensorType>(op.getType()) || !(element.isF32() || element.isF64()))
      return rewriter.notifyMatchFailure(op, "no polynomial for the type");
    if (keepAfn && op.getType().isF32() &&
        bitEnumContainsAll(op.getFastmath(), arith::FastMathFlags::afn))
      return rewriter.notifyMatchFailure(op, "an instruction will do");
    Approximations formulas(rewriter, op.getLoc(), op.getType());
    rewriter.replaceOp(op, (formulas.*formula)(op.getOperand()));
    return success();
  }

  bool keepAfn;
};

/// The other functions are expanded later, or left to libdevice. MLIR would
/// fold them with the host's C library, once unrolling has made their operands
/// constant. It does not fold `fma(x, 1, -0)`, and LLVM reduces that to `x`.
struct KeepFromFolding : RewritePattern {
  explicit KeepFromFolding(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    using namespace math;
    if (!isa<SinOp, CosOp, TanOp, Exp2Op, ExpM1Op, Log2Op, Log10Op, Log1pOp,
             PowFOp, SinhOp, CoshOp, AsinOp, AcosOp, AtanOp, Atan2Op, AsinhOp,
             AcoshOp, AtanhOp, CbrtOp, ErfcOp>(op) ||
        isa<TensorType>(op->getOperand(0).getType()))
      return rewriter.notifyMatchFailure(op, "folding does it no harm");
    Value x = op->getOperand(0);
    MathBuilder formulas(rewriter, op->getLoc(), x.getType());
    Value one = formulas.number(1), zero = formulas.number(-0.0);
    Value same = formulas.make<FmaOp>(x, one, zero);
    rewriter.modifyOpInPlace(op, [&] { op->setOperand(0, same); });
    return success();
  }
};

struct ApproximateMath : impl::ApproximateMathPassBase<ApproximateMath> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<Approximate<math::ExpOp, &Approximations::exp>,
                 Approximate<math::LogOp, &Approximations::log>,
                 Approximate<math::TanhOp, &Approximations::tanh>>(
        &getContext(), /*keepAfn=*/isGpu);
    patterns.add<Approximate<math::ErfOp, &Approximations::erf>>(
        &getContext(), /*keepAfn=*/false);
    patterns.add<KeepFromFolding>(&getContext());
    // The greedy driver would first fold constants, with the C library.
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};

} // namespace
} // namespace mlir::tir
