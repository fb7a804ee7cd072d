// The formulas that rest on an exponential or a logarithm, and the cube root.

#include "Transforms/Cpu/MathFormulas.h"

namespace mlir::tir {

/// x = n ln 2 + r, for a normal pair.
MathFormulas::Reduced MathFormulas::reduceByLn2(Pair x) {
  Value shifted = fma(x.high, llvm::numbers::log2e, magic());
  Value n = subtract(shifted, magic());
  return {getRounded(shifted),
          {fma(n, -ln2High(), x.high), fma(n, -ln2Low(), x.low)}};
}

/// For |r| <= ln(2) / 2.
MathFormulas::Pair MathFormulas::expMinusOne(Pair r) {
  Value x = round(r);
  return {r.high, fma(multiply(x, x), evaluate(getExpSeries(), x), r.low)};
}

/// 2^(x - n), for the integer n nearest to `x`. The first part is the exact
/// value of 1 + c h + h^2 / 4, for a short h near f = x - n, and the second is
/// small.
MathFormulas::Reduced MathFormulas::splitExp2(Value x) {
  constexpr double c = 355.0 / 512;
  Value shifted = add(x, magic()), f = subtract(x, subtract(shifted, magic()));
  double grid = std::ldexp(1.5, fractionBits - 7);
  Value h = subtract(add(f, grid), grid), slope = fma(h, 0.25, c);
  // (2^f - 1) / f - c - f / 4.
  Value series = evaluate(
      {1.52973238e-05, 0.000154614447, 0.00133335024, 0.00961805668,
       0.0555041088, -0.00977349078, -0.00021219444},
      {4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07,
       1.321544258792169e-06, 1.525273382983612e-05, 0.0001540353044173605,
       0.0013333558146416936, 0.009618129107606888, 0.0555041086648216,
       -0.009773493040899018, -0.00021219444005469057},
      f);
  Value rest = fma(f, series, multiply(subtract(f, h), fma(f, 0.25, slope)));
  return {getRounded(shifted), {fma(h, slope, 1), rest}};
}

Value MathFormulas::exp2(Value x) {
  auto [n, power] = splitExp2(x);
  Value usual = fromBits(make<arith::AddIOp>(
      toBits(round(power)), make<arith::ShLIOp>(n, bits(fractionBits))));
  // Where the result may not be normal. A subnormal `f32` must round only once.
  auto rare = [&] {
    MathFormulas wide(builder, loc, withElements(real, builder.getF64Type()));
    Value y = element.isF64() ? x : make<arith::ExtFOp>(wide.real, x);
    auto [count, rest] = wide.splitExp2(wide.within(y, 1100));
    y = wide.scale(wide.round(rest), count);
    return SmallVector<Value>{element.isF64() ? y
                                              : make<arith::TruncFOp>(real, y)};
  };
  return unlessRare(test(Predicate::UGT, absolute(x), byType(125, 1021)), usual,
                    rare)[0];
}

/// Twice (h - 1/2) + h (e^r - 1), where h = 2^(n - 1) cannot overflow.
Value MathFormulas::expm1(Value x) {
  Value clamped = choose(Predicate::OLT, x, -40, -40, atMost(x, 710));
  auto [n, r] = reduceByLn2(pair(clamped));
  Value h = powerOfTwo(make<arith::SubIOp>(n, bits(1)));
  Pair grown = expMinusOne(r), base = sum(h, -0.5);
  Value half = round(orderedSum(
      base.high, Pair{multiply(h, grown.high), fma(h, grown.low, base.low)}));
  return unlessTiny(x, 0x1p-54, add(half, half));
}

/// (e^|x| + `sign` e^-|x|) / 2. With b = `sign` 4^-n, that is 2^(n - 1) times
/// (1 + b) cosh r + (1 - b) sinh r, which needs no division.
Value MathFormulas::hyperbolic(Value x, double sign) {
  auto [n, r] = reduceByLn2(pair(atMost(absolute(x), byType(90, 711))));
  Value twice = make<arith::ShLIOp>(make<arith::MinSIOp>(n, bits(32)), bits(1));
  Value b = multiply(sign, powerOfTwo(make<arith::SubIOp>(bits(0), twice)));

  std::array<SmallVector<double>, 2> halves;
  for (auto [at, coefficient] : llvm::enumerate(getExpSeries()))
    halves[(getExpSeries().size() - 1 - at) % 2].push_back(coefficient);
  Value t = round(r), z = multiply(t, t);
  Value even = multiply(z, evaluate(halves[0], z));
  Value odd = fma(multiply(t, z), evaluate(halves[1], z), r.low);

  Pair base = orderedSum(1, b);
  Value rest = fma(base.high, even, fma(subtract(1, b), odd, base.low));
  Pair first =
      orderedSum(base.high, Pair{r.high, fma(negate(b), r.high, rest)});
  return scale(round(first), make<arith::SubIOp>(n, bits(1)));
}

Value MathFormulas::sinh(Value x) { return withSignOf(x, hyperbolic(x, -1)); }
Value MathFormulas::cosh(Value x) { return hyperbolic(x, 1); }

/// e^(-a^2) g / (1 + 2 a), where a = |x| and g stays between 1 and 1.3.
Value MathFormulas::erfc(Value x) {
  Value a = atMost(absolute(x), byType(10.1, 27.3));
  Value u = divide(a, add(a, 3));
  // (g - 1) / u, for u - 1/2.
  Value slope = evaluate(
      {-0.29648474, -0.27758592, 0.64360374, 0.009810511, -1.5264504, 2.9486463,
       -3.382736, 2.7285368, -1.5545167, 0.50601614},
      {-0.011691412451019996, -0.024960605035674762, 0.00124627184075838,
       0.045496549544608224,  0.02473448751167544,   -0.05117193711375781,
       -0.05408588334791527,  0.0508750930214675,    0.08821391246791684,
       -0.056157703688350984, -0.13657614138434146,  0.08856706586011515,
       0.21191965028113569,   -0.21364379031758893,  -0.29245222840186974,
       0.6297308573369238,    0.008896724126389272,  -1.5257613170709112,
       2.9487375335329324,    -3.382747381409364,    2.728534960326867,
       -1.5545166575772438,   0.5060161165394593},
      subtract(u, 0.5));
  Pair factor =
      quotient(orderedSum(1, multiply(u, slope)), orderedSum(1, add(a, a)));
  auto [n, r] = reduceByLn2(normalize(product(pair(negate(a)), pair(a))));
  Pair power = normalize(orderedSum(1, expMinusOne(r)));
  Value result = scale(round(product(factor, power)), n);
  return choose(Predicate::OLT, x, 0, subtract(2, result), result);
}

/// n ln 2 + ln(1 + f), for a normal pair with 1 + f within sqrt(2) of 1. It is
/// 4 bits better than the type, or 10 if it `isFine`.
MathFormulas::Pair MathFormulas::logarithm(Value n, Pair f, bool isFine) {
  // ln(1 + f) = 2 atanh(s) = 2 s + s^3 (2/3 + z P(z)), for z = s^2.
  Pair s = quotient(f, orderedSum(2, f));
  Value t = round(s);
  Pair square{multiply(s.high, s.high), multiply(s.low, add(s.high, t))};
  Value z = isFine ? round(square) : multiply(t, t);
  Value series =
      evaluate({0.230490984, 0.285622171, 0.400000151},
               {0.11724327060846747, 0.11706126464563398, 0.1333480879881234,
                0.1538459488700718, 0.18181818336099848, 0.22222222221652765,
                0.2857142857142937, 0.4},
               z);
  Pair result{add(s.high, s.high), add(s.low, s.low)};
  if (isFine) {
    Pair factor = orderedSum(
        2.0 / 3, Pair{multiply(z, series), number(3.700743415417188e-17)});
    Pair tail = product(product(square, s), factor);
    result =
        orderedSum(result.high, Pair{tail.high, add(tail.low, result.low)});
  } else {
    result.low = fma(multiply(t, z), fma(z, series, 2.0 / 3), result.low);
  }
  result.low = fma(n, ln2Low(), result.low);
  return orderedSum(multiply(n, ln2High()), result);
}

/// For a normal pair whose `high` is positive, finite and not subnormal.
MathFormulas::Pair MathFormulas::logarithm(Pair x) {
  auto [n, f] = splitExponent(x.high);
  // 2^-n, or 0 if that is subnormal.
  Value shift = make<arith::SubIOp>(toBits(add(f, 1)), toBits(x.high));
  Value factor = fromBits(make<arith::MaxSIOp>(
      make<arith::AddIOp>(toBits(number(1)), shift), bits(0)));
  return logarithm(n, orderedSum(f, multiply(x.low, factor)));
}

Value MathFormulas::scaledLogarithm(Value x, Pair factor) {
  auto [n, f] = splitAnyExponent(x);
  return finishLogarithm(x, round(product(logarithm(n, pair(f)), factor)));
}

Value MathFormulas::log2(Value x) {
  return scaledLogarithm(x, pair(llvm::numbers::log2e, 2.0355273740931033e-17));
}

Value MathFormulas::log10(Value x) {
  return scaledLogarithm(x, pair(llvm::numbers::log10e, 1.098319650216765e-17));
}

Value MathFormulas::log1p(Value x) {
  Pair u = sum(1, x);
  return unlessTiny(x, 0x1p-54, finishLogarithm(u.high, round(logarithm(u))));
}

Value MathFormulas::pow(Value x, Value y) {
  // Beyond this, every base but 1 gives 0 or infinity.
  Value size = absolute(x), exponent = within(y, 0x1p70);
  auto [n, f] = splitAnyExponent(size);
  Pair power = normalize(
      product(logarithm(n, pair(f), /*isFine=*/true), pair(exponent)));
  auto [count, r] =
      reduceByLn2({within(power.high, 750), within(power.low, 0.25)});
  Value result = scale(round(orderedSum(1, expMinusOne(r))), count);
  // This is 0 unless the base is 0, infinite or NaN.
  Value edge = multiply(exponent, finishLogarithm(size, number(0)));
  result = choose(Predicate::OEQ, edge, 0, result,
                  choose(Predicate::OLT, edge, 0, 0, edge));

  // a^3 = h^3 + (a - h) (a^2 + a h + h^2), whose first term is exact.
  Value a = atMost(size, 0x1p342), h = shorten(a, 17), square = multiply(h, h);
  Value cube =
      fma(subtract(a, h), fma(a, add(a, h), square), multiply(square, h));
  return finishPower(x, y, result, cube);
}

/// ln(x + sqrt(x^2 + `sign`)), for a positive `x`.
Value MathFormulas::inverseHyperbolic(Value x, double sign) {
  Pair root = squareRoot(normalize(sum(sign, product(pair(x), pair(x)))));
  // The square might overflow, and the sum is 2 x by then.
  Value isLarge = test(Predicate::OGT, x, byType(0x1p14, 0x1p28));
  Pair result =
      logarithm(selectPair(isLarge, pair(x), normalize(sum(x, root))));
  Value doubled = select(isLarge, llvm::numbers::ln2, 0);
  return choose(Predicate::OLT, x, INFINITY,
                add(result.high, add(result.low, doubled)), x);
}

Value MathFormulas::asinh(Value x) {
  return unlessTiny(x, byType(0x1p-12, 0x1p-27),
                    withSignOf(x, inverseHyperbolic(absolute(x), 1)));
}

Value MathFormulas::acosh(Value x) {
  return choose(Predicate::OLT, x, 1, NAN, inverseHyperbolic(x, -1));
}

/// ln(1 + 2 a / (1 - a)) / 2, where a = |x|.
Value MathFormulas::atanh(Value x) {
  Value a = absolute(x);
  Pair ratio = quotient(pair(add(a, a)), orderedSum(1, negate(a)));
  Value result = multiply(round(logarithm(normalize(sum(1, ratio)))), 0.5);
  result = choose(Predicate::OLT, a, 1, result,
                  choose(Predicate::OEQ, a, 1, INFINITY, NAN));
  return unlessTiny(x, byType(0x1p-13, 0x1p-27), withSignOf(x, result));
}

/// 2^k cbrt(t), where t = 2^j (1 + f) and j is -1, 0 or 1.
Value MathFormulas::cbrt(Value x) {
  Value size = absolute(x);
  auto [n, f] = splitAnyExponent(size);
  Value shifted = fma(n, 1.0 / 3, magic());
  Value j = fma(subtract(shifted, magic()), -3, n);
  Value t = multiply(add(f, 1), powerOfTwo(toBits(add(j, magic()))));
  // cbrt(1 + f) times cbrt(2^j), cut so short that its cube is exact.
  Value guess = multiply(
      evaluate({-0.10398877, 0.3382746, 0.9996873},
               {0.02556608271860522, -0.04435650623891691, 0.06245218449875826,
                -0.11100089136810636, 0.3333159207625349, 0.9999993820104695},
               f),
      evaluate({0.02681078793948645, 0.23311026195538673, 1}, j));
  Value y = shorten(guess, (fractionBits + 1) / 3);
  // cbrt(t) = y (1 - d)^(-1/3), by the binomial series.
  Value d = divide(fma(negate(y), multiply(y, y), t), t);
  Value root = fma(multiply(y, d),
                   evaluate({35.0 / 243, 14.0 / 81, 2.0 / 9, 1.0 / 3}, d), y);
  root = withSignOf(x, multiply(root, powerOfTwo(toBits(shifted))));
  return choose(Predicate::UEQ, add(size, size), size, x, root);
}

} // namespace mlir::tir
