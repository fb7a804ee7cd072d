#include "Transforms/Gpu/TileLayout.h"
#include "Analysis/Buffers.h"
#include "Transforms/Gpu/LoopNests.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"

using namespace mlir;
using namespace mlir::tir;

int64_t tir::getSwizzle(Value buffer) {
  Operation *alloc = buffer.getDefiningOp();
  auto bytes =
      alloc ? alloc->getAttrOfType<IntegerAttr>(kSwizzleAttr) : nullptr;
  return bytes ? static_cast<int64_t>(bytes.getValue().getZExtValue()) : 0;
}

bool tir::isMatrixTile(Operation *op) {
  auto tile = dyn_cast<TileOp>(op);
  return tile && tile.getType().getRank() == 2;
}

bool tir::isWarpTile(TileOp tile) {
  return llvm::any_of(tile->getUses(), [](OpOperand &use) {
    return isa<MmaOp>(use.getOwner()) && use.getOperandNumber() == 0;
  });
}

int64_t tir::chooseSwizzle(AllocOp alloc) {
  MemRefType type = alloc.getType();
  if (!isShared(alloc) || type.getRank() < 2 || !type.hasStaticShape() ||
      !type.getLayout().isIdentity() || alloc.getAlign() ||
      !isOnlyAccessed(alloc) || getElementBits(type) % 8 != 0)
    return 0;
  IndexAnalysis analysis;
  for (int64_t bytes : {128, 64, 32}) {
    int64_t width = bytes / getElementBytes(type);
    auto coversPanels = [&](Operation *user) {
      if (!isMatrixTile(user))
        return true;
      auto tile = cast<TileOp>(user);
      int64_t warps =
          isWarpTile(tile) && tile.getTransposed() ? kGroupWarps : 1;
      IndexExpr first = readInWarp(analysis, tile.getIndices().back(), tile);
      return tile.getStoredShape().back() * warps % width == 0 &&
             analysis.mod(first, width) == 0;
    };
    if (type.getShape().back() % width == 0 &&
        llvm::all_of(alloc->getUsers(), coversPanels))
      return bytes;
  }
  return 0;
}

IndexExpr tir::readInWarp(IndexAnalysis &analysis, Value index, Operation *user,
                          int64_t warp) {
  ForOp warps = getThreadLoops(getKernel(user))[1];
  if (!warps)
    return analysis.read(index);
  Value variable = warps.getInductionVar();
  IndexExpr group = analysis.div(analysis.read(variable), kGroupWarps);
  return analysis.substitute(analysis.read(index), [&](Value value) {
    return value == variable ? std::optional(group * kGroupWarps + warp)
                             : std::nullopt;
  });
}

bool tir::mayBeStale(Operation *load, Operation *user) {
  if (load->getBlock() != user->getBlock())
    return true;
  for (Operation *op = load; op != user; op = op->getNextNode())
    if (isConvergent(op) ||
        (!isa<memref::LoadOp, vector::LoadOp, TileOp, cf::AssertOp>(op) &&
         AccessedBuffers(op).mayWrite(getAccessedView(load))))
      return true;
  return false;
}

void tir::insertBeforeReader(Operation *reader, Operation *wait) {
  wait->moveAfter(reader);
  OpBuilder builder(reader);
  Operation *first = nullptr;
  for (OpOperand &operand : reader->getOpOperands()) {
    auto tile = operand.get().getDefiningOp<TileOp>();
    if (!tile || mayBeStale(tile, reader))
      continue;
    Operation *copy = builder.clone(*tile);
    operand.set(copy->getResult(0));
    first = first ? first : copy;
  }
  wait->moveBefore(first ? first : reader);
}
