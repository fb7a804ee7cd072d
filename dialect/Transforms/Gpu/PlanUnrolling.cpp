// Marks the loops in kernels that should be unrolled.

#include "Analysis/Buffers.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLANUNROLLINGPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// A thread has 255 registers.
constexpr int64_t kMostRegisters = 256;
constexpr int64_t kMostOpsForRegisters = 30000;
constexpr int64_t kMostShortIterations = 8;
constexpr int64_t kMostShortOps = 400;

bool indexesRegisters(ForOp loop) {
  VarianceAnalysis varying(loop, loop.getInductionVar(),
                           [](Value) { return false; });
  bool found = false;
  loop.walk([&](Operation *op) {
    std::optional<MutableOperandRange> indices = getAccessIndices(op);
    if (!indices)
      return;
    Value buffer = getEffects(op).front().buffer;
    auto type = cast<ShapedType>(buffer.getType());
    found |= getMemory(buffer) == Memory::Local && type.hasStaticShape() &&
             type.getRank() == 1 && type.getNumElements() <= kMostRegisters &&
             llvm::any_of(indices->getAsOperandRange(),
                          [&](Value index) { return varying.contains(index); });
  });
  return found;
}

/// Whether `loop` becomes straight-line code, with no barrier.
bool isStraight(ForOp loop) {
  bool straight = !isConvergent(loop);
  loop.getBody()->walk([&](LoopLikeOpInterface inner) {
    auto counted = dyn_cast<ForOp>(*inner);
    straight &= counted && counted.getKind() != ForKind::Serial;
  });
  return straight;
}

struct ChooseUnrolled : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (loop.getKind() != ForKind::Serial || !getKernel(loop))
      return rewriter.notifyMatchFailure(loop, "not a thread's serial loop");
    IndexAnalysis analysis(loop);
    IndexExpr extent = analysis.read(loop.getExtent());
    int64_t copies = analysis.maximum(extent).value_or(0);
    if (copies < 1 || copies > kMostRegisters)
      return rewriter.notifyMatchFailure(loop, "its extent has no small bound");

    // The loops that the program unrolls around this one repeat it too.
    int64_t own = copies * getUnrolledSize(loop), all = own;
    for (auto up = loop->getParentOfType<ForOp>();
         up && all <= kMostOpsForRegisters; up = up->getParentOfType<ForOp>())
      if (up.getKind() == ForKind::Unrolled)
        all *= std::clamp<int64_t>(
            getConstantIntValue(up.getExtent()).value_or(1), 1, 1 << 20);
    bool isShort = extent.getConstant() && copies <= kMostShortIterations &&
                   own <= kMostShortOps && isStraight(loop);
    if (all > kMostOpsForRegisters ||
        !(copies == 1 || isShort || indexesRegisters(loop)))
      return rewriter.notifyMatchFailure(loop, "unrolling would not pay");
    rewriter.modifyOpInPlace(loop, [&] { loop.setKind(ForKind::Unrolled); });
    return success();
  }
};

struct PlanUnrolling : impl::PlanUnrollingPassBase<PlanUnrolling> {
  void runOnOperation() override {
    walkPatterns<ChooseUnrolled>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
