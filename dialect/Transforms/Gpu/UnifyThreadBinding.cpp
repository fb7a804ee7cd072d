// Makes all bindings of one tag in a kernel one loop.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Gpu/RepeatedStores.h"
#include "Transforms/Gpu/ScratchScopes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_UNIFYTHREADBINDINGPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

struct LaunchToLoop : OpRewritePattern<LaunchThreadOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(LaunchThreadOp launch,
                                PatternRewriter &rewriter) const override {
    convertToLoop(rewriter, launch);
    return success();
  }
};

/// The loop that is the only statement in the body of `loop`, or null.
ForOp getOnlyLoop(ForOp loop) {
  auto statements = llvm::make_filter_range(*loop.getBody(), [](Operation &op) {
    return op.getNumRegions() > 0 || !isPure(&op);
  });
  return llvm::hasSingleElement(statements)
             ? dyn_cast<ForOp>(*statements.begin())
             : nullptr;
}

void passOnAnnotations(RewriterBase &rewriter, ForOp loop) {
  DictionaryAttr annotations = loop.getAnnotationsAttr();
  if (!annotations || annotations.empty())
    return;
  ForOp heir = getOnlyLoop(loop);
  NamedAttrList merged(heir ? heir.getAnnotationsAttr() : nullptr);
  bool clashes = false;
  for (NamedAttribute annotation : annotations) {
    Attribute own = merged.set(annotation.getName(), annotation.getValue());
    clashes |= own && own != annotation.getValue();
  }
  if (!heir || clashes)
    return wrapBody(rewriter, loop, annotations);
  rewriter.modifyOpInPlace(heir, [&] {
    heir.setAnnotationsAttr(merged.getDictionary(loop.getContext()));
  });
}

/// Replaces `loop` by its body, in which `variable` stands for its own. If the
/// loop may be empty while the launch is not, the body keeps a guard.
void dissolve(RewriterBase &rewriter, ForOp loop, Value variable,
              bool needsGuard) {
  passOnAnnotations(rewriter, loop);
  rewriter.setInsertionPoint(loop);
  Location loc = loop.getLoc();
  Type type = loop.getMin().getType();
  if (type != variable.getType())
    variable = getValueOrCreateCastToIndexLike(rewriter, loc, type, variable);
  Operation *place = loop;
  if (needsGuard) {
    Value runs = arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::sgt,
                                       loop.getExtent(),
                                       createInteger(rewriter, loc, type, 0));
    place = scf::IfOp::create(rewriter, loc, runs).thenYield();
  }
  rewriter.inlineBlockBefore(loop.getBody(), place, variable);
  rewriter.eraseOp(loop);
}

bool mayBeEmpty(Value extent) {
  IndexAnalysis analysis;
  return !analysis.isNonNegative(analysis.read(extent) - 1);
}

struct UnifyKernel : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp kernel,
                                PatternRewriter &rewriter) const override {
    if (getKernel(kernel) != kernel)
      return rewriter.notifyMatchFailure(kernel, "no kernel starts here");
    Bindings bindings = getBindings(kernel);
    Writers writers = chooseWriters(kernel, bindings);

    SmallVector<ForOp> launches;
    DenseMap<StringRef, std::pair<Value, bool>> replacements;
    rewriter.setInsertionPoint(kernel);
    for (auto &binding : bindings) {
      StringRef tag = binding.first;
      ForOp first = binding.second.front();
      Location loc = first.getLoc();
      Value min = computeBefore(rewriter, kernel, first.getMin());
      Value extent = computeBefore(rewriter, kernel, first.getExtent());
      Value step = computeBefore(rewriter, kernel, first.getStep());
      // What is outside a tag's loops runs even if they are empty.
      bool needsGuard =
          mayBeEmpty(extent) && llvm::any_of(writers, [&](auto &write) {
            return !isInsideTag(write.first, tag);
          });
      if (needsGuard)
        extent = arith::MaxSIOp::create(
            rewriter, loc, extent,
            createInteger(rewriter, loc, extent.getType(), 1));
      ForOp launch = launches.emplace_back(createLoop(
          rewriter, loc, first.getVarName(), min, extent, step, tag));
      launch->setAttr(kLaunchAttr, rewriter.getUnitAttr());
      replacements[tag] = {launch.getInductionVar(), needsGuard};
    }

    rewriter.moveOpBefore(launches.front(), kernel);
    SmallVector<ForOp> bound = getLaunchLoops(kernel);
    Operation *inner = kernel;
    for (ForOp launch : llvm::reverse(launches)) {
      rewriter.moveOpBefore(inner, launch.getBody(), launch.getBody()->end());
      inner = launch;
    }
    for (ForOp loop : llvm::reverse(bound)) {
      auto [variable, needsGuard] = replacements[*loop.getThread()];
      dissolve(rewriter, loop, variable, needsGuard);
    }
    guardWriters(rewriter, launches, writers);
    return success();
  }
};

struct UnifyThreadBinding
    : impl::UnifyThreadBindingPassBase<UnifyThreadBinding> {
  // A greedy driver would erase dead loops, and with them their mismatches.
  void runOnOperation() override {
    walkPatterns<LaunchToLoop>(getOperation());
    for (Operation *kernel : getKernels(getOperation()))
      if (failed(checkBindings(kernel)) || failed(isolateLoneWriters(kernel)))
        return signalPassFailure();
    settleSharing(getOperation());
    walkPatterns<UnifyKernel>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
