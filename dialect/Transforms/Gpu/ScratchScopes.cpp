#include "Transforms/Gpu/ScratchScopes.h"
#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
namespace {

struct PromoteScratch : OpRewritePattern<AllocOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AllocOp alloc,
                                PatternRewriter &rewriter) const override {
    if (getMemory(alloc) != Memory::Global || !getKernel(alloc))
      return rewriter.notifyMatchFailure(alloc, "its memory is settled");
    bool isShared = false;
    for (Operation *user : alloc->getUsers())
      for (Operation *up = user; !up->isAncestor(alloc); up = up->getParentOp())
        isShared |= bindsThreads(up);
    std::string scope = (isShared ? "shared" : "local") + kPromotedSuffix.str();
    rewriter.modifyOpInPlace(alloc, [&] {
      setMemorySpace(alloc, ScopeAttr::get(getContext(), scope));
    });
    return success();
  }
};

/// Gives each iteration of `loop` its own part of `alloc`.
void addAxis(RewriterBase &rewriter, AllocOp alloc, ForOp loop) {
  SmallVector<OpFoldResult> sizes = alloc.getMixedSizes();
  sizes.insert(sizes.begin(), getAsOpFoldResult(loop.getExtent()));
  SmallVector<int64_t> shape;
  SmallVector<Value> dynamicSizes;
  dispatchIndexOpFoldResults(sizes, dynamicSizes, shape);
  alloc.getSizesMutable().assign(dynamicSizes);
  MemRefType type = alloc.getType();
  alloc.getBuffer().setType(MemRefType::get(
      shape, type.getElementType(), AffineMap(), type.getMemorySpace()));
  if (alloc.getAlign()) {
    SmallVector<int64_t> align(*alloc.getAlign());
    for (size_t at = 0; at < align.size(); at += 3)
      ++align[at];
    alloc.setAlign(align);
  }
  // One more operand moves all of a user's, and with them the list of uses.
  for (Operation *user : llvm::to_vector(alloc->getUsers())) {
    SmallVector<Value> indices{loop.getInductionVar()};
    llvm::append_range(indices, getAccessIndices(user)->getAsOperandRange());
    rewriter.modifyOpInPlace(user,
                             [&] { getAccessIndices(user)->assign(indices); });
  }
}

struct SeparateIterations : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (!bindsThreads(loop) || !loop.isNormalized() ||
        getConstantIntValue(loop.getExtent()).value_or(1) < 1)
      return rewriter.notifyMatchFailure(loop, "not a normalized thread loop");
    VarianceAnalysis varying(loop, loop.getInductionVar(), [&](Value buffer) {
      return getMemory(buffer) == Memory::Local ||
             !isDefinedOutside(buffer, loop);
    });
    bool changed = false;
    loop.walk([&](AllocOp alloc) {
      // Launched threads have one buffer if the program calls it shared.
      if (getMemory(alloc) != Memory::Shared || !varying.contains(alloc) ||
          alloc->hasAttr(kExplicitAttr) ||
          (loop->hasAttr(kLaunchAttr) &&
           !getScope(alloc).ends_with(kPromotedSuffix)) ||
          !isOnlyAccessed(alloc) || hasDisjointWrites(alloc, loop))
        return;
      addAxis(rewriter, alloc, loop);
      changed = true;
    });
    return success(changed);
  }
};

} // namespace

void settleSharing(Operation *root) {
  // The walk reaches a loop after the scratch inside it.
  walkPatterns<PromoteScratch, SeparateIterations>(root);
}

} // namespace mlir::tir
