// Permutes the indices of the threads' accesses to swizzled buffers.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/TileLayout.h"
#include "Transforms/Tiles/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_APPLYSWIZZLESPASS
#include "Transforms/Tiles/Passes.h.inc"

namespace {

/// The banks hold 2^3 units of 16 bytes.
constexpr int kBankBits = 3;

LogicalResult swizzle(AllocOp alloc, PatternRewriter &rewriter) {
  int64_t bytes = getSwizzle(alloc), size = getElementBytes(alloc.getType());
  if (bytes == 0 || alloc.getType().getRank() != 1)
    return rewriter.notifyMatchFailure(alloc, "not flat and swizzled");
  int64_t period = bytes * kSwizzleRows / size;
  IndexAnalysis analysis;
  for (OpOperand &use : alloc->getUses()) {
    Operation *user = use.getOwner();
    if (isMatrixTile(user) || isa<TensorLoadOp, TensorStoreOp>(user))
      continue;
    OpOperand &index = user->getOpOperand(use.getOperandNumber() + 1);
    IndexExpr whole = analysis.read(index.get());
    IndexExpr inner = llvm::mod(whole.constant, period);
    for (auto [atom, factor] : whole.terms)
      if (factor % period != 0)
        inner = inner + IndexExpr(atom) * factor;

    rewriter.setInsertionPoint(user);
    Location loc = user->getLoc();
    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(rewriter, loc, expr);
    };
    Value plain = emit(inner);
    Value high = arith::ShRUIOp::create(rewriter, loc, plain, emit(kBankBits));
    Value flips = arith::AndIOp::create(rewriter, loc, high,
                                        emit((bytes - kVectorBytes) / size));
    Value mixed = arith::XOrIOp::create(rewriter, loc, plain, flips);
    Value moved = emit(whole - inner + analysis.read(mixed));
    rewriter.modifyOpInPlace(user, [&] { index.set(moved); });
  }
  return success();
}

struct ApplySwizzles : impl::ApplySwizzlesPassBase<ApplySwizzles> {
  void runOnOperation() override { walkWith(getOperation(), swizzle); }
};

} // namespace
} // namespace mlir::tir
