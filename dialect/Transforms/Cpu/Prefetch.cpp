// Asks early for memory that hardware prefetchers would fetch too late.

#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/PrefetchWeights.h"
#include "Transforms/Cpu/Sweeps.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PREFETCHPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// Hardware prefetchers stop at the end of a page, so with steps this long
/// they see too few accesses to find the pattern.
constexpr int64_t kLeastStrideBytes = 1024;
/// A longer row might leave the second-level cache before it is used.
constexpr int64_t kMostRowBytes = 64 << 10;
/// In a model, weights push even a tensor of this size out of that cache.
constexpr int64_t kLeastResultBytes = 64 << 10;
/// Those of a register tile's results, and of one more operand.
constexpr size_t kMostTileLines = 64;

/// A loop that reads a little of each row fetches the rows ahead of it.
struct FetchAhead : OpRewritePattern<scf::ForOp> {
  FetchAhead(MLIRContext *context, int64_t distance)
      : OpRewritePattern(context), distance(distance) {}

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    IndexAnalysis analysis;
    if (analysis.maximum(analysis.read(loop.getUpperBound()))
            .value_or(INT64_MAX) < 4 * distance)
      return rewriter.notifyMatchFailure(loop, "it ends before data arrives");
    SmallVector<Sweep> sparse, sweeps = findSweeps(analysis, loop);
    for (Sweep sweep : sweeps) {
      // Rows with small gaps between them are one stream to the hardware.
      Sweep joint = sweep;
      joint.width = 0;
      for (const Sweep &other : sweeps)
        if (other.buffer == sweep.buffer && other.stride == sweep.stride)
          joint.width += other.width;
      sweep.index = sweep.index + IndexExpr(sweep.stride) * distance;
      if (sweep.isRead && sweep.isVector && !joint.isDense() &&
          sweep.getBytes(std::abs(sweep.stride)) >= kLeastStrideBytes)
        sparse.push_back(sweep);
    }
    return fetchIn(rewriter, analysis, loop, sparse, /*areApart=*/true);
  }

  int64_t distance;
};

/// Where each iteration makes several passes over a row, one pass waits for
/// memory and the others leave it idle. So the longest fetches for the rest.
template <typename LoopOp>
struct FetchForSiblings : OpRewritePattern<LoopOp> {
  using OpRewritePattern<LoopOp>::OpRewritePattern;

  struct Stage {
    scf::ForOp loop;
    int64_t trips;
    SmallVector<Sweep> sweeps;

    size_t getWork() const {
      return trips * scf::ForOp(loop).getBody()->getOperations().size();
    }
  };

  LogicalResult matchAndRewrite(LoopOp outer,
                                PatternRewriter &rewriter) const override {
    IndexAnalysis analysis;
    SmallVector<Stage> stages;
    for (scf::ForOp loop : outer.getBody()->template getOps<scf::ForOp>()) {
      int64_t trips = getConstantIntValue(loop.getUpperBound()).value_or(0);
      SmallVector<Sweep> sweeps = findSweeps(analysis, loop);
      llvm::erase_if(sweeps, [](const Sweep &s) { return !s.isVector; });
      if (trips > 0 && trips <= kMostRowBytes && !sweeps.empty())
        stages.push_back({loop, trips, sweeps});
    }
    if (stages.size() < 2)
      return rewriter.notifyMatchFailure(outer, "it makes one pass at most");
    Stage *host = llvm::max_element(stages, [](const Stage &a, const Stage &b) {
      return a.getWork() < b.getWork();
    });

    Value variable = outer.getBody()->getArgument(0);
    auto isFixed = [&](Value value) {
      return value == variable || isDefinedOutside(value, outer);
    };
    DenseSet<Value> seen;
    SmallVector<Sweep> wanted;
    for (Stage &stage : stages) {
      IndexExpr step = analysis.read(stage.loop.getInductionVar());
      for (Sweep sweep : stage.sweeps) {
        IndexExpr first = sweep.index - step * sweep.stride;
        int64_t length = sweep.stride * stage.trips;
        int64_t rowStride = first.getStride(variable).value_or(0);
        if (!seen.insert(sweep.buffer).second || &stage == host ||
            !isLargeParameter(sweep, outer) || !sweep.isDense() || length < 0 ||
            sweep.getBytes(length) > kMostRowBytes ||
            std::abs(rowStride) < length || !first.allValues(isFixed))
          continue;
        sweep.width = llvm::divideCeil(length, host->trips);
        sweep.index = first + (&stage < host ? rowStride : 0) +
                      analysis.read(host->loop.getInductionVar()) * sweep.width;
        wanted.push_back(sweep);
      }
    }
    return fetchIn(rewriter, analysis, host->loop, wanted);
  }
};

/// A loop that reads several rows side by side starts each of them cold. So it
/// fetches the rows that the next iteration of the outer loop will read.
struct FetchNextRows : OpRewritePattern<scf::ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
    int64_t trips = getConstantIntValue(loop.getUpperBound()).value_or(0);
    if (!outer || trips < 1 || trips > kMostRowBytes)
      return rewriter.notifyMatchFailure(loop, "no rows of constant length");

    IndexAnalysis analysis;
    llvm::MapVector<Value, SmallVector<Sweep, 1>> rows;
    for (const Sweep &sweep : findSweeps(analysis, loop))
      if (sweep.isRead && sweep.width == sweep.stride &&
          isLargeParameter(sweep, outer, kLeastWeightBytes))
        rows[sweep.buffer].push_back(sweep);

    IndexExpr step = analysis.read(loop.getInductionVar());
    SmallVector<Sweep> wanted;
    for (auto &[buffer, sweeps] : rows) {
      Sweep next = sweeps.front();
      int64_t tile = next.index.getStride(outer.getInductionVar()).value_or(0);
      int64_t read = next.stride * trips * static_cast<int64_t>(sweeps.size());
      // The rows must all but fill the tile, or most of the fetches are waste.
      if (sweeps.size() < 2 || tile < read || tile > read + read / 4 ||
          next.getBytes(tile) > kMostRowBytes ||
          next.getBytes(tile) < kLeastStrideBytes)
        continue;
      next.width = tile / trips;
      next.index = next.index + std::max(tile, kLeadBytes / next.getBytes(1)) +
                   step * (next.width - next.stride);
      wanted.push_back(next);
    }
    return fetchIn(rewriter, analysis, loop, wanted);
  }
};

bool holdsTile(Operation &op) {
  return op
      .walk([](scf::ForOp loop) {
        return loop.getNumResults() > 1 ? WalkResult::interrupt()
                                        : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Nothing hides the wait for what a tile's write-back touches, such as a
/// residual. So that is fetched before the sums start.
void fetchForWriteBacks(Block &block) {
  IndexAnalysis analysis;
  Operation *sums = nullptr;
  size_t count = 0;
  auto isEarly = [&](Value value) {
    Operation *op = value.getDefiningOp();
    return !op || op->getBlock() != &block || op->isBeforeInBlock(sums);
  };
  for (Operation &op : block) {
    if (op.getNumRegions() > 0 && (!sums || count > 0) && holdsTile(op))
      sums = &op, count = 0;
    if (!sums)
      continue;
    TypeSwitch<Operation *>(&op)
        .Case<vector::LoadOp, vector::MaskedLoadOp, vector::StoreOp,
              vector::MaskedStoreOp>([&](auto access) {
          Sweep own{access.getBase(), {}, 0, 0, true, true};
          if (access.getIndices().size() != 1 || !isEarly(own.buffer) ||
              !own.buffer.getType().getElementType().isIntOrFloat() ||
              !isLargeParameter(own, sums, kLeastResultBytes))
            return;
          IndexExpr index = analysis.read(access.getIndices()[0]);
          OpBuilder builder(sums);
          for (int64_t at = 0; at < access.getVectorType().getNumElements();
               at += llvm::divideCeil(kLineBytes, own.getBytes(1)))
            if (!(index + at).overflowed && index.allValues(isEarly) &&
                count++ < kMostTileLines)
              fetchLine(builder, analysis, op.getLoc(), own.buffer, index + at);
        });
  }
}

struct Prefetch : impl::PrefetchPassBase<Prefetch> {
  using PrefetchPassBase::PrefetchPassBase;

  void runOnOperation() override {
    RewritePatternSet ahead =
        makePatterns<FetchAhead>(getOperation(), distance);
    ahead.add<FetchNextRows>(&getContext());
    // A loop that has its prefetches would match again.
    walkAndApplyPatterns(getOperation(), std::move(ahead));
    prefetchWeights(getOperation());
    getOperation()->walk([](Block *block) { fetchForWriteBacks(*block); });
    walkPatterns<FetchForSiblings<scf::ForOp>,
                 FetchForSiblings<scf::ParallelOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
