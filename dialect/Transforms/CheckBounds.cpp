// Adds a run-time check to each access that may be out of bounds.

#include "Analysis/Buffers.h"
#include "Transforms/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CHECKBOUNDSPASS
#include "Transforms/Passes.h.inc"

namespace {

std::string describePlace(Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "";
  return (" at " + place.getFilename().getValue() + ":" +
          Twine(place.getLine()))
      .str();
}

/// Prefers the value that the program has for a size, since its loops use that.
OpFoldResult getSize(OpBuilder &builder, Operation *access, Value buffer,
                     unsigned axis) {
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return alloc.getMixedSizes()[axis];
  auto type = cast<MemRefType>(buffer.getType());
  MatchShapeOp match = getMatch(buffer);
  if (match && type.isDynamicDim(axis) &&
      DominanceInfo().properlyDominates(match, access))
    return match.getSizes()[type.getDynamicDimIndex(axis)];
  return memref::getMixedSize(builder, access->getLoc(), buffer, axis);
}

template <typename AccessOp>
struct CheckAccess : OpRewritePattern<AccessOp> {
  using OpRewritePattern<AccessOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(AccessOp access,
                                PatternRewriter &rewriter) const override {
    Location loc = access.getLoc();
    Value buffer = access.getMemRef();
    IndexAnalysis analysis(access);
    bool changed = false;
    for (auto [axis, index] : llvm::enumerate(access.getIndices())) {
      OpFoldResult size = getSize(rewriter, access, buffer, axis);
      IndexExpr position = analysis.read(index), extent = analysis.read(size);
      if (analysis.isNonNegative(position) &&
          analysis.isNonNegative(extent - position - 1) &&
          position.allValues(
              [&](Value value) { return analysis.isModest(value, access); }))
        continue;
      std::string message =
          (Twine(isa<memref::LoadOp>(access.getOperation()) ? "read of `"
                                                            : "write to `") +
           getDisplayName(buffer) + "`" + describePlace(loc) +
           " is out of bounds on axis " + Twine(axis))
              .str();
      Value limit = getValueOrCreateConstantIndexOp(rewriter, loc, size);
      // Scratch may be given a negative size.
      if (!analysis.isNonNegative(extent))
        limit = arith::MaxSIOp::create(
            rewriter, loc, limit,
            arith::ConstantIndexOp::create(rewriter, loc, 0));
      Value inside = arith::CmpIOp::create(
          rewriter, loc, arith::CmpIPredicate::ult, index, limit);
      cf::AssertOp::create(
          rewriter, NameLoc::get(rewriter.getStringAttr(kBoundsCheck), loc),
          inside, message);
      changed = true;
    }
    return success(changed);
  }
};

struct CheckBounds : impl::CheckBoundsPassBase<CheckBounds> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<CheckAccess<memref::LoadOp>, CheckAccess<memref::StoreOp>>(
        &getContext());
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};

} // namespace
} // namespace mlir::tir
