// Asks early for memory that hardware prefetchers would fetch too late.

#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Cpu/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PREFETCHPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

constexpr int64_t kLineBytes = 64;
/// A core has about this many misses in flight.
constexpr size_t kMostLines = 32;
/// Hardware prefetchers stop at the end of a page, so with steps this long
/// they see too few accesses to find the pattern.
constexpr int64_t kLeastStrideBytes = 1024;
/// A smaller buffer is likely in the second-level cache already.
constexpr int64_t kLeastBufferBytes = 1 << 20;
/// A longer row might leave that cache before it is used.
constexpr int64_t kMostRowBytes = 64 << 10;
/// Two panels must fit in that cache, and a model's weights are never there.
constexpr int64_t kMostPanelBytes = 384 << 10, kLeastWeightBytes = 256 << 10;
/// Enough of a stream to cover the latency of memory.
constexpr int64_t kLeadBytes = 4 << 10;
/// In a model, weights push even a tensor of this size out of that cache.
constexpr int64_t kLeastResultBytes = 64 << 10;
/// Those of a register tile's results, and of one more operand.
constexpr size_t kMostTileLines = 64;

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

void fetchLine(OpBuilder &builder, IndexAnalysis &analysis, Location loc,
               Value buffer, const IndexExpr &index) {
  memref::PrefetchOp::create(
      builder, loc, buffer, analysis.emit(builder, loc, index),
      /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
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

  rewriter.setInsertionPointToStart(loop.getBody());
  for (auto &[buffer, index] : lines)
    fetchLine(rewriter, analysis, loop.getLoc(), buffer, index);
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

/// The packed weights that the loop of a register tile reads from end to end,
/// unless it has its prefetches.
std::optional<Sweep> findWeights(IndexAnalysis &analysis, scf::ForOp loop) {
  if (loop.getNumResults() == 0 || !loop.getOps<memref::PrefetchOp>().empty())
    return std::nullopt;
  for (const Sweep &sweep : findSweeps(analysis, loop))
    if (sweep.isRead && sweep.isVector && sweep.width == sweep.stride &&
        sweep.getBytes(sweep.width) >= kLineBytes &&
        sweep.getBytes(sweep.width) <= 32 * kLineBytes &&
        isLargeParameter(sweep, loop, kLeastWeightBytes))
      return sweep;
  return std::nullopt;
}

/// The weights that one iteration of an outer loop reads, and the loops that
/// do.
class WeightPanel {
public:
  WeightPanel(IndexAnalysis &analysis, Operation *outer)
      : analysis(analysis), outer(outer), body(outer->getRegion(0).front()) {}

  LogicalResult fetchNext(PatternRewriter &rewriter) {
    int64_t total = visit(body, 0);
    if (readers.empty() || total < 3 * length / (2 * sharers) ||
        readers.front().sweep.getBytes(length) < kLeadBytes)
      return rewriter.notifyMatchFailure(outer, "it rereads no panel");
    int64_t most = kMostPanelBytes / readers.front().sweep.getBytes(1);
    int64_t amount = llvm::divideCeil(std::min(length, most), sharers);
    IndexExpr variable = analysis.read(body.getArgument(0));
    IndexExpr first = base + length + analysis.mod(variable, sharers) * amount;
    // The fetches keep pace with the reads, however the passes are peeled.
    int64_t slower = std::max<int64_t>(total / amount, 1);
    for (auto &[loop, sweep, before] : readers) {
      sweep.width = llvm::divideCeil(sweep.width, slower);
      sweep.index = first + analysis.min(analysis.div(before, slower), amount) +
                    analysis.read(loop.getInductionVar()) * sweep.width;
      (void)fetchIn(rewriter, analysis, loop, sweep);
    }
    return success();
  }

private:
  static constexpr int64_t kMostTrips = 1 << 20;

  struct Reader {
    scf::ForOp loop;
    Sweep sweep;
    /// The elements that the iteration has read when the loop starts.
    IndexExpr before;
  };

  /// Returns about how many elements of the panel `block` reads.
  int64_t visit(Block &block, const IndexExpr &before) {
    int64_t total = 0;
    for (Operation &op : block) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        total += visitLoop(loop, before + total);
      } else if (isa<scf::IfOp>(op)) {
        int64_t longest = 0;
        for (Region &region : op.getRegions())
          for (Block &branch : region)
            longest = std::max(longest, visit(branch, before + total));
        total += longest;
      }
    }
    return total;
  }

  int64_t visitLoop(scf::ForOp loop, const IndexExpr &before) {
    std::optional<int64_t> trips = getConstantIntValue(loop.getUpperBound());
    if (std::optional<Sweep> sweep = findWeights(analysis, loop)) {
      // The last block of a sum may be shorter than the others.
      IndexAnalysis bounds(loop);
      if (!trips)
        trips = bounds.maximum(bounds.read(loop.getUpperBound()));
      if (!trips || *trips > kMostTrips || !belongs(*sweep))
        return 0;
      readers.push_back({loop, *sweep, before});
      return std::max<int64_t>(*trips, 0) * sweep->width;
    }
    size_t first = readers.size();
    int64_t each = std::min<int64_t>(visit(*loop.getBody(), before), INT32_MAX);
    for (Reader &reader : llvm::drop_begin(readers, first))
      reader.before =
          reader.before + analysis.read(loop.getInductionVar()) * each;
    if (!trips && each) {
      // Too few trips only make the fetches end early.
      IndexAnalysis bounds(loop);
      IndexExpr end = bounds.read(loop.getUpperBound());
      trips = std::max<int64_t>(bounds.minimum(end).value_or(0), 2);
    }
    return std::clamp<int64_t>(trips.value_or(0), 0, kMostTrips) * each;
  }

  /// The iterations of the outer loop for each step of `atom`, or 0. A parallel
  /// loop may be fused from those over the panels and over the passes.
  int64_t getPeriod(const Atom *atom) const {
    if (atom->kind == Atom::Leaf)
      return atom->value == body.getArgument(0);
    if (atom->kind == Atom::Min || atom->kind == Atom::Max ||
        atom->lhs.terms.size() != 1 || atom->lhs.terms[0].factor != 1)
      return 0;
    int64_t inner = getPeriod(atom->lhs.terms[0].atom);
    return atom->kind == Atom::Div ? inner * atom->rhs.constant : inner;
  }

  /// The first sweep that moves with the outer loop says what the panel is.
  bool belongs(const Sweep &sweep) {
    int64_t step = 0, period = 0;
    for (IndexExpr::Term term : sweep.index.terms)
      if (int64_t own = getPeriod(term.atom);
          own && term.factor > 0 && (!step || term.factor < step))
        step = term.factor, period = own;
    if (!step || step > INT32_MAX || period > INT32_MAX ||
        !isDefinedOutside(sweep.buffer, outer))
      return false;
    IndexExpr start = sweep.index.constant / step * step;
    for (IndexExpr::Term term : sweep.index.terms)
      if (IndexExpr own(term.atom);
          term.factor % step == 0 && own.allValues([&](Value value) {
            return value == body.getArgument(0) ||
                   isDefinedOutside(value, outer);
          }))
        start = start + own * term.factor;
    if (readers.empty())
      base = start, length = step, sharers = period;
    return readers.empty() || (sweep.buffer == readers.front().sweep.buffer &&
                               start == base && step == length);
  }

  IndexAnalysis &analysis;
  Operation *outer;
  Block &body;
  SmallVector<Reader> readers;
  IndexExpr base;
  /// The elements of a panel, and the iterations in a row that read it.
  int64_t length = 0, sharers = 1;
};

/// Where the tiles of a matmul all read one panel of packed weights, the first
/// waits for memory and the others leave it idle. So each fetches a part of the
/// next panel.
template <typename LoopOp>
struct FetchNextPanel : OpRewritePattern<LoopOp> {
  using OpRewritePattern<LoopOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(LoopOp outer,
                                PatternRewriter &rewriter) const override {
    IndexAnalysis analysis;
    return WeightPanel(analysis, outer).fetchNext(rewriter);
  }
};

/// A tile that reads its weights just once has too much arithmetic between its
/// loads for the core to run far enough ahead.
struct FetchStream : OpRewritePattern<scf::ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    IndexAnalysis analysis;
    std::optional<Sweep> sweep = findWeights(analysis, loop);
    if (!sweep || loop.getNumResults() < 2)
      return rewriter.notifyMatchFailure(loop, "no tile that reads weights");
    for (Operation *up = loop->getParentOp(); up; up = up->getParentOp())
      if (isa<scf::ForOp, scf::ParallelOp>(up) &&
          sweep->index.getStride(up->getRegion(0).getArgument(0)) == 0)
        return rewriter.notifyMatchFailure(loop, "it reads them again");
    sweep->index = sweep->index + kLeadBytes / sweep->getBytes(1);
    return fetchIn(rewriter, analysis, loop, *sweep);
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
    walkPatterns<FetchNextPanel<scf::ForOp>, FetchNextPanel<scf::ParallelOp>>(
        getOperation());
    walkPatterns<FetchStream>(getOperation());
    getOperation()->walk([](Block *block) { fetchForWriteBacks(*block); });
    walkPatterns<FetchForSiblings<scf::ForOp>,
                 FetchForSiblings<scf::ParallelOp>>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
