// Turns the warp intrinsics of stored programs into ops.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/TileLayout.h"
#include "Transforms/Tiles/Passes.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::tir {
#define GEN_PASS_DEF_UPGRADEINTRINSICSPASS
#include "Transforms/Tiles/Passes.h.inc"

namespace {

/// Whether `load` takes a row of shared memory, or of an implementation's
/// parameter that stands for some.
bool readsSharedRow(vector::LoadOp load) {
  MemRefType type = load.getMemRefType();
  auto scope = dyn_cast_or_null<ScopeAttr>(type.getMemorySpace());
  return scope && scope.getValue().starts_with("shared") &&
         isWholeBuffer(load.getBase()) && type.getRank() > 0 &&
         (type.isDynamicDim(type.getRank() - 1) ||
          type.getShape().back() >= kMatrixSize);
}

LogicalResult upgradeIntrinsic(IntrinsicOp op, PatternRewriter &rewriter) {
  if (!isMatrixOp(op))
    return rewriter.notifyMatchFailure(op, "not an intrinsic of a warp");
  OperandRange given = op.getArguments();
  if (op.getCallee() == "warp.mma") {
    StringRef type = getElementTypeOrSelf(given[0]).isF16() ? "f16" : "bf16";
    rewriter.replaceOpWithNewOp<MmaOp>(op, op.getType(), type, given[0], type,
                                       given[1], given[2]);
    return success();
  }
  Value row = given[0];
  auto load = row.getDefiningOp<vector::LoadOp>();
  if (load && readsSharedRow(load) && !mayBeStale(load, op))
    row = TileOp::create(rewriter, load.getLoc(), row.getType(), load.getBase(),
                         load.getIndices(), UnitAttr(), IntegerAttr());
  rewriter.replaceOpWithNewOp<LoadMatrixOp>(op, op.getType(), row,
                                            op.getCallee().ends_with(".trans"));
  if (load && load->use_empty())
    rewriter.eraseOp(load);
  return success();
}

struct UpgradeIntrinsics : impl::UpgradeIntrinsicsPassBase<UpgradeIntrinsics> {
  void runOnOperation() override {
    if (failed(applyToEach(getOperation(), upgradeIntrinsic)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
