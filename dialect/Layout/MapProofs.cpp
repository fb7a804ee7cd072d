#include "Layout/MapProofs.h"

#include "mlir/Analysis/FlatLinearValueConstraints.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::tir;

/// Deciding takes time exponential in the number of unknowns.
constexpr unsigned kMostUnknowns = 48;
constexpr unsigned kMostQuickDivisions = 6;
constexpr int64_t kMostTrials = 1 << 22;
constexpr int64_t kMostElements = int64_t(1) << 56;

namespace {

using Point = SmallVector<int64_t>;

/// A search for indices at which expressions are zero, or at least zero.
class Search {
public:
  /// Each index lies within its size, which may be dynamic.
  explicit Search(ArrayRef<int64_t> shape) : shape(shape) {}

  void requireZero(AffineExpr expr) { add(expr, true); }
  void requireNonNegative(AffineExpr expr) { add(expr, false); }

  /// Fails if the question is too large, and is empty if there is no answer.
  FailureOr<std::optional<Point>> run() const {
    // Only the axes that occur are unknowns.
    MLIRContext *context = exprs.front().getContext();
    AffineMap whole = AffineMap::get(shape.size(), 0, exprs, context);
    llvm::SmallBitVector unused = getUnusedDimsBitVector(whole);
    SmallVector<unsigned> axes(unused.flip().set_bits());
    std::vector<SmallVector<int64_t, 8>> rows;
    FlatLinearConstraints set;
    if (failed(
            getFlattenedAffineExprs(compressUnusedDims(whole), &rows, &set)) ||
        set.getNumVars() > kMostUnknowns)
      return failure();
    for (auto [row, isZero] : llvm::zip(rows, areZero))
      isZero ? set.addEquality(row) : set.addInequality(row);
    for (auto [at, axis] : llvm::enumerate(axes)) {
      set.addBound(presburger::BoundType::LB, at, 0);
      if (ShapedType::isStatic(shape[axis]))
        set.addBound(presburger::BoundType::UB, at, shape[axis] - 1);
    }
    auto sample =
        set.isEmptyByGCDTest() ? std::nullopt : set.findIntegerSample();
    if (!sample)
      return std::optional<Point>();
    Point point(shape.size());
    llvm::DynamicAPInt largest(std::numeric_limits<int64_t>::max());
    for (auto [at, axis] : llvm::enumerate(axes))
      point[axis] = int64_t(std::min((*sample)[at], largest));
    return std::optional(point);
  }

private:
  void add(AffineExpr expr, bool isZero) {
    exprs.push_back(expr);
    areZero.push_back(isZero);
  }

  SmallVector<int64_t> shape;
  SmallVector<AffineExpr> exprs;
  SmallVector<bool> areZero;
};

std::string describe(ArrayRef<int64_t> point) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::interleaveComma(point, stream);
  return "[" + text + "]";
}

/// The results that share an axis with `axis`, directly or through others.
SmallVector<AffineExpr> getLinkedResults(AffineMap map, unsigned axis) {
  llvm::SetVector<unsigned> axes;
  llvm::SetVector<AffineExpr> results;
  axes.insert(axis);
  for (size_t at = 0; at < axes.size(); ++at)
    for (AffineExpr result : map.getResults())
      if (result.isFunctionOfDim(axes[at]) && results.insert(result))
        for (unsigned other = 0; other < map.getNumDims(); ++other)
          if (result.isFunctionOfDim(other))
            axes.insert(other);
  return llvm::to_vector(results);
}

/// Nothing if a number leaves 64 bits.
std::optional<int64_t> evaluate(AffineExpr expr, ArrayRef<int64_t> point) {
  if (auto index = dyn_cast<AffineDimExpr>(expr))
    return point[index.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::optional<int64_t> lhs = evaluate(binary.getLHS(), point),
                         rhs = evaluate(binary.getRHS(), point);
  if (!lhs || !rhs)
    return std::nullopt;
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return llvm::checkedAdd(*lhs, *rhs);
  case AffineExprKind::Mul:
    return llvm::checkedMul(*lhs, *rhs);
  case AffineExprKind::Mod:
    return llvm::mod(*lhs, *rhs);
  case AffineExprKind::FloorDiv:
    return llvm::divideFloorSigned(*lhs, *rhs);
  default:
    return llvm::divideCeilSigned(*lhs, *rhs);
  }
}

/// Whether trying every index shows that `results` tell them apart. It is tried
/// where many divisions, as in a Morton order, would make a search take
/// minutes.
bool isInjectiveByTrial(ArrayRef<AffineExpr> results, ArrayRef<int64_t> shape) {
  llvm::SmallSetVector<unsigned, 4> axes;
  unsigned divisions = 0;
  for (AffineExpr result : results)
    result.walk([&](AffineExpr part) {
      if (auto index = dyn_cast<AffineDimExpr>(part))
        axes.insert(index.getPosition());
      divisions += isa<AffineBinaryOpExpr>(part) &&
                   part.getKind() != AffineExprKind::Add &&
                   part.getKind() != AffineExprKind::Mul;
    });
  int64_t count = 1;
  for (unsigned axis : axes)
    if (shape[axis] < 1 || shape[axis] > kMostTrials ||
        (count *= shape[axis]) > kMostTrials)
      return false;
  if (divisions <= kMostQuickDivisions)
    return false;
  // Equal hashes only leave the question to the search.
  std::vector<size_t> places;
  Point point(shape.size());
  for (int64_t number = 0; number < count; ++number) {
    int64_t rest = number;
    for (unsigned axis : axes) {
      point[axis] = rest % shape[axis];
      rest /= shape[axis];
    }
    llvm::hash_code place(0);
    for (AffineExpr result : results) {
      std::optional<int64_t> value = evaluate(result, point);
      if (!value)
        return false;
      place = llvm::hash_combine(place, *value);
    }
    places.push_back(place);
  }
  llvm::sort(places);
  return llvm::adjacent_find(places) == places.end();
}

/// Two indices that go to one place, one after the other.
FailureOr<std::optional<Point>> findCollision(AffineMap map,
                                              ArrayRef<int64_t> shape) {
  unsigned rank = shape.size();
  SmallVector<int64_t> twice(shape);
  llvm::append_range(twice, shape);
  DenseSet<AffineExpr> settled;
  for (unsigned axis = 0; axis < rank; ++axis) {
    SmallVector<AffineExpr> linked = getLinkedResults(map, axis);
    if (!linked.empty() && (settled.contains(linked.front()) ||
                            isInjectiveByTrial(linked, shape))) {
      settled.insert_range(linked);
      continue;
    }
    Search search(twice);
    for (AffineExpr result : linked)
      search.requireZero(result - result.shiftDims(rank, rank));
    AffineExpr first = getAffineDimExpr(axis, map.getContext());
    search.requireNonNegative(first.shiftDims(rank, rank) - first - 1);
    FailureOr<std::optional<Point>> found = search.run();
    if (failed(found) || *found)
      return found;
  }
  return std::optional<Point>();
}

/// A bound on `expr` by interval arithmetic, in terms of the sizes.
AffineExpr bound(AffineExpr expr, ArrayRef<int64_t> shape, bool isUpper) {
  auto constant = [&](int64_t number) {
    return getAffineConstantExpr(number, expr.getContext());
  };
  if (auto index = dyn_cast<AffineDimExpr>(expr)) {
    int64_t size = shape[index.getPosition()];
    return !isUpper                     ? constant(0)
           : ShapedType::isStatic(size) ? constant(size - 1)
                                        : index - 1;
  }
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr;
  if (expr.getKind() == AffineExprKind::Add)
    return bound(binary.getLHS(), shape, isUpper) +
           bound(binary.getRHS(), shape, isUpper);
  int64_t number = cast<AffineConstantExpr>(binary.getRHS()).getValue();
  if (expr.getKind() == AffineExprKind::Mod)
    return constant(isUpper ? number - 1 : 0);
  return getAffineBinaryOpExpr(
      expr.getKind(), bound(binary.getLHS(), shape, isUpper == (number > 0)),
      binary.getRHS());
}

/// Whether `axis` occurs in `expr` outside every remainder.
bool occursBare(AffineExpr expr, unsigned axis) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr.isFunctionOfDim(axis);
  return expr.getKind() != AffineExprKind::Mod &&
         (occursBare(binary.getLHS(), axis) ||
          occursBare(binary.getRHS(), axis));
}

/// One more than the largest value of `result`.
FailureOr<AffineExpr> getExtent(AffineExpr result, ArrayRef<int64_t> shape) {
  AffineExpr loose = bound(result, shape, true);
  SmallVector<int64_t> domain(shape);
  for (auto [axis, size] : llvm::enumerate(domain)) {
    if (ShapedType::isDynamic(size) && result.isFunctionOfDim(axis)) {
      auto quotient = dyn_cast<AffineBinaryOpExpr>(loose);
      if (quotient && loose.getKind() == AffineExprKind::FloorDiv)
        return (quotient.getLHS() + quotient.getRHS())
            .floorDiv(quotient.getRHS());
      return loose + 1;
    }
    if (!occursBare(result, axis))
      size = ShapedType::kDynamic;
  }
  auto limit = dyn_cast<AffineConstantExpr>(loose);
  if (!limit || limit.getValue() > kMostElements)
    return failure();
  // The first guess is the bound itself, which most maps reach.
  int64_t reached = 0, most = limit.getValue();
  for (int64_t guess = most; reached < most; guess = (reached + most + 1) / 2) {
    Search search(domain);
    search.requireNonNegative(result - guess);
    FailureOr<std::optional<Point>> found = search.run();
    if (failed(found))
      return failure();
    *found ? reached = guess : most = guess - 1;
  }
  return getAffineConstantExpr(reached + 1, result.getContext());
}

} // namespace

FailureOr<SmallVector<AffineExpr>>
tir::mapShape(AffineMap map, ArrayRef<int64_t> shape,
              function_ref<InFlightDiagnostic()> emitError) {
  auto giveUp = [&] {
    return emitError() << "the map is too large to prove injective";
  };
  if (llvm::is_contained(shape, 0))
    return emitError() << "it has no elements";
  FailureOr<std::optional<Point>> found = findCollision(map, shape);
  if (failed(found))
    return giveUp();
  if (std::optional<Point> pair = *found)
    return emitError() << "the map is not injective: "
                       << describe(ArrayRef(*pair).take_front(shape.size()))
                       << " and "
                       << describe(ArrayRef(*pair).drop_front(shape.size()))
                       << " go to one place";

  SmallVector<AffineExpr> sizes;
  std::optional<int64_t> count = 1;
  for (AffineExpr result : map.getResults()) {
    Search search(shape);
    search.requireNonNegative(-result - 1);
    if (failed(found = search.run()))
      return giveUp();
    if (std::optional<Point> index = *found)
      return emitError() << "the map takes " << describe(*index)
                         << " to a negative index";
    FailureOr<AffineExpr> extent = getExtent(result, shape);
    if (failed(extent))
      count = std::nullopt;
    else if (auto size = dyn_cast<AffineConstantExpr>(*extent))
      count = llvm::checkedMul(*count, size.getValue());
    if (!count || *count > kMostElements)
      return emitError() << "it would have more than 2^56 elements";
    sizes.push_back(*extent);
  }
  return sizes;
}
