// Replaces gathers and scatters with constant offsets by plain accesses.

#include "Analysis/Buffers.h"
#include "Transforms/Cpu/LaneOffsets.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SHUFFLEACCESSESPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// More vectors than this would not stay in registers.
constexpr int64_t kMostInterleaved = 16;

/// No CPU gathers or scatters narrow elements, and a few lanes gain nothing.
/// LLVM would compute a vector of addresses, only to take it apart.
bool isBetterOneByOne(VectorType type) {
  return getElementBits(type.getElementType()) < 32 ||
         type.getNumElements() <= 4;
}

/// Loads of one width that cover some offsets. All lie between the least and
/// the greatest offset, and so inside the buffer.
struct Cover {
  /// `offsets` are sorted and distinct.
  Cover(ArrayRef<int64_t> offsets, int64_t widest) {
    int64_t span = offsets.back() - offsets.front() + 1;
    for (int64_t next = 1; next <= std::min(widest, span); next *= 2) {
      SmallVector<int64_t> own;
      for (int64_t offset : offsets)
        if (own.empty() || offset >= own.back() + next)
          own.push_back(std::min(offset, offsets.back() + 1 - next));
      if (starts.empty() || own.size() < starts.size()) {
        starts = own;
        width = next;
      }
    }
  }

  /// Where `offset` is, once the loads are joined.
  int64_t find(int64_t offset) const {
    int64_t part = llvm::upper_bound(starts, offset) - starts.begin() - 1;
    return part * width + offset - starts[part];
  }

  SmallVector<int64_t> starts;
  int64_t width = 1;
};

void shuffleGather(RewriterBase &rewriter, vector::GatherOp op) {
  std::optional<LaneOffsets> access = readLaneOffsets(op);
  if (!access)
    return;
  SmallVector<int64_t> offsets;
  for (std::optional<int64_t> offset : access->offsets)
    if (offset)
      offsets.push_back(*offset);
  size_t lanesOn = offsets.size();
  if (lanesOn == 0)
    return rewriter.replaceOp(op, op.getPassThru());
  llvm::sort(offsets);
  offsets.erase(llvm::unique(offsets), offsets.end());
  int64_t lanes = access->type.getNumElements();
  Cover cover(offsets, lanes);
  if (2 * cover.starts.size() > lanesOn && !isBetterOneByOne(access->type))
    return;

  rewriter.setInsertionPoint(op);
  Location loc = op.getLoc();
  auto parts = llvm::map_to_vector(cover.starts, [&](int64_t start) {
    return access->load(rewriter, start, cover.width);
  });
  auto pickFrom = [&](int64_t first, int64_t count) {
    return llvm::map_to_vector(access->offsets, [&](std::optional<int64_t> at) {
      int64_t place = at ? cover.find(*at) - first : -1;
      return place >= 0 && place < count ? place : -1;
    });
  };
  // The parts are joined into whole vectors, each of which fills some lanes.
  Value result = op.getPassThru();
  for (size_t at = 0; at < parts.size(); at += lanes / cover.width) {
    auto group = llvm::to_vector(
        ArrayRef<Value>(parts).drop_front(at).take_front(lanes / cover.width));
    group.resize(llvm::PowerOf2Ceil(group.size()), group.back());
    Value joined = concatenate(rewriter, group);
    int64_t count = cast<VectorType>(joined.getType()).getNumElements();
    SmallVector<int64_t> picks = pickFrom(at * cover.width, count), blend;
    for (auto [lane, pick] : llvm::enumerate(picks))
      blend.push_back(lane + (pick < 0 ? 0 : lanes));
    result = vector::ShuffleOp::create(
        rewriter, loc, result,
        vector::ShuffleOp::create(rewriter, loc, joined, joined, picks), blend);
  }
  rewriter.replaceOp(op, result);
}

/// The scatters from `first` on that together fill consecutive elements, and
/// could all happen where the last does. It is empty if there are none.
SmallVector<vector::ScatterOp> findInterleaved(vector::ScatterOp first,
                                               const LaneOffsets &access) {
  int64_t lanes = access.type.getNumElements();
  int64_t stride = lanes > 1 ? access.offsets[1].value_or(0) : 0;
  if (stride < 2 || stride > kMostInterleaved)
    return {};
  for (int64_t lane = 0; lane < lanes; ++lane)
    if (access.offsets[lane] != lane * stride)
      return {};
  IndexAnalysis analysis;
  IndexExpr start = analysis.read(access.start);
  SmallVector<vector::ScatterOp> found{first};
  for (Operation *op = first->getNextNode(); op; op = op->getNextNode()) {
    if (!mayTouch(op, access.buffer, /*orRead=*/true))
      continue;
    auto next = dyn_cast<vector::ScatterOp>(op);
    std::optional<LaneOffsets> own =
        next ? readLaneOffsets(next) : std::nullopt;
    if (!own || own->buffer != access.buffer ||
        own->offsets != access.offsets ||
        !(analysis.read(own->start) - start == found.size()))
      break;
    found.push_back(next);
    if (static_cast<int64_t>(found.size()) == stride)
      return found;
  }
  return {};
}

LogicalResult shuffleScatter(vector::ScatterOp op, PatternRewriter &rewriter) {
  std::optional<LaneOffsets> access = readLaneOffsets(op);
  if (!access)
    return rewriter.notifyMatchFailure(op, "the offsets are not constant");
  Location loc = op.getLoc();
  SmallVector<vector::ScatterOp> run = findInterleaved(op, *access);
  if (run.empty()) {
    if (!isBetterOneByOne(access->type))
      return rewriter.notifyMatchFailure(op, "the CPU may have a scatter");
    for (auto [lane, offset] : llvm::enumerate(access->offsets))
      if (offset)
        memref::StoreOp::create(rewriter, loc,
                                vector::ExtractOp::create(
                                    rewriter, loc, op.getValueToStore(), lane),
                                access->buffer,
                                access->locate(rewriter, *offset));
    rewriter.eraseOp(op);
    return success();
  }

  // LLVM's back ends know this shuffle and store as one interleaved store.
  rewriter.setInsertionPoint(run.back());
  auto values = llvm::map_to_vector(run, [](vector::ScatterOp each) -> Value {
    return each.getValueToStore();
  });
  values.resize(llvm::PowerOf2Ceil(run.size()), values.back());
  ArrayRef<Value> all = values;
  Value low = concatenate(rewriter, all.take_front(all.size() / 2));
  Value high = concatenate(rewriter, all.drop_front(all.size() / 2));
  SmallVector<int64_t> picks;
  for (int64_t lanes = access->type.getNumElements(), lane = 0; lane < lanes;
       ++lane)
    for (size_t part = 0; part < run.size(); ++part)
      picks.push_back(part * lanes + lane);
  vector::StoreOp::create(
      rewriter, loc, vector::ShuffleOp::create(rewriter, loc, low, high, picks),
      access->buffer, access->start);
  for (vector::ScatterOp each : run)
    rewriter.eraseOp(each);
  return success();
}

struct ShuffleAccesses : impl::ShuffleAccessesPassBase<ShuffleAccesses> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk(
        [&](vector::GatherOp op) { shuffleGather(rewriter, op); });
    if (failed(applyToEach(getOperation(), shuffleScatter)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
