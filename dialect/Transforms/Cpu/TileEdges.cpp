#include "Transforms/Cpu/TileEdges.h"
#include "Transforms/Cpu/Tiles.h"

#include <numeric>

using namespace mlir;
using namespace mlir::tir;

constexpr int64_t kMostTileRows = 64;
/// With more vectors than this, only powers of two get a copy.
constexpr int64_t kMostExactStrips = 8;

SmallVector<IndexExpr> tir::getLimits(const IndexExpr &extent) {
  const Atom *atom = extent.terms.size() == 1 ? extent.terms[0].atom : nullptr;
  if (!atom || atom->kind != Atom::Min || extent.terms[0].factor < 0)
    return {extent};
  SmallVector<IndexExpr> limits;
  for (const IndexExpr &side : {atom->lhs, atom->rhs})
    for (const IndexExpr &limit : getLimits(side))
      limits.push_back(limit * extent.terms[0].factor + extent.constant);
  return limits;
}

/// Whether `extent` may be `value`, judging by the factors of its limits.
static bool mayEqual(const IndexExpr &extent, int64_t value) {
  return llvm::any_of(getLimits(extent), [&](const IndexExpr &limit) {
    int64_t common = 0;
    for (IndexExpr::Term term : limit.terms)
      common = std::gcd(common, term.factor);
    return common ? (value - limit.constant) % common == 0
                  : value == limit.constant;
  });
}

Statements tir::getLoopsIn(ArrayRef<ForOp> statements) {
  Statements loops;
  for (ForOp statement : statements)
    statement->walk<WalkOrder::PreOrder>(
        [&](ForOp loop) { loops.push_back(loop); });
  return loops;
}

bool tir::isOutsideAll(Value value, ArrayRef<ForOp> statements) {
  return llvm::all_of(statements, [&](ForOp statement) {
    return isDefinedOutside(value, statement);
  });
}

int64_t tir::getRaggedBound(ForOp loop, unsigned bits) {
  bool isVector = loop.getKind() == ForKind::Vectorized;
  if (!(isVector || loop.getKind() == ForKind::Unrolled) ||
      !loop.isNormalized() || getConstantIntValue(loop.getExtent()))
    return 0;
  IndexAnalysis analysis(loop);
  int64_t most = analysis.maximum(analysis.read(loop.getExtent())).value_or(0);
  int64_t limit =
      isVector ? getLanes(loop, bits) * kMostInlineStrips : kMostTileRows;
  return most > 0 && most <= limit ? most : 0;
}

SmallVector<TileEdge> tir::findEdges(IndexAnalysis &analysis,
                                     ArrayRef<ForOp> tile, unsigned bits) {
  SmallVector<TileEdge> edges;
  for (ForOp loop : getLoopsIn(tile)) {
    if (!getRaggedBound(loop, bits))
      continue;
    IndexExpr extent = analysis.read(loop.getExtent());
    std::optional<int64_t> most = analysis.maximum(extent);
    if (most != getRaggedBound(loop, bits) ||
        !extent.allValues(
            [&](Value value) { return isOutsideAll(value, tile); }))
      continue;
    int64_t lanes =
        loop.getKind() == ForKind::Vectorized ? getLanes(loop, bits) : 0;
    auto *known = llvm::find_if(
        edges, [&](const TileEdge &edge) { return edge.extent == extent; });
    if (known != edges.end()) {
      known->lanes = std::min(known->lanes, lanes);
      continue;
    }
    TileEdge edge{extent, {}, lanes};
    int64_t least = std::max<int64_t>(analysis.minimum(extent).value_or(1), 1);
    for (int64_t value = least; value <= *most; ++value)
      if (mayEqual(extent, value))
        edge.values.push_back(value);
    if (!edge.values.empty())
      edges.push_back(edge);
  }
  std::stable_partition(edges.begin(), edges.end(),
                        [](const TileEdge &edge) { return !edge.lanes; });
  return edges;
}

bool tir::coversEffects(IndexAnalysis &analysis, const TileEdge &edge,
                        ArrayRef<ForOp> tile) {
  return llvm::none_of(tile, [&](ForOp statement) {
    auto check = [&](Operation *op) {
      auto loop = dyn_cast<ForOp>(op);
      if (loop && analysis.read(loop.getExtent()) == edge.extent)
        return WalkResult::skip();
      return hasOwnEffect(op) ? WalkResult::interrupt() : WalkResult::advance();
    };
    return statement->walk<WalkOrder::PreOrder>(check).wasInterrupted();
  });
}

SmallVector<ExtentRange> tir::getRanges(const TileEdge &edge, bool isCoarse) {
  auto getClass = [&](int64_t value) -> int64_t {
    if (!edge.lanes || edge.values.size() <= 2)
      return value;
    int64_t strips = (value + edge.lanes - 1) / edge.lanes;
    return isCoarse || edge.values.back() > kMostExactStrips * edge.lanes
               ? static_cast<int64_t>(llvm::PowerOf2Ceil(strips))
               : strips;
  };
  SmallVector<ExtentRange> ranges;
  for (int64_t value : edge.values) {
    if (ranges.empty() || getClass(ranges.back().most) != getClass(value))
      ranges.push_back({value, value});
    ranges.back().most = value;
  }
  return ranges;
}
