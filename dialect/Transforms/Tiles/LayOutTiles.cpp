// Gives the buffers that instructions read a swizzled layout.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/TileLayout.h"
#include "Transforms/Tiles/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LAYOUTTILESPASS
#include "Transforms/Tiles/Passes.h.inc"

namespace {

bool isReadInPlace(TileOp tile) {
  return tile.getMemref().getDefiningOp<AllocOp>() &&
         isShared(tile.getMemref()) && !mayBeStale(tile);
}

/// Whether the row has 16 aligned bytes, once its buffer is flat.
bool isAlignedRow(TileOp tile) {
  if (!isReadInPlace(tile) || !isOnlyAccessed(tile.getMemref()) ||
      !llvm::all_of(tile->getUsers(), llvm::IsaPred<LoadMatrixOp>))
    return false;
  MemRefType type = tile.getMemref().getType();
  auto alloc = tile.getMemref().getDefiningOp<AllocOp>();
  auto [strides, offset] = type.getStridesAndOffset();
  ArrayRef<int64_t> align = alloc.getAlign().value_or(ArrayRef<int64_t>());
  bool isPadded = false;
  for (; !align.empty(); align = align.drop_front(3)) {
    if (align[1] % kMatrixSize != 0 || align[2] % kMatrixSize != 0)
      return false;
    isPadded |= align[0] == type.getRank() - 2;
  }
  // A symbolic stride of a dense buffer is a multiple of the next one.
  auto isWhole = [](int64_t step) {
    return ShapedType::isDynamic(step) || step % kMatrixSize == 0;
  };
  IndexAnalysis analysis;
  return strides.back() == 1 && offset % kMatrixSize == 0 &&
         (isPadded || type.getRank() == 1 ||
          (ShapedType::isStatic(strides.end()[-2]) &&
           llvm::all_of(ArrayRef(strides).drop_back(), isWhole))) &&
         analysis.mod(analysis.read(tile.getIndices().back()), kMatrixSize) ==
             0;
}

/// Why four warps cannot read `tile` as one matrix, or null.
const char *findTileObstacle(TileOp tile) {
  if (!isReadInPlace(tile))
    return "must be shared scratch that does not change before it is used";
  if (!chooseSwizzle(tile.getMemref().getDefiningOp<AllocOp>()))
    return "needs a dense buffer of constant shape, in whose rows it starts "
           "and ends at multiples of 32 bytes";
  IndexAnalysis analysis;
  size_t rank = tile.getIndices().size();
  size_t rows = rank - (tile.getTransposed() ? 1 : 2);
  Value warps = getThreadLoops(getKernel(tile))[1].getInductionVar();
  for (auto [axis, index] : llvm::enumerate(tile.getIndices())) {
    IndexExpr first = readInWarp(analysis, index, tile);
    bool isCommon = first.allValues(
        [&](Value value) { return value == warps || !differsByThread(value); });
    int64_t step = isWarpTile(tile) && axis == rows ? kWarpRows : 0;
    for (int64_t warp = 1; warp < kGroupWarps; ++warp)
      isCommon &=
          readInWarp(analysis, index, tile, warp) - first == step * warp;
    if (!isCommon)
      return isWarpTile(tile)
                 ? "must start 16 rows later in each next warp of the four"
                 : "must be the same in all four warps";
    if (axis == rank - 2 && !(analysis.mod(first, kSwizzleRows) == 0))
      return "must start at a multiple of 8 rows";
  }
  return nullptr;
}

WalkResult checkWarpgroup(MmaOp op) {
  if (!op.needsWarpgroup())
    return WalkResult::advance();
  auto refuse = [&] {
    return emitError(op.getLoc())
           << "four warps along threadIdx.y issue a wgmma together, but ";
  };
  Operation *kernel = getKernel(op);
  ForOp warps = kernel ? getThreadLoops(kernel)[1] : nullptr;
  if (!warps ||
      getConstantIntValue(warps.getExtent()).value_or(1) % kGroupWarps != 0)
    return refuse() << "its extent is not a multiple of 4";
  VarianceAnalysis perThread = getThreadVariance(op);
  for (Operation *up : getPath(kernel, op))
    if (getTag(up).empty() && mayDiverge(up, perThread)) {
      InFlightDiagnostic error = refuse() << "some threads may skip it";
      error.attachNote(up->getLoc()) << "see here";
      return error;
    }
  if (op.getA() == op.getB())
    return refuse() << "its two operands are one tile";
  for (Value operand : {op.getA(), op.getB()})
    if (auto tile = operand.getDefiningOp<TileOp>())
      if (const char *cause = findTileObstacle(tile))
        return refuse() << "its tile of `" << getDisplayName(tile.getMemref())
                        << "` " << cause;
  return WalkResult::advance();
}

/// From `[..., i, j]` to `[..., j / width, i, j % width]`.
void cutIntoPanels(AllocOp alloc, int64_t bytes) {
  MemRefType type = alloc.getType();
  int64_t width = bytes / getElementBytes(type);
  SmallVector<int64_t> shape(type.getShape());
  int64_t panels = shape.pop_back_val() / width;
  auto rows =
      static_cast<int64_t>(llvm::alignTo(shape.pop_back_val(), kSwizzleRows));
  shape.append({panels, rows, width});
  alloc.getBuffer().setType(MemRefType::get(
      shape, type.getElementType(), AffineMap(), type.getMemorySpace()));
  OpBuilder builder(alloc);
  alloc->setAttr(kSwizzleAttr, builder.getI64IntegerAttr(bytes));

  IndexAnalysis analysis;
  for (Operation *user : llvm::to_vector(alloc->getUsers())) {
    builder.setInsertionPoint(user);
    SmallVector<Value> indices(getAccessIndices(user)->getAsOperandRange());
    IndexExpr column = analysis.read(indices.pop_back_val());
    Value row = indices.pop_back_val();
    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(builder, user->getLoc(), expr);
    };
    indices.append({emit(analysis.div(column, width)), row,
                    emit(analysis.mod(column, width))});
    getAccessIndices(user)->assign(indices);
    if (isMatrixTile(user))
      cast<TileOp>(user).setPanel(rows * width);
  }
}

struct LayOutTiles : impl::LayOutTilesPassBase<LayOutTiles> {
  void runOnOperation() override {
    if (getOperation()->walk(checkWarpgroup).wasInterrupted())
      return signalPassFailure();
    getOperation()->walk([](TileOp tile) {
      if (tile->use_empty())
        tile.erase();
      else if (!isMatrixTile(tile) && !isAlignedRow(tile))
        splitIntoLoads(tile);
    });
    getOperation()->walk([](AllocOp alloc) {
      if (llvm::any_of(alloc->getUsers(),
                       llvm::IsaPred<TileOp, TensorLoadOp, TensorStoreOp>))
        if (int64_t bytes = chooseSwizzle(alloc))
          cutIntoPanels(alloc, bytes);
    });
  }
};

} // namespace
} // namespace mlir::tir
