// Has a few thread blocks take turns at the work of a whole grid.

#include "Transforms/Common/IndexBuilder.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_MAKEPERSISTENTPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

constexpr int64_t kMostResidentBlocks = 32;
/// The blocks along x in a band. Those that run at once then cover a patch of
/// about 16 by 8 tiles, whose inputs stay in the L2 cache.
constexpr int64_t kBandWidth = 16;

/// Counts in clusters, whose blocks stay neighbours along x.
class PersistentGrid : IndexBuilder {
public:
  PersistentGrid(RewriterBase &rewriter, Operation *kernel)
      : IndexBuilder(rewriter, kernel->getLoc()), rewriter(rewriter),
        kernel(kernel), loops(getLaunchLoops(kernel)) {
    if (auto size = kernel->getAttrOfType<IntegerAttr>(kClusterAttr))
      cluster = std::max<int64_t>(size.getValue().getSExtValue(), 1);
  }

  void run(int64_t resident) {
    rewriter.setInsertionPoint(kernel);
    extents.fill(number(1));
    for (ForOp loop : loops)
      if (getTag(loop).starts_with("blockIdx"))
        extents[getTag(loop).back() - 'x'] = max(loop.getExtent(), number(0));
    extents[0] = divide(extents[0], number(cluster));
    Value tiles = mul(mul(extents[0], extents[1]), extents[2]);
    Value room =
        mul(MultiprocessorsOp::create(rewriter, loc), number(resident));
    Value clusters = min(tiles, max(divide(room, number(cluster)), number(1)));

    ForOp grid = enter("block", mul(clusters, number(cluster)), "blockIdx.x");
    grid->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
    IRMapping ids;
    for (ForOp loop : loops)
      if (!getTag(loop).starts_with("blockIdx"))
        ids.map(loop.getInductionVar(),
                enter(loop.getVarName(), loop.getExtent(), getTag(loop))
                    .getInductionVar());
    Value own = divide(grid.getInductionVar(), number(cluster));
    Value turns =
        add(divide(sub(sub(tiles, own), number(1)), clusters), number(1));
    ForOp turn = enter("turn", turns, "");
    std::array<Value, 3> place =
        locate(add(own, mul(turn.getInductionVar(), clusters)));
    place[0] = add(mul(place[0], number(cluster)),
                   fold<FloorModOp>(grid.getInductionVar(), number(cluster)));
    // The barriers of a reduction do not expect their kernel to repeat.
    bool needsBarrier = holdsOp(kernel, [](Operation *op) {
      return op->hasAttr(kSynchronizedAttr) &&
             llvm::none_of(op->getUsers(), llvm::IsaPred<TensorLoadOp>);
    });
    if (needsBarrier)
      gpu::BarrierOp::create(rewriter, loc);

    rewriter.moveOpBefore(kernel, turn.getBody(), turn.getBody()->end());
    for (ForOp loop : loops) {
      Value id = ids.lookupOrNull(loop.getInductionVar());
      rewriter.inlineBlockBefore(loop.getBody(), loop,
                                 id ? id : place[getTag(loop).back() - 'x']);
      rewriter.eraseOp(loop);
    }
  }

private:
  Value max(Value lhs, Value rhs) { return fold<arith::MaxSIOp>(lhs, rhs); }
  Value divide(Value lhs, Value rhs) { return fold<FloorDivOp>(lhs, rhs); }

  ForOp enter(StringRef name, Value extent, StringRef tag) {
    Value zero = number(0), one = number(1);
    ForOp loop = createLoop(rewriter, loc, name, zero, extent, one, tag);
    if (!tag.empty())
      loop->setAttr(kLaunchAttr, rewriter.getUnitAttr());
    rewriter.setInsertionPointToStart(loop.getBody());
    return loop;
  }

  /// The tiles go across a band, then along y, then to the next band.
  std::array<Value, 3> locate(Value tile) {
    auto split = [&](Value whole, Value size) {
      return std::pair(divide(whole, size), fold<FloorModOp>(whole, size));
    };
    Value full = number(std::max<int64_t>(kBandWidth / cluster, 1));
    auto [z, inPlane] = split(tile, mul(extents[0], extents[1]));
    auto [band, inBand] = split(inPlane, mul(full, extents[1]));
    Value start = mul(band, full);
    auto [y, across] = split(inBand, min(full, sub(extents[0], start)));
    std::array<Value, 3> place{add(start, across), y, z};
    // This changes nothing, but tells the analysis the range.
    for (auto [index, extent] : llvm::zip(place, extents))
      index = isOneInteger(extent)
                  ? number(0)
                  : max(min(index, sub(extent, number(1))), number(0));
    return place;
  }

  RewriterBase &rewriter;
  Operation *kernel;
  SmallVector<ForOp> loops;
  int64_t cluster = 1;
  std::array<Value, 3> extents;
};

struct MakePersistent : impl::MakePersistentPassBase<MakePersistent> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *kernel : getKernels(getOperation())) {
      FailureOr<int64_t> resident =
          takeLaunchAnnotation(kernel, kPersistentKey, kMostResidentBlocks);
      if (failed(resident))
        return signalPassFailure();
      if (*resident > 0)
        PersistentGrid(rewriter, kernel).run(*resident);
    }
  }
};

} // namespace
} // namespace mlir::tir
