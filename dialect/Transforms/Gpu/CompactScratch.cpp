// Closes the gaps in local scratch that a thread uses with a stride.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Passes.h"

#include <set>

namespace mlir::tir {
#define GEN_PASS_DEF_COMPACTSCRATCHPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// How many elements are used at the start of each `period`, at most.
std::optional<int64_t> getRunLength(IndexAnalysis &analysis,
                                    ArrayRef<IndexExpr> indices,
                                    int64_t period) {
  int64_t length = 1;
  for (const IndexExpr &index : indices) {
    std::optional<int64_t> last = analysis.maximum(analysis.mod(index, period));
    if (!last)
      return std::nullopt;
    length = std::max(length, *last + 1);
  }
  return length;
}

struct CloseGaps : OpRewritePattern<AllocOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AllocOp alloc,
                                PatternRewriter &rewriter) const override {
    if (getMemory(alloc) != Memory::Local || !isOnlyAccessed(alloc))
      return rewriter.notifyMatchFailure(alloc, "not plain local scratch");
    for (int64_t axis = 0; axis < alloc.getType().getRank(); ++axis)
      if (!alloc.getType().isDynamicDim(axis) && compact(rewriter, alloc, axis))
        return success();
    return rewriter.notifyMatchFailure(alloc, "it has no regular gaps");
  }

  static bool compact(PatternRewriter &rewriter, AllocOp alloc, int64_t axis) {
    IndexAnalysis analysis;
    SmallVector<Operation *> users(alloc->getUsers());
    SmallVector<IndexExpr> indices;
    std::set<int64_t> periods;
    for (Operation *user : users) {
      IndexExpr index = analysis.read((*getAccessIndices(user))[axis].get());
      periods.insert(std::abs(index.constant));
      for (IndexExpr::Term term : index.terms)
        periods.insert(std::abs(term.factor));
      indices.push_back(index);
    }

    SmallVector<int64_t> shape(alloc.getType().getShape());
    for (int64_t period : periods) {
      if (period < 2 || period >= shape[axis])
        continue;
      int64_t run = getRunLength(analysis, indices, period).value_or(period);
      int64_t size = llvm::divideCeilSigned(shape[axis], period) * run;
      if (size >= shape[axis])
        continue;
      for (auto [user, index] : llvm::zip(users, indices)) {
        rewriter.setInsertionPoint(user);
        Value packed = analysis.emit(rewriter, user->getLoc(),
                                     analysis.div(index, period) * run +
                                         analysis.mod(index, period));
        OpOperand &operand = (*getAccessIndices(user))[axis];
        rewriter.modifyOpInPlace(user, [&] { operand.set(packed); });
      }
      shape[axis] = size;
      rewriter.modifyOpInPlace(alloc, [&] {
        alloc.getBuffer().setType(alloc.getType().clone(shape));
      });
      return true;
    }
    return false;
  }
};

struct CompactScratch : impl::CompactScratchPassBase<CompactScratch> {
  void runOnOperation() override {
    if (failed(applyPatterns<CloseGaps>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
