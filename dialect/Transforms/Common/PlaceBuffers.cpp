// Moves each allocation into the loops that do not share it.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLACEBUFFERSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// Whether, along some axis, each iteration has a span of its own.
bool isTiledBy(AllocOp alloc, ForOp loop) {
  Value variable = loop.getInductionVar();
  VarianceAnalysis relaxed = getRelaxedValues(alloc);
  auto isFixed = [&](Value value) {
    return (value == variable || isDefinedOutside(value, loop)) &&
           !relaxed.contains(value);
  };
  IndexAnalysis analysis;
  for (int64_t axis = 0; axis < alloc.getType().getRank(); ++axis) {
    std::optional<Span> span = getAccessedSpan(analysis, alloc, axis, isFixed);
    if (span && span->count.getConstant() &&
        span->count.constant <=
            std::abs(span->first.getStride(variable).value_or(0)))
      return true;
  }
  return false;
}

/// A GPU's scratch belongs to a thread or a thread block wherever it stands.
bool isOwnedInside(AllocOp alloc, Operation *op) {
  auto loop = dyn_cast<ForOp>(op);
  return getMemory(alloc) != Memory::Global &&
         (op->hasAttr(kLaunchAttr) || (!getKernel(op) && holdsBinding(op)) ||
          (loop && getConstantIntValue(loop.getExtent()) == 1));
}

struct SinkAllocation : OpRewritePattern<AllocOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AllocOp alloc,
                                PatternRewriter &rewriter) const override {
    if (alloc->use_empty() || !isOnlyAccessed(alloc))
      return rewriter.notifyMatchFailure(alloc, "its uses are not accesses");

    // The block just below the allocation that holds every access.
    Block *inner = nullptr;
    for (Operation *user : alloc->getUsers()) {
      Block *block = user->getBlock();
      if (block == alloc->getBlock())
        return rewriter.notifyMatchFailure(alloc, "it is used where it is");
      while (block && block->getParentOp()->getBlock() != alloc->getBlock())
        block = block->getParentOp()->getBlock();
      if (!block || (inner && inner != block))
        return rewriter.notifyMatchFailure(alloc, "several ops share it");
      inner = block;
    }

    Operation *parent = inner->getParentOp();
    auto loop = dyn_cast<ForOp>(parent);
    if (!isa<scf::IfOp, BlockOp>(parent) && !isOwnedInside(alloc, parent) &&
        !(loop && !loop.getThread() && isTiledBy(alloc, loop)))
      return rewriter.notifyMatchFailure(alloc, "iterations may share it");
    rewriter.moveOpBefore(alloc, inner, inner->begin());
    return success();
  }
};

struct PlaceBuffers : impl::PlaceBuffersPassBase<PlaceBuffers> {
  void runOnOperation() override {
    if (failed(applyPatterns<SinkAllocation>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
