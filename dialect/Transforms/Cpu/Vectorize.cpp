// Turns vectorized loops into vector ops.

#include "Analysis/Buffers.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/Tiles.h"
#include "Transforms/Cpu/VaryingValues.h"
#include "Transforms/Cpu/VectorizeBody.h"

namespace mlir::tir {
#define GEN_PASS_DEF_VECTORIZEPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// LLVM takes long over more, when it must gather or mask them one by one.
constexpr int64_t kMostInlineLanes = 1024;

bool isVectorized(ForOp loop) { return loop.getKind() == ForKind::Vectorized; }

/// How often the unrolled loops right around `loop` will repeat it.
int64_t countCopies(ForOp loop) {
  auto outer = loop->getParentOfType<ForOp>();
  if (!outer || outer.getKind() != ForKind::Unrolled)
    return 1;
  int64_t extent =
      getConstantIntValue(outer.getExtent()).value_or(kMostInlineStrips);
  return std::min<int64_t>(std::clamp<int64_t>(extent, 1, INT32_MAX) *
                               countCopies(outer),
                           INT32_MAX);
}

/// Whether the nearest loop around `loop` that will stay is a reduction's.
bool liesInReduction(ForOp loop) {
  auto outer = dyn_cast<ForOp>(loop->getParentOp());
  if (!outer)
    return false;
  return outer.getKind() == ForKind::Unrolled ? liesInReduction(outer)
                                              : isAccumulating(outer);
}

/// Whether `loop` updates scratch that fixed addresses would keep in registers.
bool updatesSmallScratch(ForOp loop) {
  return holdsOp(loop, [&](Operation *op) {
    auto load = dyn_cast<memref::LoadOp>(op);
    return load && isSmallScratch(load.getMemRef()) &&
           llvm::any_of(load.getMemRef().getUsers(), [&](Operation *user) {
             return isa<memref::StoreOp>(user) && loop->isAncestor(user);
           });
  });
}

struct VectorizeLoop : OpRewritePattern<ForOp> {
  VectorizeLoop(MLIRContext *context, unsigned bits)
      : OpRewritePattern(context), bits(bits) {}

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (!isVectorized(loop) || !loop.isNormalized())
      return rewriter.notifyMatchFailure(loop, "not a normalized vector loop");
    IndexAnalysis analysis(loop);
    IndexExpr extent = analysis.read(loop.getExtent());
    std::optional<int64_t> most = analysis.maximum(extent);

    // Of nested vector loops, the innermost takes the lanes.
    bool isOuter = holdsOp(loop, [&](Operation *op) {
      return op != loop && isa<ForOp>(op) && isVectorized(cast<ForOp>(op));
    });
    bool hasRoom = !(extent - bits * kMostInlineStrips).overflowed;
    std::optional<DenseSet<Value>> varying =
        isOuter || !hasRoom ? std::nullopt : findVaryingValues(loop);
    if (!varying) {
      bool isShort =
          isOuter && most && *most <= kMostInlineStrips &&
          *most * countCopies(loop) <= kMostInlineStrips * kMostInlineStrips;
      rewriter.modifyOpInPlace(loop, [&] {
        loop.setKind(isShort ? ForKind::Unrolled : ForKind::Serial);
      });
      return success();
    }

    Location loc = loop.getLoc();
    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(rewriter, loc, expr);
    };
    auto enterIfPositive = [&](const IndexExpr &count) {
      if (analysis.isNonNegative(count - 1))
        return;
      Value value = emit(count);
      Value any = arith::CmpIOp::create(
          rewriter, loc, arith::CmpIPredicate::sgt, value, emit(0));
      rewriter.setInsertionPoint(
          scf::IfOp::create(rewriter, loc, any).thenYield());
    };
    // A chain of updates in an inner loop needs others to overlap with.
    bool holdsLoop = holdsOp(
        loop, [&](Operation *op) { return op != loop && isa<ForOp>(op); });
    int64_t lanes = getLanes(loop, holdsLoop ? 4 * bits : bits);
    auto emitLast = [&](const IndexExpr &first, const IndexExpr &count) {
      int64_t limit = std::min(analysis.maximum(count).value_or(lanes), lanes);
      if (limit < 1)
        return;
      auto width = static_cast<int64_t>(llvm::PowerOf2Ceil(limit));
      Value start = emit(first);
      emitVectorIteration(rewriter, loop, *varying, width, start,
                          analysis.isNonNegative(count - width) ? nullptr
                                                                : emit(count));
    };

    enterIfPositive(extent);
    bool isShort = most && *most <= std::min(lanes * kMostInlineStrips,
                                             std::max(lanes, kMostInlineLanes));
    int64_t least = std::max<int64_t>(analysis.minimum(extent).value_or(1), 1);
    // A branch would keep the accumulators of a reduction in memory.
    bool takesAll = isShort && ((least - 1) / lanes == (*most - 1) / lanes ||
                                liesInReduction(loop));
    if (takesAll || (isShort && updatesSmallScratch(loop))) {
      for (int64_t first = 0; first < *most; first += lanes) {
        if (!takesAll && first > 0)
          enterIfPositive(extent - first);
        emitLast(first, extent - first);
      }
    } else {
      IndexExpr strips = analysis.div(extent, lanes);
      IndexExpr rest = analysis.mod(extent, lanes);
      auto outer = cast<ForOp>(rewriter.cloneWithoutRegions(*loop));
      outer.setKind(ForKind::Serial);
      rewriter.setInsertionPoint(outer);
      outer.getExtentMutable().set(emit(strips));
      Value strip =
          rewriter
              .createBlock(&outer.getRegion(), {}, rewriter.getIndexType(), loc)
              ->getArgument(0);
      emitVectorIteration(
          rewriter, loop, *varying, lanes,
          arith::MulIOp::create(rewriter, loc, strip, emit(lanes)));
      rewriter.setInsertionPointAfter(outer);
      if (!analysis.isNonNegative(-rest)) {
        enterIfPositive(rest);
        emitLast(strips * lanes, rest);
      }
    }
    rewriter.eraseOp(loop);
    return success();
  }

  unsigned bits;
};

struct Vectorize : impl::VectorizePassBase<Vectorize> {
  using VectorizePassBase::VectorizePassBase;

  void runOnOperation() override {
    FailureOr<unsigned> bits = chooseVectorBits(getOperation(), vectorBits);
    if (failed(bits) ||
        failed(applyPatterns<VectorizeLoop>(getOperation(), *bits)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
