#include "Transforms/Cpu/PrefetchWeights.h"
#include "Transforms/Common/PatternDrivers.h"
#include "Transforms/Cpu/Sweeps.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

/// Two panels must fit in the second-level cache.
constexpr int64_t kMostPanelBytes = 384 << 10;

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

} // namespace

void tir::prefetchWeights(Operation *root) {
  walkPatterns<FetchNextPanel<scf::ForOp>, FetchNextPanel<scf::ParallelOp>>(
      root);
  walkPatterns<FetchStream>(root);
}
