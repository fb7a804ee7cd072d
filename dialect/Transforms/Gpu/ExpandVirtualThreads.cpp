// Interleaves the iterations of each vthread loop.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Interleaver.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_EXPANDVIRTUALTHREADSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// The most ops that one loop may grow to.
constexpr int64_t kMostInterleavedOps = 50000;

bool isUsedOnlyInside(Value buffer, Operation *op) {
  return llvm::all_of(buffer.getUsers(),
                      [&](Operation *user) { return op->isAncestor(user); });
}

/// Whether `loop` may start more than once in one thread, while `alloc` lives.
bool restarts(ForOp loop, AllocOp alloc) {
  for (Operation *up = loop->getParentOp(); !up->isAncestor(alloc);
       up = up->getParentOp())
    if (isa<LoopLikeOpInterface>(up) && getTag(up).empty())
      return true;
  return false;
}

/// Whether virtual threads that store different values need a buffer each.
bool needsCopies(Value buffer, ForOp loop) {
  auto alloc = buffer.getDefiningOp<AllocOp>();
  Memory memory = getMemory(buffer);
  if (!alloc || (memory == Memory::Global && !getKernel(alloc)))
    return false;
  // Launched threads may hand each other whatever they store apart.
  if (memory == Memory::Shared && loop->hasAttr(kLaunchAttr)) {
    VarianceAnalysis varying(loop, loop.getInductionVar(),
                             [](Value) { return false; });
    auto storesApart = [&](Operation *user) {
      auto store = dyn_cast<memref::StoreOp>(user);
      return store && llvm::any_of(store.getIndices(), [&](Value index) {
               return varying.contains(index);
             });
    };
    // A fill that one of them does for all is disjoint by its guard.
    return llvm::none_of(buffer.getUsers(), storesApart) &&
           !hasDisjointWrites(buffer, loop);
  }
  // Copies shrink better than one buffer with gaps.
  if (memory != Memory::Shared &&
      (loop->isAncestor(alloc) ||
       (isUsedOnlyInside(buffer, loop) && !restarts(loop, alloc))))
    return true;
  return !hasDisjointWrites(buffer, loop);
}

struct ExpandLoop : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (!getTag(loop).starts_with("vthread") || !loop.isNormalized())
      return rewriter.notifyMatchFailure(loop, "not a normalized vthread loop");
    int64_t count = getConstantIntValue(loop.getExtent()).value_or(0);
    if (getKernel(loop) == loop) {
      if (count == 1)
        return rewriter.notifyMatchFailure(loop, "it only marks the kernel");
      ForOp root = createUnitLoop(rewriter, loop.getLoc());
      root.setKind(ForKind::ThreadBinding);
      root.setThreadAttr(loop.getThreadAttr());
      rewriter.moveOpBefore(loop, root.getBody(), root.getBody()->end());
      rewriter.setInsertionPoint(loop);
    }

    llvm::MapVector<Value, bool> copied;
    VarianceAnalysis varying = getLaneDependents(loop, [&](Value buffer) {
      auto [entry, isNew] = copied.try_emplace(buffer);
      if (isNew)
        entry->second = needsCopies(buffer, loop);
      return entry->second;
    });
    SmallVector<Value> outer;
    for (Value buffer : llvm::make_first_range(copied))
      if (varying.contains(buffer) && isDefinedOutside(buffer, loop))
        outer.push_back(buffer);

    if (count < 1 || count > kMostInterleavedOps / getUnrolledSize(loop) ||
        !llvm::all_of(outer, [&](Value buffer) {
          return isUsedOnlyInside(buffer, loop);
        })) {
      rewriter.modifyOpInPlace(loop, [&] {
        loop.setKind(ForKind::Serial);
        loop.removeThreadAttr();
        loop->removeAttr(kLaunchAttr);
      });
      return success();
    }

    Interleaver interleaver(rewriter, loop, count, varying);
    for (Value buffer : outer) {
      rewriter.setInsertionPointAfterValue(buffer);
      interleaver.repeat(*buffer.getDefiningOp());
    }
    rewriter.setInsertionPoint(loop);
    interleaver.emitBlock(*loop.getBody());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct ExpandVirtualThreads
    : impl::ExpandVirtualThreadsPassBase<ExpandVirtualThreads> {
  void runOnOperation() override {
    if (failed(applyPatterns<ExpandLoop>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
