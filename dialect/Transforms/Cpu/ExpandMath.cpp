// Expands the math functions that would still call the C library.

#include "Transforms/Cpu/MathFormulas.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_EXPANDMATHPASS
#include "Transforms/Cpu/Passes.h.inc"

/// Combines the lanes of `x`, which may be a scalar.
static Value combineLanes(OpBuilder &builder, Location loc,
                          vector::CombiningKind kind, Value x) {
  auto type = dyn_cast<VectorType>(x.getType());
  if (!type)
    return x;
  if (type.getRank() != 1)
    x = vector::ShapeCastOp::create(
        builder, loc,
        VectorType::get(type.getNumElements(), type.getElementType()), x);
  return vector::ReductionOp::create(builder, loc, kind, x);
}

SmallVector<Value>
MathFormulas::unlessRare(Value isRare, ArrayRef<Value> usual,
                         function_ref<SmallVector<Value>()> rare) {
  Value any = combineLanes(builder, loc, vector::CombiningKind::OR, isRare);
  auto branch = scf::IfOp::create(builder, loc, ValueRange(usual).getTypes(),
                                  any, /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(branch.thenBlock());
  SmallVector<Value> values = rare();
  for (auto [value, other] : llvm::zip(values, usual))
    value = select(isRare, value, other);
  scf::YieldOp::create(builder, loc, values);
  builder.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(builder, loc, usual);
  return branch.getResults();
}

/// Long division, with up to 25 bits of the quotient in each step. It is exact.
Value MathFormulas::fmod(Value x, Value y) {
  if (element.isF32()) {
    Type wide = withElements(real, builder.getF64Type());
    x = make<arith::ExtFOp>(wide, x);
    y = make<arith::ExtFOp>(wide, y);
    return make<arith::TruncFOp>(real,
                                 MathFormulas(builder, loc, wide).fmod(x, y));
  }
  auto step = [&](Value a, Value b) {
    // Rounding can only make the quotient 1 too large.
    Value minus = negate(make<math::FloorOp>(divide(a, b)));
    Pair parts = split(pair(b));
    Value rest = fma(minus, parts.low, fma(minus, parts.high, a));
    return choose(Predicate::OLT, rest, 0, add(rest, b), rest);
  };
  Value a = absolute(x), b = absolute(y);
  auto shrink = [&] {
    Value exponentBits = toBits(number(INFINITY));
    auto exponent = [&](Value value) {
      return make<arith::ShRUIOp>(toBits(value), bits(fractionBits));
    };
    Value gap = combineLanes(builder, loc, vector::CombiningKind::MAXSI,
                             make<arith::SubIOp>(exponent(a), exponent(b)));
    auto count = [&](int64_t n) {
      return make<arith::ConstantIntOp>(gap.getType(), n);
    };
    Value significand = add(splitAnyExponent(b).second, 1);
    auto loop = scf::ForOp::create(builder, loc, count(0), gap, count(23), a);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(loop.getBody());
    // The divisor is b times a power of two.
    Value rest = loop.getRegionIterArg(0);
    Value unit = fromBits(make<arith::AndIOp>(toBits(rest), exponentBits));
    Value divisor = multiply(unit, multiply(significand, 0x1p-23));
    divisor = choose(Predicate::OGT, divisor, b, divisor, b);
    scf::YieldOp::create(builder, loc, step(rest, divisor));
    return SmallVector<Value>{loop.getResult(0)};
  };
  Value rest =
      unlessRare(test(Predicate::OGT, a, multiply(b, 0x1p25)), a, shrink)[0];
  return choose(Predicate::OLT, a, b, x, withSignOf(x, step(rest, b)));
}

namespace {

/// Looks through what --tir-approximate-math put there to prevent folding.
Value getUnguarded(Value x) {
  auto guard = x.getDefiningOp<math::FmaOp>();
  return guard && matchPattern(guard.getB(), m_OneFloat()) &&
                 matchPattern(guard.getC(), m_NegZeroFloat())
             ? guard.getA()
             : x;
}

/// The expansion of `op`, or null if it has none.
Value expandFunction(Operation *op, MathFormulas &formulas, bool isDouble) {
  using namespace math;
  Value x = getUnguarded(op->getOperand(0)), y = op->getOperands().back();
  // clang-format off
  if (isa<AsinOp>(op)) return formulas.asin(x);
  if (isa<AcosOp>(op)) return formulas.acos(x);
  if (isa<AtanOp>(op)) return formulas.atan(x);
  if (isa<Atan2Op>(op)) return formulas.atan2(x, y);
  if (isa<Exp2Op>(op)) return formulas.exp2(x);
  if (isa<SinhOp>(op)) return formulas.sinh(x);
  if (isa<CoshOp>(op)) return formulas.cosh(x);
  if (isa<AsinhOp>(op)) return formulas.asinh(x);
  if (isa<AcoshOp>(op)) return formulas.acosh(x);
  if (isa<AtanhOp>(op)) return formulas.atanh(x);
  if (isa<ErfcOp>(op)) return formulas.erfc(x);
  if (isa<CbrtOp>(op)) return formulas.cbrt(x);
  if (isa<arith::RemFOp>(op)) return formulas.fmod(x, y);
  if (!isDouble) return nullptr;
  if (isa<SinOp>(op)) return formulas.sin(x);
  if (isa<CosOp>(op)) return formulas.cos(x);
  if (isa<TanOp>(op)) return formulas.tan(x);
  if (isa<ExpM1Op>(op)) return formulas.expm1(x);
  if (isa<Log2Op>(op)) return formulas.log2(x);
  if (isa<Log10Op>(op)) return formulas.log10(x);
  if (isa<Log1pOp>(op)) return formulas.log1p(x);
  if (isa<PowFOp>(op)) return formulas.pow(x, y);
  // clang-format on
  return nullptr;
}

struct ExpandFunction : RewritePattern {
  explicit ExpandFunction(MLIRContext *context)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    if (!isa_and_nonnull<math::MathDialect>(op->getDialect()) &&
        !isa<arith::RemFOp>(op))
      return rewriter.notifyMatchFailure(op, "not a math function");
    Type type = op->getResult(0).getType(),
         element = getElementTypeOrSelf(type);
    if (isa<TensorType>(type) || !(element.isF32() || element.isF64()))
      return rewriter.notifyMatchFailure(op, "no formula for the type");
    MathFormulas formulas(rewriter, op->getLoc(), type);
    Value result = expandFunction(op, formulas, element.isF64());
    if (!result)
      return rewriter.notifyMatchFailure(op, "it needs no library");
    rewriter.replaceOp(op, result);
    return success();
  }
};

struct ExpandMath : impl::ExpandMathPassBase<ExpandMath> {
  // The greedy driver would first fold constants, with the C library.
  void runOnOperation() override {
    walkPatterns<ExpandFunction>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
