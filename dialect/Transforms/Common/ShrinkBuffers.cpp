// Shrinks each allocation to the box that its accesses touch.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SHRINKBUFFERSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

constexpr uint64_t kMostGuessedElements = 1 << 24;
constexpr int64_t kMostBoundedExtent = 128;

struct ShrinkAllocation : OpRewritePattern<AllocOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(AllocOp alloc,
                                PatternRewriter &rewriter) const override {
    if (alloc->use_empty() || !isOnlyAccessed(alloc))
      return rewriter.notifyMatchFailure(alloc, "its uses are not accesses");

    // Bounds may use whatever is computed before the first access.
    Operation *firstUse = nullptr;
    for (Operation *user : alloc->getUsers()) {
      Operation *use = alloc->getBlock()->findAncestorOpInBlock(*user);
      if (!use)
        return rewriter.notifyMatchFailure(alloc, "it is used across blocks");
      if (!firstUse || use->isBeforeInBlock(firstUse))
        firstUse = use;
    }
    DominanceInfo dominance;
    VarianceAnalysis relaxed = getRelaxedValues(alloc);
    auto isAvailable = [&](Value value) {
      return dominance.properlyDominates(value, firstUse) &&
             !relaxed.contains(value);
    };

    IndexAnalysis analysis;
    SmallVector<OpFoldResult> sizes = alloc.getMixedSizes();
    SmallVector<std::pair<unsigned, Span>> spans;
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      std::optional<Span> span =
          getAccessedSpan(analysis, alloc, axis, isAvailable);
      // In a version for small sizes, the bound on a size spares a heap call.
      if (isa<Value>(size) && !(span && span->count.getConstant())) {
        IndexAnalysis bounds(alloc);
        int64_t most = bounds.maximum(bounds.read(size)).value_or(0);
        if (most > 0 && most <= kMostBoundedExtent)
          span = Span{0, most};
      }
      // Declared strides need a constant shape.
      if (span && !span->count.getConstant() &&
          !alloc.getType().getLayout().isIdentity())
        continue;
      if (!span || (axis > 0 && isPadded(alloc, *span, size)))
        continue;
      // A constant is worth having even if a symbolic size might be less.
      IndexExpr whole = analysis.read(size);
      if ((span->count.getConstant() && !whole.getConstant()) ||
          isSmaller(analysis, span->count, whole))
        spans.emplace_back(axis, *span);
    }
    // A large constant may be far more than the symbolic size that it replaces.
    uint64_t elements = 1;
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      const auto *span = llvm::find_if(
          spans, [&, axis = axis](auto &each) { return each.first == axis; });
      std::optional<int64_t> count = span == spans.end()
                                         ? getConstantIntValue(size)
                                         : span->second.count.getConstant();
      elements =
          llvm::SaturatingMultiply<uint64_t>(elements, count.value_or(1));
    }
    if (elements > kMostGuessedElements)
      llvm::erase_if(spans, [&](const auto &each) {
        return !isSmaller(analysis, each.second.count,
                          analysis.read(sizes[each.first]));
      });
    if (spans.empty())
      return rewriter.notifyMatchFailure(alloc, "every axis is used in full");

    Location loc = alloc.getLoc();
    for (auto &[axis, span] : spans) {
      for (Operation *user : alloc->getUsers()) {
        OpOperand &index = (*getAccessIndices(user))[axis];
        rewriter.setInsertionPoint(user);
        IndexExpr offset = analysis.read(index.get()) - span.first;
        Value shifted = offset.overflowed
                            ? arith::SubIOp::create(
                                  rewriter, loc, index.get(),
                                  analysis.emit(rewriter, loc, span.first))
                            : analysis.emit(rewriter, loc, offset);
        rewriter.modifyOpInPlace(user, [&] { index.set(shifted); });
      }
      rewriter.setInsertionPoint(firstUse);
      sizes[axis] = getAsOpFoldResult(
          analysis.emit(rewriter, loc, analysis.max(span.count, 1)));
    }

    SmallVector<int64_t> shape;
    SmallVector<Value> dynamicSizes;
    dispatchIndexOpFoldResults(sizes, dynamicSizes, shape);
    rewriter.modifyOpInPlace(alloc, [&] {
      alloc.getSizesMutable().assign(dynamicSizes);
      alloc.getBuffer().setType(alloc.getType().clone(shape));
    });
    if (!dynamicSizes.empty())
      rewriter.moveOpBefore(alloc, firstUse);
    return success();
  }

  /// A few spare columns in shared memory are there to spread rows over banks.
  static bool isPadded(AllocOp alloc, const Span &span, OpFoldResult size) {
    constexpr int64_t kMostPadding = 16;
    std::optional<int64_t> whole = getConstantIntValue(size);
    return getMemory(alloc) == Memory::Shared && whole && span.first == 0 &&
           span.count.getConstant() &&
           *whole - span.count.constant <= kMostPadding;
  }

  static bool isSmaller(IndexAnalysis &analysis, const IndexExpr &count,
                        const IndexExpr &size) {
    return analysis.isNonNegative(size - analysis.max(count, 1) - 1);
  }
};

struct ShrinkBuffers : impl::ShrinkBuffersPassBase<ShrinkBuffers> {
  void runOnOperation() override {
    if (failed(applyPatterns<ShrinkAllocation>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
