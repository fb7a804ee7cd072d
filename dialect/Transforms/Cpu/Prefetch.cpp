// Asks early for memory that hardware prefetchers would fetch too late.

#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PREFETCHPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

constexpr int64_t kLineBytes = 64;
/// A core has about this many misses in flight.
constexpr size_t kMostLines = 16;
/// Hardware prefetchers stop at the end of a page, so with steps this long
/// they see too few accesses to find the pattern.
constexpr int64_t kLeastStrideBytes = 1024;
/// A smaller buffer is likely in the second-level cache already.
constexpr int64_t kLeastBufferBytes = 1 << 20;
/// A longer row might leave that cache before it is used.
constexpr int64_t kMostRowBytes = 64 << 10;
/// Two panels must fit in that cache, and a model's weights are never there.
constexpr int64_t kMostPanelBytes = 384 << 10, kLeastWeightBytes = 256 << 10;
/// The passes over one panel during which the next is fetched.
constexpr int64_t kPasses = 4;

/// What the accesses of an innermost loop touch in one flat buffer:
/// `width` elements, from an `index` that grows by `stride` in each iteration.
struct Sweep {
  TypedValue<MemRefType> buffer;
  IndexExpr index;
  int64_t width, stride;
  bool isRead, isVector;

  int64_t getBytes(int64_t elements) const {
    return elements * getElementBytes(buffer.getType());
  }
  bool isDense() const { return 2 * width > std::abs(stride); }
};

template <typename Op>
void addAccess(IndexAnalysis &analysis, scf::ForOp loop, Operation *op,
               SmallVectorImpl<Sweep> &sweeps) {
  auto access = dyn_cast<Op>(op);
  if (!access || access.getIndices().size() != 1)
    return;
  constexpr bool isVector = !std::is_same_v<Op, memref::LoadOp>;
  TypedValue<MemRefType> buffer;
  int64_t width = 1;
  if constexpr (isVector) {
    buffer = access.getBase();
    width = access.getVectorType().getNumElements();
  } else {
    buffer = access.getMemref();
  }
  if (!isDefinedOutside(buffer, loop) ||
      !buffer.getType().getElementType().isIntOrIndexOrFloat())
    return;
  Value variable = loop.getInductionVar();
  IndexExpr index = analysis.read(access.getIndices()[0]);
  int64_t stride = index.getStride(variable).value_or(0);
  if (stride == 0 || std::abs(stride) > INT32_MAX ||
      !index.allValues([&](Value value) {
        return value == variable || isDefinedOutside(value, loop);
      }))
    return;

  bool isRead = op->getNumResults() > 0;
  for (Sweep &sweep : sweeps) {
    int64_t gap = (index - sweep.index).getConstant().value_or(-1);
    if (sweep.buffer == buffer && gap >= 0 && gap <= sweep.width) {
      sweep.width = std::max(sweep.width, gap + width);
      sweep.isRead |= isRead;
      return;
    }
  }
  sweeps.push_back({buffer, index, width, stride, isRead, isVector});
}

/// None unless `loop` is innermost and counts from 0 in steps of 1.
SmallVector<Sweep> findSweeps(IndexAnalysis &analysis, scf::ForOp loop) {
  SmallVector<Sweep> sweeps;
  if (!isZeroInteger(loop.getLowerBound()) || !isOneInteger(loop.getStep()))
    return {};
  for (Operation &op : *loop.getBody()) {
    if (op.getNumRegions() > 0)
      return {};
    addAccess<memref::LoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::LoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::MaskedLoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::StoreOp>(analysis, loop, &op, sweeps);
    addAccess<vector::MaskedStoreOp>(analysis, loop, &op, sweeps);
  }
  return sweeps;
}

bool isLargeParameter(const Sweep &sweep, Operation *outer,
                      int64_t leastBytes = kLeastBufferBytes) {
  MemRefType type = sweep.buffer.getType();
  Value root = getRootBuffer(sweep.buffer);
  return isDefinedOutside(sweep.buffer, outer) &&
         (isa<BlockArgument>(root) || isConstantBuffer(root)) &&
         (!type.hasStaticShape() ||
          type.getNumElements() >= leastBytes / sweep.getBytes(1));
}

/// Makes each iteration of `loop` fetch `sweeps` into the second-level cache.
LogicalResult fetchIn(PatternRewriter &rewriter, IndexAnalysis &analysis,
                      scf::ForOp loop, ArrayRef<Sweep> sweeps,
                      bool areApart = false) {
  SmallVector<std::pair<Value, IndexExpr>> lines;
  for (const Sweep &sweep : sweeps)
    for (int64_t at = 0; at < sweep.width;
         at += llvm::divideCeil(kLineBytes, sweep.getBytes(1)))
      if (IndexExpr index = sweep.index + at; !index.overflowed)
        lines.emplace_back(sweep.buffer, index);
  if (lines.empty() || lines.size() > kMostLines)
    return rewriter.notifyMatchFailure(loop, "no lines, or too many");
  // A row that does not start on a line reaches into one more.
  for (const Sweep &sweep : sweeps)
    if (IndexExpr last = sweep.index + (sweep.width - 1);
        areApart && !last.overflowed && lines.size() < kMostLines)
      lines.emplace_back(sweep.buffer, last);

  Location loc = loop.getLoc();
  rewriter.setInsertionPointToStart(loop.getBody());
  for (auto &[buffer, index] : lines)
    memref::PrefetchOp::create(
        rewriter, loc, buffer, analysis.emit(rewriter, loc, index),
        /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
  return success();
}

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
          isLargeParameter(sweep, outer))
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
          next.getBytes(next.stride * trips) < kLeastStrideBytes)
        continue;
      next.width = tile / trips;
      next.index = next.index + tile + step * (next.width - next.stride);
      wanted.push_back(next);
    }
    return fetchIn(rewriter, analysis, loop, wanted);
  }
};

/// Where the tiles of a matmul all read one panel of packed weights, the first
/// waits for memory and the others leave it idle. So each fetches a part of the
/// next panel.
struct FetchNextPanel : OpRewritePattern<scf::ForOp> {
  using Base::Base;

  static int64_t getTrips(scf::ForOp loop) {
    return getConstantIntValue(loop.getUpperBound()).value_or(INT64_MAX);
  }

  static std::optional<Sweep> findPart(PatternRewriter &rewriter,
                                       IndexAnalysis &analysis, scf::ForOp loop,
                                       Sweep sweep) {
    auto strideOf = [&](scf::ForOp each) {
      return sweep.index.getStride(each.getInductionVar());
    };
    // The loops that walk through the panel, then those that walk it again.
    int64_t length = sweep.width;
    IndexExpr offset, part;
    scf::ForOp outer = loop, passes;
    for (; outer && strideOf(outer) == length && length % kPasses == 0;
         outer = outer->getParentOfType<scf::ForOp>()) {
      if (getTrips(outer) > kMostPanelBytes / sweep.getBytes(length))
        return std::nullopt;
      IndexExpr step = analysis.read(outer.getInductionVar());
      offset = offset + step * length;
      part = part + step * (length / kPasses);
      length *= getTrips(outer);
    }
    for (; outer && strideOf(outer) == 0;
         outer = outer->getParentOfType<scf::ForOp>())
      if (!passes || getTrips(passes) < std::min(kPasses, getTrips(outer)))
        passes = outer;
    if (!passes || length == sweep.width ||
        sweep.getBytes(length) < 4 * kLeastStrideBytes ||
        !isLargeParameter(sweep, passes, kLeastWeightBytes))
      return std::nullopt;

    Location loc = loop.getLoc();
    rewriter.setInsertionPoint(loop);
    Value pass = arith::RemUIOp::create(
        rewriter, loc, passes.getInductionVar(),
        arith::ConstantIndexOp::create(rewriter, loc, kPasses));
    sweep.index = sweep.index - offset + length + part +
                  analysis.read(pass) * (length / kPasses);
    sweep.width /= kPasses;
    return sweep;
  }

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    IndexAnalysis analysis;
    for (const Sweep &sweep : findSweeps(analysis, loop))
      if (sweep.isRead && sweep.isVector &&
          sweep.getBytes(sweep.width) >= 2 * kLineBytes &&
          sweep.getBytes(sweep.width) <= 32 * kLineBytes)
        if (auto part = findPart(rewriter, analysis, loop, sweep))
          return fetchIn(rewriter, analysis, loop, *part);
    return rewriter.notifyMatchFailure(loop, "it rereads no panel");
  }
};

struct Prefetch : impl::PrefetchPassBase<Prefetch> {
  using PrefetchPassBase::PrefetchPassBase;

  void runOnOperation() override {
    RewritePatternSet ahead =
        makePatterns<FetchAhead>(getOperation(), distance);
    ahead.add<FetchNextRows>(&getContext());
    // A loop that has its prefetches would match again.
    walkAndApplyPatterns(getOperation(), std::move(ahead));
    walkPatterns<FetchNextPanel>(getOperation());
    walkPatterns<FetchForSiblings<scf::ForOp>,
                 FetchForSiblings<scf::ParallelOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
