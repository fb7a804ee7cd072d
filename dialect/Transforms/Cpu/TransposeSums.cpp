// Adds up the lanes of several vectors at once.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Reductions.h"
#include "Analysis/Variance.h"
#include "Transforms/Cpu/Passes.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tir {
#define GEN_PASS_DEF_TRANSPOSESUMSPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

constexpr int64_t kMostSummedLanes = 64;

/// A loop that only adds neighbouring elements to one result, in any order.
struct LaneSum {
  ForOp loop;
  memref::LoadOp term;
  IndexExpr first;
  int64_t lanes;
};

std::optional<LaneSum> matchLaneSum(IndexAnalysis &analysis, Operation *op) {
  auto loop = dyn_cast<ForOp>(op);
  int64_t lanes = loop ? getConstantIntValue(loop.getExtent()).value_or(0) : 0;
  if (lanes < 4 || lanes > kMostSummedLanes || !llvm::isPowerOf2_64(lanes) ||
      !isZeroInteger(loop.getMin()) || !isOneInteger(loop.getStep()))
    return std::nullopt;
  SmallVector<Operation *> effects;
  for (Operation &inner : *loop.getBody())
    if (!isPure(&inner))
      effects.push_back(&inner);
  auto store =
      effects.size() == 3 ? dyn_cast<memref::StoreOp>(effects[2]) : nullptr;
  std::optional<Update> update = store ? matchUpdate(store) : std::nullopt;
  auto sum = update ? store.getValue().getDefiningOp<arith::AddFOp>() : nullptr;
  if (!sum ||
      !bitEnumContainsAll(sum.getFastmath(), arith::FastMathFlags::reassoc))
    return std::nullopt;
  auto term = sum->getOperand(sum.getLhs() == update->load->getResult(0))
                  .getDefiningOp<memref::LoadOp>();
  Value counter = loop.getInductionVar();
  if (!term || term.getIndices().size() != 1 || store.getIndices().size() > 1 ||
      !isDistinctBuffer(term.getMemref()) ||
      term.getMemref() == getRootBuffer(store.getMemref()) ||
      !term.getMemRefType().getLayout().isIdentity() ||
      llvm::any_of(store.getIndices(),
                   [&](Value index) { return !isDefinedOutside(index, loop); }))
    return std::nullopt;
  IndexExpr index = analysis.read(term.getIndices()[0]);
  if (index.getStride(counter) != 1)
    return std::nullopt;
  return LaneSum{loop, term, index - analysis.read(counter), lanes};
}

/// Lane `n` of the result is the sum of the lanes of `vectors[n]`. Each step
/// halves the lanes that a sum takes, and so packs two vectors into one.
Value sumEach(OpBuilder &builder, Location loc, SmallVector<Value> vectors) {
  auto count = static_cast<int64_t>(vectors.size());
  int64_t lanes = cast<VectorType>(vectors[0].getType()).getNumElements();
  SmallVector<int64_t> places(count);
  for (int64_t run = lanes / 2, level = 0; run > 0; run /= 2, ++level) {
    SmallVector<int64_t> even, odd;
    for (int64_t lane = 0; lane < lanes; ++lane) {
      even.push_back(lane & run ? lanes + lane - run : lane);
      odd.push_back(even.back() + run);
    }
    SmallVector<Value> halved;
    for (size_t at = 0; at < vectors.size(); at += 2) {
      Value left = vectors[at],
            right = vectors[std::min(at + 1, vectors.size() - 1)];
      Value low = vector::ShuffleOp::create(builder, loc, left, right, even);
      Value high = vector::ShuffleOp::create(builder, loc, left, right, odd);
      halved.push_back(arith::AddFOp::create(builder, loc, low, high));
    }
    vectors = halved;
    for (int64_t at = 0; at < count; ++at)
      places[at] += (at >> level & 1) * run;
  }
  return vector::ShuffleOp::create(builder, loc, vectors[0], vectors[0],
                                   places);
}

void transposeSums(IndexAnalysis &analysis, ArrayRef<LaneSum> sums) {
  IRRewriter rewriter(sums.front().loop);
  Location loc = sums.front().loop->getLoc();
  SmallVector<Value> vectors;
  for (LaneSum sum : sums)
    vectors.push_back(vector::LoadOp::create(
        rewriter, loc, VectorType::get(sum.lanes, sum.term.getType()),
        sum.term.getMemref(), analysis.emit(rewriter, loc, sum.first)));
  Value totals = sumEach(rewriter, loc, vectors);
  for (auto [at, each] : llvm::enumerate(sums)) {
    LaneSum sum = each;
    rewriter.setInsertionPoint(sum.loop);
    rewriter.replaceOpWithNewOp<vector::ExtractOp>(sum.term, totals,
                                                   static_cast<int64_t>(at));
    sum.loop.getExtentMutable().assign(
        arith::ConstantIndexOp::create(rewriter, loc, 1));
  }
}

void transposeSumsIn(Block &block) {
  IndexAnalysis analysis;
  DominanceInfo dominance;
  SmallVector<SmallVector<LaneSum>> runs(1);
  for (Operation &op : block) {
    std::optional<LaneSum> sum = matchLaneSum(analysis, &op);
    if (!runs.back().empty()) {
      LaneSum first = runs.back().front();
      Value terms = first.term.getMemref();
      auto isReady = [&](Value value) {
        return dominance.properlyDominates(value, first.loop);
      };
      auto store = dyn_cast<memref::StoreOp>(op);
      bool goesOn =
          sum ? sum->term.getMemref() == terms && sum->lanes == first.lanes &&
                    static_cast<int64_t>(runs.back().size()) < first.lanes &&
                    sum->first.allValues(isReady)
              : isPure(&op) ||
                    (store && getRootBuffer(store.getMemref()) != terms);
      if (!goesOn)
        runs.emplace_back();
    }
    if (sum && sum->first.allValues(
                   [&](Value value) { return isDefinedOutside(value, &op); }))
      runs.back().push_back(*sum);
  }
  for (ArrayRef<LaneSum> run : runs)
    if (run.size() > 1)
      transposeSums(analysis, run);
}

struct TransposeSums : impl::TransposeSumsPassBase<TransposeSums> {
  void runOnOperation() override {
    getOperation()->walk([](Block *block) { transposeSumsIn(*block); });
  }
};

} // namespace
} // namespace mlir::tir
