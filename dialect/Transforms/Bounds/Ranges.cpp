#include "Transforms/Bounds/Ranges.h"
#include "Analysis/IndexAnalysis.h"

#include "mlir/IR/Matchers.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::tir {
namespace {

/// Sums of moderate multiples of numbers this large do not overflow.
constexpr int64_t kLargestBound = int64_t(1) << 47;
constexpr int64_t kModerateFactor = int64_t(1) << 8;
constexpr int64_t kLargestFactor = int64_t(1) << 31;
constexpr size_t kMostBounds = 6;
constexpr unsigned kDeepestRange = 48;

/// The signed value lies in `[low, high]`, if `known` is true.
struct Range {
  Value low, high, known;
};

class Ranges {
public:
  Ranges(OpBuilder &outer, Operation *user, function_ref<bool(Value)> isFixed,
         function_ref<Value(Value)> get)
      : builder(user->getLoc(), outer), user(user), isFixed(isFixed), get(get) {
  }

  Value test(const Requirement &need) {
    Value small = trustData(need);
    analysis.setContext(user);
    IndexExpr index = analysis.read(need.index) + need.offset;
    IndexExpr room = analysis.read(need.extent) - index - 1;
    Range lower = ofExpr(index), upper = ofExpr(room);
    return all({small, lower.known, upper.known, isAtLeast(lower.low, 0),
                isAtLeast(upper.low, 0)});
  }

private:
  using Predicate = arith::CmpIPredicate;

  template <typename Op, typename... Operands>
  Value make(Operands... operands) {
    return builder.createOrFold<Op>(operands...);
  }

  Value constant(int64_t number) {
    return arith::ConstantIndexOp::create(builder, number);
  }

  Value isAtLeast(Value value, int64_t number) {
    return make<arith::CmpIOp>(Predicate::sge, value, constant(number));
  }

  Value isAtMost(Value value, int64_t number) {
    return make<arith::CmpIOp>(Predicate::sle, value, constant(number));
  }

  Value all(ArrayRef<Value> conditions) {
    Value result = arith::ConstantIntOp::create(builder, 1, 1);
    for (Value condition : conditions)
      result = make<arith::AndIOp>(result, condition);
    return result;
  }

  Range between(int64_t low, int64_t high) {
    return {constant(low), constant(high), all({})};
  }

  Range unknown() {
    return {constant(0), constant(0),
            arith::ConstantIntOp::create(builder, 0, 1)};
  }

  Range limit(Range range, int64_t largest) {
    range.known = all({range.known, isAtLeast(range.low, -largest),
                       isAtMost(range.high, largest)});
    return range;
  }

  Range choose(Value condition, Range yes, Range no) {
    return {make<arith::SelectOp>(condition, yes.low, no.low),
            make<arith::SelectOp>(condition, yes.high, no.high),
            make<arith::SelectOp>(condition, yes.known, no.known)};
  }

  /// What is known of `value`, if it would lie in `range` but for wrapping.
  Range wrap(Range range, Value value) {
    unsigned width = getElementBits(value.getType());
    if (width > 32)
      return limit(range, kLargestBound);
    int64_t least = llvm::minIntN(width), most = llvm::maxIntN(width);
    return choose(all({range.known, isAtLeast(range.low, least),
                       isAtMost(range.high, most)}),
                  range, between(least, most));
  }

  /// The analysis does not rearrange comparisons with 64-bit data, which could
  /// overflow. It may, once the test has found that data to be small.
  Value trustData(const Requirement &need) {
    SmallVector<Value> parts{need.index}, tests;
    for (Operation *op = user->getParentOp(); op; op = op->getParentOp())
      if (isa<scf::IfOp, ForOp, scf::ForOp>(op))
        llvm::append_range(parts, op->getOperands());
    DenseSet<Value> seen;
    IndexAnalysis plain;
    while (!parts.empty()) {
      Value part = parts.pop_back_val();
      Operation *op = part.getDefiningOp();
      if (!seen.insert(part).second)
        continue;
      bool isLeaf = !plain.read(part).allValues(
          [&](Value value) { return value != part; });
      if (part.getType().isIndex() && isLeaf && isFixed(part)) {
        if (plain.isModest(part, user))
          continue;
        analysis.assumeModest(part);
        Value number = get(part);
        tests.push_back(limit({number, number, all({})}, kLargestFactor).known);
      } else if (op && isPure(op)) {
        llvm::append_range(parts, op->getOperands());
      }
    }
    return all(tests);
  }

  static bool isCounter(Value value) {
    scf::ForOp loop = scf::getForInductionVarOwner(value);
    return ForOp::getOwnerOf(value) ||
           (loop && loop.getInductionVar() == value &&
            !loop.getUnsignedCmp()) ||
           scf::getParallelForInductionVarOwner(value);
  }

  /// The least of the upper bounds of `expr` that are known, or the limit.
  std::pair<Value, Value> getUpperBound(const IndexExpr &expr) {
    SmallVector<IndexExpr> bounds;
    auto add = [&](IndexAnalysis::ValueTest keep) {
      for (const IndexExpr &bound : analysis.upperBounds(expr, keep)) {
        auto *like = llvm::find_if(bounds, [&](const IndexExpr &other) {
          return other.terms == bound.terms;
        });
        if (like != bounds.end())
          like->constant = std::min(like->constant, bound.constant);
        else if (bounds.size() < kMostBounds)
          bounds.push_back(bound);
      }
    };
    add([&](Value value) { return isFixed(value); });
    add([&](Value value) { return isFixed(value) || !isCounter(value); });
    Value least = constant(INT64_MAX), any = unknown().known;
    for (const IndexExpr &bound : bounds) {
      Range range = evaluate(bound);
      least = make<arith::MinSIOp>(
          least,
          make<arith::SelectOp>(range.known, range.high, constant(INT64_MAX)));
      any = make<arith::OrIOp>(any, range.known);
    }
    return {least, any};
  }

  Range ofExpr(const IndexExpr &expr) {
    if (expr.overflowed)
      return unknown();
    if (!analysis.isSafeFromOverflow(expr, user))
      return evaluate(expr);
    auto [high, hasHigh] = getUpperBound(expr);
    auto [low, hasLow] = getUpperBound(-expr);
    return {make<arith::SubIOp>(constant(0), low), high,
            all({hasLow, hasHigh})};
  }

  /// Takes each term by itself.
  Range evaluate(const IndexExpr &expr) {
    Range sum = between(expr.constant, expr.constant);
    for (auto [atom, factor] : expr.terms) {
      Range term = ofAtom(*atom);
      if (std::abs(factor) > kModerateFactor)
        term = limit(term, kLargestBound * kModerateFactor / std::abs(factor));
      if (factor < 0)
        std::swap(term.low, term.high);
      auto add = [&, factor = factor](Value to, Value value) {
        return make<arith::AddIOp>(
            to, make<arith::MulIOp>(value, constant(factor)));
      };
      sum = {add(sum.low, term.low), add(sum.high, term.high),
             all({sum.known, term.known})};
    }
    return sum;
  }

  Range ofAtom(const Atom &atom) {
    if (atom.kind == Atom::Leaf)
      return ofValue(atom.value);
    Range lhs = evaluate(atom.lhs), rhs = evaluate(atom.rhs);
    switch (atom.kind) {
    case Atom::Div:
      return limit(atCorners<FloorDivOp>(lhs, rhs), kLargestBound);
    case Atom::Mod:
      return limit(remainder(lhs, rhs), kLargestBound);
    case Atom::Min:
      return limit(atEnds<arith::MinSIOp>(lhs, rhs), kLargestBound);
    default:
      return limit(atEnds<arith::MaxSIOp>(lhs, rhs), kLargestBound);
    }
  }

  /// For an op that rises with both operands.
  template <typename Op>
  Range atEnds(Range lhs, Range rhs) {
    return {make<Op>(lhs.low, rhs.low), make<Op>(lhs.high, rhs.high),
            all({lhs.known, rhs.known})};
  }

  /// For an op that is monotonic in each operand while the other stays fixed.
  template <typename Op>
  Range atCorners(Range lhs, Range rhs) {
    Range range = atEnds<Op>(lhs, rhs);
    for (Value corner : {range.low, range.high, make<Op>(lhs.low, rhs.high),
                         make<Op>(lhs.high, rhs.low)}) {
      range.low = make<arith::MinSIOp>(range.low, corner);
      range.high = make<arith::MaxSIOp>(range.high, corner);
    }
    return range;
  }

  Range provided(Range range, Value condition) {
    range.known = all({range.known, condition});
    return range;
  }

  Value isNatural(Range range) {
    return all({range.known, isAtLeast(range.low, 0)});
  }

  Range remainder(Range lhs, Range rhs) {
    Value last = make<arith::SubIOp>(rhs.high, constant(1));
    Value isWhole =
        all({isNatural(lhs),
             make<arith::CmpIOp>(Predicate::slt, lhs.high, rhs.low)});
    Value isPoint =
        all({lhs.known, make<arith::CmpIOp>(Predicate::eq, lhs.low, lhs.high),
             make<arith::CmpIOp>(Predicate::eq, rhs.low, rhs.high)});
    return provided(choose(isPoint, atEnds<FloorModOp>(lhs, rhs),
                           choose(isWhole, lhs, {constant(0), last, all({})})),
                    all({rhs.known, isAtLeast(rhs.low, 1)}));
  }

  Range product(Range lhs, Range rhs) {
    return atCorners<arith::MulIOp>(limit(lhs, kLargestFactor),
                                    limit(rhs, kLargestFactor));
  }

  /// From 0 to `high`, if `condition` holds.
  Range upTo(Value high, Value condition) {
    return {constant(0), high, condition};
  }

  /// 2 to the power of `range`.
  Range power(Range range, Value result) {
    int64_t most = std::min<int64_t>(getElementBits(result.getType()) - 1, 46);
    auto raise = [&](Value exponent) {
      exponent = make<arith::MinUIOp>(exponent, constant(most));
      return make<arith::ShLIOp>(constant(1), exponent);
    };
    return {raise(range.low), raise(range.high),
            all({isNatural(range), isAtMost(range.high, most)})};
  }

  /// The range that the result of `op` has before it wraps.
  Range ofOperation(Operation *op) {
    Value result = op->getResult(0);
    if (!isa<arith::ArithDialect, TirDialect>(op->getDialect()) ||
        op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperandTypes(),
                      [](Type type) { return type.isIntOrIndex(); }))
      return unknown();
    Range rhs = ofValue(op->getOperands().back());
    if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
      return rhs;
    if (isa<arith::IndexCastUIOp, arith::ExtUIOp>(op)) {
      unsigned width = getElementBits(op->getOperand(0).getType());
      return choose(isNatural(rhs), rhs,
                    width > 32 ? unknown() : between(0, llvm::maxUIntN(width)));
    }
    if (op->getNumOperands() < 2)
      return unknown();
    Range lhs = ofValue(op->getOperand(op->getNumOperands() - 2));
    Value natural = all({isNatural(lhs), isNatural(rhs)});
    if (isa<arith::SelectOp>(op))
      return {make<arith::MinSIOp>(lhs.low, rhs.low),
              make<arith::MaxSIOp>(lhs.high, rhs.high),
              all({lhs.known, rhs.known})};
    if (isa<arith::AddIOp>(op))
      return atEnds<arith::AddIOp>(lhs, rhs);
    if (isa<arith::SubIOp>(op))
      return atEnds<arith::SubIOp>(lhs, {rhs.high, rhs.low, rhs.known});
    if (isa<arith::MulIOp>(op))
      return product(lhs, rhs);
    if (isa<arith::ShLIOp>(op))
      return product(lhs, power(rhs, result));
    if (isa<arith::MinSIOp>(op))
      return atEnds<arith::MinSIOp>(lhs, rhs);
    if (isa<arith::MaxSIOp>(op))
      return atEnds<arith::MaxSIOp>(lhs, rhs);
    if (isa<arith::MaxUIOp>(op))
      return provided(atEnds<arith::MaxSIOp>(lhs, rhs), natural);
    if (isa<arith::AndIOp, arith::MinUIOp>(op))
      return choose(natural,
                    upTo(make<arith::MinSIOp>(lhs.high, rhs.high), natural),
                    choose(isNatural(lhs), upTo(lhs.high, all({})),
                           upTo(rhs.high, isNatural(rhs))));
    if (isa<arith::OrIOp, arith::XOrIOp>(op)) {
      // No bit above those of the smaller operand changes in the larger.
      Value bits = make<arith::MinSIOp>(lhs.high, rhs.high);
      for (int64_t shift = 1; shift < 64; shift *= 2)
        bits = make<arith::OrIOp>(bits,
                                  make<arith::ShRUIOp>(bits, constant(shift)));
      return upTo(
          make<arith::OrIOp>(make<arith::MaxSIOp>(lhs.high, rhs.high), bits),
          natural);
    }
    bool floors = isa<FloorDivOp, FloorModOp, arith::ShRSIOp>(op) &&
                  !op->hasAttr("is_unsigned");
    if (isa<FloorModOp, arith::RemUIOp, arith::RemSIOp>(op))
      return provided(remainder(lhs, rhs),
                      isa<arith::RemSIOp>(op) ? natural : all({}));
    if (isa<arith::ShRSIOp, arith::ShRUIOp>(op))
      rhs = power(rhs, result);
    else if (!isa<FloorDivOp, arith::DivSIOp, arith::DivUIOp>(op))
      return unknown();
    if (!floors && !isa<arith::DivSIOp>(op) &&
        getElementBits(result.getType()) <= 32)
      lhs =
          choose(isNatural(lhs), lhs,
                 between(0, llvm::maxUIntN(getElementBits(result.getType()))));
    return provided(
        atCorners<FloorDivOp>(lhs, rhs),
        all({isAtLeast(rhs.low, 1), floors ? all({}) : isNatural(lhs)}));
  }

  /// Narrows `range` by the comparisons with `value` that enclose the user.
  Range compare(Range range, Value value) {
    for (auto [condition, holds] : getEnclosingConditions(user)) {
      auto cmp = condition.getDefiningOp<arith::CmpIOp>();
      if (!cmp || !llvm::is_contained(cmp.getOperands(), value))
        continue;
      Predicate predicate = holds ? cmp.getPredicate()
                                  : arith::invertPredicate(cmp.getPredicate());
      bool isLess = predicate == Predicate::slt || predicate == Predicate::sle;
      if (!isLess && predicate != Predicate::sgt && predicate != Predicate::sge)
        continue;
      bool isLeft = cmp.getLhs() == value;
      Range other = ofValue(isLeft ? cmp.getRhs() : cmp.getLhs());
      Value gap =
          constant(predicate == Predicate::slt || predicate == Predicate::sgt);
      Range narrower = range;
      if (isLess == isLeft)
        narrower.high = make<arith::MinSIOp>(
            range.high, make<arith::SubIOp>(other.high, gap));
      else
        narrower.low = make<arith::MaxSIOp>(
            range.low, make<arith::AddIOp>(other.low, gap));
      range = choose(other.known, narrower, range);
    }
    return range;
  }

  Range computeRange(Value value) {
    Operation *op = value.getDefiningOp();
    if (isFixed(value)) {
      Value number = getValueOrCreateCastToIndexLike(
          builder, builder.getLoc(), builder.getIndexType(), get(value));
      number = getValueOrCreateConstantIndexOp(builder, builder.getLoc(),
                                               getAsOpFoldResult(number));
      if (APInt bits; matchPattern(value, m_ConstantInt(&bits)))
        number = constant(bits.getSExtValue());
      Range range{number, number, all({})};
      bool isSmall = getElementBits(value.getType()) <= 32 ||
                     isa_and_nonnull<memref::DimOp>(op) ||
                     (isa_and_nonnull<arith::IndexCastOp>(op) &&
                      getElementBits(op->getOperand(0).getType()) <= 32);
      return isSmall ? range : limit(range, kLargestBound);
    }
    IndexExpr expr = analysis.read(value);
    bool isLeaf = !expr.allValues([&](Value part) { return part != value; });
    Range range = (!isLeaf || isCounter(value))    ? ofExpr(expr)
                  : op && op->getNumResults() == 1 ? ofOperation(op)
                                                   : unknown();
    return compare(wrap(range, value), value);
  }

  Range ofValue(Value value) {
    if (getElementBits(value.getType()) > 64 || depth > kDeepestRange)
      return unknown();
    // A comparison may lead back here, and then finds nothing known.
    auto [entry, isNew] = ranges.try_emplace(value);
    if (!isNew)
      return entry->second.known ? entry->second : unknown();
    llvm::SaveAndRestore deeper(depth, depth + 1);
    Range range = computeRange(value);
    return ranges[value] = range;
  }

  ImplicitLocOpBuilder builder;
  Operation *user;
  function_ref<bool(Value)> isFixed;
  function_ref<Value(Value)> get;
  IndexAnalysis analysis;
  DenseMap<Value, Range> ranges;
  unsigned depth = 0;
};

} // namespace

Value emitRangeTest(OpBuilder &builder, const Requirement &need,
                    function_ref<bool(Value)> isFixed,
                    function_ref<Value(Value)> get) {
  return Ranges(builder, need.op, isFixed, get).test(need);
}

} // namespace mlir::tir
