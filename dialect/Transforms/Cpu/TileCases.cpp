#include "Transforms/Cpu/TileCases.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::tir;

Statements tir::cloneAll(OpBuilder &builder, ArrayRef<ForOp> tile) {
  IRMapping mapping;
  return llvm::map_to_vector(tile, [&](ForOp statement) {
    return cast<ForOp>(builder.clone(*statement, mapping));
  });
}

Value tir::emitAtLeast(OpBuilder &builder, IndexAnalysis &analysis,
                       Location loc, const IndexExpr &expr, int64_t least) {
  Value value = analysis.emit(builder, loc, expr);
  return arith::CmpIOp::create(
      builder, loc, arith::CmpIPredicate::sge, value,
      arith::ConstantIndexOp::create(builder, loc, least));
}

namespace {

struct TileCases {
  RewriterBase &rewriter;
  IndexAnalysis &analysis;
  ArrayRef<ForOp> core;
  ArrayRef<TileEdge> edges;
  /// For each loop of the core, the number of its edge, or that of all edges.
  SmallVector<size_t> edgeOfLoop;
  /// The ranges of the first edges, in the branch that is being built.
  SmallVector<ExtentRange> chosen;
  SmallVector<Statements> copies;

  void emitCases() {
    if (chosen.size() == edges.size())
      return emitCopy();
    // Few tiles lie on two edges at once.
    bool isCorner =
        llvm::any_of(llvm::zip(chosen, edges), [](const auto &each) {
          return std::get<0>(each).most < std::get<1>(each).values.back();
        });
    emitChoice(getRanges(edges[chosen.size()], isCorner));
  }

  /// A binary search among `ranges`.
  void emitChoice(ArrayRef<ExtentRange> ranges) {
    if (ranges.size() == 1) {
      chosen.push_back(ranges.front());
      emitCases();
      chosen.pop_back();
      return;
    }
    Location loc = core.front()->getLoc();
    size_t half = ranges.size() / 2;
    Value isUpper =
        emitAtLeast(rewriter, analysis, loc, edges[chosen.size()].extent,
                    ranges[half].least);
    auto branch =
        scf::IfOp::create(rewriter, loc, isUpper, /*withElseRegion=*/true);
    rewriter.setInsertionPoint(branch.thenYield());
    emitChoice(ranges.drop_front(half));
    rewriter.setInsertionPoint(branch.elseYield());
    emitChoice(ranges.take_front(half));
  }

  void emitCopy() {
    Location loc = core.front()->getLoc();
    SmallVector<Value> extents;
    for (auto [range, edge] : llvm::zip(chosen, edges)) {
      Value extent = arith::ConstantIndexOp::create(rewriter, loc, range.most);
      // The clamps change nothing, but tell which vectors need a mask.
      if (range.least < range.most) {
        extent = arith::MinSIOp::create(
            rewriter, loc, analysis.emit(rewriter, loc, edge.extent), extent);
        extent = arith::MaxSIOp::create(
            rewriter, loc, extent,
            arith::ConstantIndexOp::create(rewriter, loc, range.least));
      }
      extents.push_back(extent);
    }
    Statements copy = copies.emplace_back(cloneAll(rewriter, core));
    for (auto [loop, edge] : llvm::zip(getLoopsIn(copy), edgeOfLoop))
      if (edge < extents.size())
        loop.getExtentMutable().set(extents[edge]);
  }
};

} // namespace

SmallVector<Statements> tir::copyForEachSize(RewriterBase &rewriter,
                                             IndexAnalysis &analysis,
                                             ArrayRef<ForOp> core,
                                             ArrayRef<TileEdge> edges) {
  TileCases cases{rewriter, analysis, core, edges, {}, {}, {}};
  for (ForOp loop : getLoopsIn(core)) {
    IndexExpr extent = analysis.read(loop.getExtent());
    cases.edgeOfLoop.push_back(
        llvm::find_if(edges,
                      [&](const TileEdge &e) { return e.extent == extent; }) -
        edges.begin());
  }
  Location loc = core.front()->getLoc();
  rewriter.setInsertionPoint(core.front());
  for (const TileEdge &edge : edges)
    if (!analysis.isNonNegative(edge.extent - 1))
      rewriter.setInsertionPoint(
          scf::IfOp::create(
              rewriter, loc,
              emitAtLeast(rewriter, analysis, loc, edge.extent, 1))
              .thenYield());
  cases.emitCases();
  for (ForOp statement : core)
    rewriter.eraseOp(statement);
  return std::move(cases.copies);
}
