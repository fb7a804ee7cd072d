// The formulas of the trigonometric functions and their inverses.

#include "Transforms/Cpu/MathFormulas.h"

namespace mlir::tir {

/// `count` pi / 4 + `sign` `angle`, for a whole `count` up to 4.
Value MathFormulas::addEighths(Value count, Value sign, Pair angle) {
  Value high = multiply(count, byType(0x1.921fbp-1, 0x1.921fb54442d18p-1));
  Value low =
      multiply(count, byType(1.5695823932524066e-07, 3.061616997868383e-17));
  return round(orderedSum(
      high, Pair{multiply(sign, angle.high), fma(sign, angle.low, low)}));
}

/// asin(`size`) where it `isNear` 0, and elsewhere acos(`size`) / 2.
MathFormulas::Pair MathFormulas::arcsine(Value size, Value isNear) {
  Value z = select(isNear, multiply(size, size), fma(size, -0.5, 0.5));
  Value s = select(isNear, size, make<math::SqrtOp>(z));
  // (asin(s) / s - 1) / z, for z = s^2 <= 1/4.
  Value series =
      evaluate({0.033690847, 0.017149238, 0.031100662, 0.044599403, 0.07500094,
                0.16666666},
               {0.028757851367421566, -0.014851887071247204,
                0.01740087944269402, 0.005457506718640358, 0.01032281435018578,
                0.011479177415184906, 0.013971212973552933,
                0.017352392720869973, 0.02237217294214989, 0.030381944138531247,
                0.04464285714635543, 0.07499999999998433, 0.16666666666666669},
               z);
  return {s, multiply(multiply(s, z), series)};
}

Value MathFormulas::asin(Value x) {
  Value size = absolute(x), isNear = test(Predicate::OLE, size, 0.5);
  Pair angle = arcsine(size, isNear);
  return withSignOf(
      x, addEighths(select(isNear, 0, 2), select(isNear, 1, -2), angle));
}

Value MathFormulas::acos(Value x) {
  Value size = absolute(x), isNear = test(Predicate::OLE, size, 0.5);
  Value count = select(isNear, 2, choose(Predicate::OLT, x, 0, 4, 0));
  Value sign = flipSign(select(isNear, -1, 2), toBits(x));
  return addEighths(count, sign, arcsine(size, isNear));
}

Value MathFormulas::atan(Value x) { return atan2(x, number(1)); }

Value MathFormulas::atan2(Value y, Value x) {
  Value rise = absolute(y), run = absolute(x);
  Value isSteep = test(Predicate::OGT, rise, run);
  Value small = select(isSteep, run, rise), large = select(isSteep, rise, run);
  // Two infinities make a diagonal, and two zeros lie along the x axis.
  large = choose(Predicate::OEQ, small, INFINITY, atMost(large, 1), large);
  small = choose(Predicate::OEQ, small, INFINITY, 1, small);
  large = choose(Predicate::OEQ, large, 0, 1, large);

  // Near the diagonal, measure from there. The difference is exact, and halving
  // keeps the sum finite.
  Value isNear = test(Predicate::OGT, add(small, small), large);
  Value half = choose(Predicate::OGT, large, 1, 0.5, 1);
  Value a = multiply(small, half), b = multiply(large, half);
  Value t = divide(select(isNear, subtract(a, b), small),
                   select(isNear, add(a, b), large));
  Value z = multiply(t, t);
  // (atan(t) / t - 1) / z, for z = t^2 <= 1/4.
  Value series =
      evaluate({0.04225686, -0.08235506, 0.110068806, -0.142798, 0.19999875,
                -0.33333334},
               {-0.009215792047089858, 0.025006503566489507,
                -0.03806653672057366, 0.04628024868570153, -0.05240099507994713,
                0.05879578429582425, -0.06666435677235948, 0.07692294712540285,
                -0.09090908620322523, 0.11111111100917376, -0.14285714285599188,
                0.19999999999999488, -0.3333333333333333},
               z);

  Value side = withSignOf(x, number(1));
  Value count = select(isNear, 1, select(isSteep, 2, 0));
  count = fma(side, subtract(count, 2), 2);
  Value sign = select(isSteep, negate(side), side);
  return withSignOf(
      y, addEighths(count, sign, {t, multiply(multiply(t, z), series)}));
}

/// `size` = k pi / 2 + r. Only the low two bits of k are right.
MathFormulas::Reduced MathFormulas::reduceByRightAngles(Value size) {
  Value shifted = fma(size, 2 * llvm::numbers::inv_pi, magic());
  Value k = subtract(shifted, magic());
  // Three parts of pi / 2 have 33 bits, so their products with k are exact.
  Pair first =
      orderedSum(fma(k, -0x1.921fb544p0, size), multiply(k, -0x1.0b4611a6p-34));
  Pair r =
      orderedSum(first.high, Pair{multiply(k, -0x1.3198a2ep-69),
                                  fma(k, -0x1.b839a252049c1p-104, first.low)});
  SmallVector<Value> parts =
      unlessRare(test(Predicate::OGE, size, 0x1p20),
                 {toBits(shifted), r.high, r.low}, [&] {
                   auto [count, rest] = reduceHugeAngle(size);
                   return SmallVector<Value>{count, rest.high, rest.low};
                 });
  return {parts[0], {parts[1], parts[2]}};
}

/// Payne and Hanek's method. `size` is an integer m times 2^e, so only 192 bits
/// of 1 / (2 pi) matter, from the e-th on: the earlier ones add whole turns.
MathFormulas::Reduced MathFormulas::reduceHugeAngle(Value size) {
  // 2^-32 / (2 pi), since e is at least -32.
  static constexpr uint64_t kTurns[] = {
      0x0000000028be60db, 0x9391054a7f09d5f4, 0x7d4d377036d8a566,
      0x4f10e4107f9458ea, 0xf7aef1586dc91b8e, 0x909374b801924bba,
      0x827464873f877ac7, 0x2c4a69cfba208d7d, 0x4baed1213a671c09,
      0xad17df904e64758e, 0x60d4ce7d272117e2, 0xef7e4a0ec7fe25ff,
      0xf7816603fbcbc462, 0xd6829b47db4d9fb3, 0xc9f2c26dd3d18fd9,
      0xa797fa8b5d49eeb1, 0xfaf97c5ecf41ce7d, 0xe294a4ba9afed7ec,
      0x47e357421580cc11};
  auto low = [&](Value n, int count) {
    return make<arith::AndIOp>(n, bits((int64_t(1) << count) - 1));
  };
  auto left = [&](Value n, int count) {
    return make<arith::ShLIOp>(n, bits(count));
  };
  auto right = [&](Value n, int count) {
    return make<arith::ShRUIOp>(n, bits(count));
  };
  Value m = make<arith::OrIOp>(low(toBits(size), 52), bits(int64_t(1) << 52));
  Value position =
      make<arith::SubIOp>(right(toBits(size), 52), bits(1075 - 32));

  // A barrel shifter picks the words, which spares a table in memory.
  SmallVector<Value> words;
  for (uint64_t word : kTurns)
    words.push_back(bits(static_cast<int64_t>(word)));
  for (int64_t step : {8, 4, 2, 1}) {
    Value skips = hasBit(position, 64 * step);
    for (int64_t at = 0; at < step + 3; ++at)
      words[at] = select(skips, words[at + step], words[at]);
  }
  Value shift = low(position, 6), back = make<arith::SubIOp>(bits(63), shift);
  for (int at = 0; at < 3; ++at)
    words[at] =
        make<arith::OrIOp>(make<arith::ShLIOp>(words[at], shift),
                           make<arith::ShRUIOp>(right(words[at + 1], 1), back));

  // The leading 128 bits of the fraction of a turn.
  auto middle = arith::MulUIExtendedOp::create(builder, loc, m, words[1]);
  Value last =
      arith::MulUIExtendedOp::create(builder, loc, m, words[2]).getHigh();
  Value bottom = make<arith::AddIOp>(Value(middle.getLow()), last);
  Value carry = make<arith::ExtUIOp>(
      integer, make<arith::CmpIOp>(arith::CmpIPredicate::ult, bottom, last));
  Value top =
      make<arith::AddIOp>(make<arith::MulIOp>(m, words[0]),
                          make<arith::AddIOp>(Value(middle.getHigh()), carry));

  Value count = right(make<arith::AddIOp>(top, bits(int64_t(1) << 61)), 62);
  top = make<arith::SubIOp>(top, left(count, 62));
  auto piece = [&](Value n, double unit) {
    return multiply(make<arith::SIToFPOp>(real, n), unit);
  };
  Pair turns = orderedSum(
      piece(make<arith::ShRSIOp>(top, bits(21)), 0x1p-43),
      piece(make<arith::OrIOp>(left(low(top, 21), 21), right(bottom, 43)),
            0x1p-85));
  turns =
      orderedSum(turns.high, Pair{piece(low(bottom, 43), 0x1p-128), turns.low});
  Pair r = product(turns, pair(2 * llvm::numbers::pi, 2.4492935982947064e-16));
  // Infinity gives NaN.
  return {count, normalize({r.high, fma(size, 0, r.low)})};
}

/// For |r| <= pi / 4.
std::pair<MathFormulas::Pair, MathFormulas::Pair>
MathFormulas::sineAndCosine(Pair r) {
  Value z = multiply(r.high, r.high);
  // (sin(r) / r - 1) / z and (cos(r) - 1 + z / 2) / z^2.
  Value odd = evaluate({-7.586682497157786e-13, 1.6058531370931902e-10,
                        -2.505210623088241e-08, 2.755731921933466e-06,
                        -0.0001984126984126506, 0.008333333333333331,
                        -0.16666666666666666},
                       z);
  Value even = evaluate({-1.1382611119025631e-11, 2.087614597263508e-09,
                         -2.755731727031051e-07, 2.480158729876295e-05,
                         -0.0013888888888887395, 0.041666666666666664},
                        z);
  Value rest = fma(multiply(z, z), even, negate(multiply(r.high, r.low)));
  Pair cosine = orderedSum(1, Pair{multiply(z, -0.5), rest});
  return {{r.high, fma(multiply(r.high, z), odd, multiply(r.low, cosine.high))},
          cosine};
}

Value MathFormulas::hasBit(Value n, int64_t bit) {
  return make<arith::CmpIOp>(arith::CmpIPredicate::ne,
                             make<arith::AndIOp>(n, bits(bit)), bits(0));
}

/// Negates `x` where the integer `sign` is negative.
Value MathFormulas::flipSign(Value x, Value sign) {
  return fromBits(make<arith::XOrIOp>(
      toBits(x), make<arith::AndIOp>(sign, toBits(number(-0.0)))));
}

/// The sine of an angle that is some right angles `ahead` of `size`.
Value MathFormulas::sine(Value size, int64_t ahead) {
  auto [count, r] = reduceByRightAngles(size);
  auto [odd, even] = sineAndCosine(r);
  count = make<arith::AddIOp>(count, bits(ahead));
  return flipSign(select(hasBit(count, 1), round(even), round(odd)),
                  make<arith::ShLIOp>(count, bits(62)));
}

Value MathFormulas::sin(Value x) {
  return flipSign(sine(absolute(x), 0), toBits(x));
}
Value MathFormulas::cos(Value x) { return sine(absolute(x), 1); }

Value MathFormulas::tan(Value x) {
  auto [count, r] = reduceByRightAngles(absolute(x));
  auto [odd, even] = sineAndCosine(r);
  Value isTurned = hasBit(count, 1);
  Value result = round(quotient(normalize(selectPair(isTurned, even, odd)),
                                normalize(selectPair(isTurned, odd, even))));
  return flipSign(result, make<arith::XOrIOp>(
                              toBits(x), make<arith::ShLIOp>(count, bits(63))));
}

} // namespace mlir::tir
