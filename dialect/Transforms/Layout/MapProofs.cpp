#include "Transforms/Layout/MapProofs.h"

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
class IndexSearch {
public:
  /// Each index lies within its size, which may be dynamic.
  explicit IndexSearch(ArrayRef<int64_t> shape) : shape(shape) {}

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

std::string describePoint(ArrayRef<int64_t> point) {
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

/// The values of one expression at many indices.
using Column = std::vector<int64_t>;

/// Nothing if a number leaves 64 bits.
std::optional<Column> evaluate(AffineExpr expr, ArrayRef<Column> indices) {
  if (auto index = dyn_cast<AffineDimExpr>(expr))
    return indices[index.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return Column(indices.front().size(), constant.getValue());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  std::optional<Column> lhs = evaluate(binary.getLHS(), indices),
                        rhs = evaluate(binary.getRHS(), indices);
  if (!lhs || !rhs)
    return std::nullopt;
  AffineExprKind kind = expr.getKind();
  for (auto [left, right] : llvm::zip(*lhs, *rhs)) {
    if (kind == AffineExprKind::Mod)
      left = llvm::mod(left, right);
    else if (kind == AffineExprKind::FloorDiv)
      left = llvm::divideFloorSigned(left, right);
    else if (kind == AffineExprKind::CeilDiv)
      left = llvm::divideCeilSigned(left, right);
    else if (kind == AffineExprKind::Add ? llvm::AddOverflow(left, right, left)
                                         : llvm::MulOverflow(left, right, left))
      return std::nullopt;
  }
  return lhs;
}

/// Calls `visit` with the values of `results` at every index. That is done only
/// where many divisions, as in a Morton order, would make a search take
/// minutes, and where the indices are few enough.
LogicalResult tryEveryIndex(ArrayRef<AffineExpr> results,
                            ArrayRef<int64_t> shape,
                            function_ref<void(ArrayRef<int64_t>)> visit) {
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
      return failure();
  if (divisions <= kMostQuickDivisions || axes.empty())
    return failure();
  constexpr int64_t kBatch = 1024;
  for (int64_t first = 0; first < count; first += kBatch) {
    int64_t size = std::min(kBatch, count - first), stride = 1;
    SmallVector<Column> indices(shape.size(), Column(size)), values;
    for (unsigned axis : axes) {
      for (int64_t at = 0; at < size; ++at)
        indices[axis][at] = (first + at) / stride % shape[axis];
      stride *= shape[axis];
    }
    for (AffineExpr result : results) {
      std::optional<Column> found = evaluate(result, indices);
      if (!found)
        return failure();
      values.push_back(std::move(*found));
    }
    for (int64_t at = 0; at < size; ++at)
      visit(llvm::map_to_vector(values,
                                [&](const Column &each) { return each[at]; }));
  }
  return success();
}

/// What adding `period` to `axis` adds to `expr`, if that is always the same.
std::optional<int64_t> getShift(AffineExpr expr, unsigned axis,
                                int64_t period) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return expr.isFunctionOfDim(axis) ? period : 0;
  std::optional<int64_t> lhs = getShift(binary.getLHS(), axis, period),
                         rhs = getShift(binary.getRHS(), axis, period);
  if (!lhs || !rhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return llvm::checkedAdd(*lhs, *rhs);
  int64_t number = cast<AffineConstantExpr>(binary.getRHS()).getValue();
  if (expr.getKind() == AffineExprKind::Mul)
    return llvm::checkedMul(*lhs, number);
  if (*lhs % number != 0)
    return std::nullopt;
  return expr.getKind() == AffineExprKind::Mod ? 0 : *lhs / number;
}

/// Where one result numbers the tiles of an axis and the others are alike in
/// each tile, indices can collide only within a tile, and then do in the first.
Point getFirstTile(ArrayRef<AffineExpr> results, ArrayRef<int64_t> shape) {
  Point tile(shape);
  for (AffineExpr result : results) {
    if (result.getKind() != AffineExprKind::FloorDiv)
      continue;
    auto quotient = cast<AffineBinaryOpExpr>(result);
    auto index = dyn_cast<AffineDimExpr>(quotient.getLHS());
    int64_t period = cast<AffineConstantExpr>(quotient.getRHS()).getValue();
    if (!index || llvm::any_of(results, [&](AffineExpr other) {
          return other != result &&
                 getShift(other, index.getPosition(), period) != 0;
        }))
      continue;
    int64_t &size = tile[index.getPosition()];
    size = ShapedType::isDynamic(size) ? period : std::min(size, period);
  }
  return tile;
}

bool isInjectiveByTrial(ArrayRef<AffineExpr> results, ArrayRef<int64_t> shape) {
  // Equal hashes only leave the question to the search.
  std::vector<size_t> places;
  if (failed(tryEveryIndex(results, getFirstTile(results, shape),
                           [&](ArrayRef<int64_t> place) {
                             places.push_back(llvm::hash_value(place));
                           })))
    return false;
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
    IndexSearch search(twice);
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
  int64_t reached = 0, most = limit.getValue();
  if (succeeded(tryEveryIndex(result, domain, [&](ArrayRef<int64_t> place) {
        reached = std::max(reached, place.front());
      })))
    most = reached;
  // The first guess is the bound itself, which most maps reach.
  for (int64_t guess = most; reached < most; guess = (reached + most + 1) / 2) {
    IndexSearch search(domain);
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
    return emitError()
           << "the map is not injective: "
           << describePoint(ArrayRef(*pair).take_front(shape.size())) << " and "
           << describePoint(ArrayRef(*pair).drop_front(shape.size()))
           << " go to one place";

  SmallVector<AffineExpr> sizes;
  std::optional<int64_t> count = 1;
  for (AffineExpr result : map.getResults()) {
    auto least = dyn_cast<AffineConstantExpr>(bound(result, shape, false));
    IndexSearch search(shape);
    search.requireNonNegative(-result - 1);
    if ((!least || least.getValue() < 0) && failed(found = search.run()))
      return giveUp();
    if (std::optional<Point> index = *found)
      return emitError() << "the map takes " << describePoint(*index)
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
