// Turns loops into scf.for and scf.parallel.

#include "Analysis/IndexAnalysis.h"
#include "Conversion/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERLOOPSPASS
#include "Conversion/Passes.h.inc"

namespace {

bool isParallel(Operation *op) {
  auto loop = dyn_cast<ForOp>(op);
  return loop ? loop.getKind() == ForKind::Parallel : isa<scf::ParallelOp>(op);
}

/// Appends the ops that compute `value` from what `loop` does not define and
/// from variables in scratch, if they do.
bool collectTest(Value value, ForOp loop, SetVector<Operation *> &ops) {
  Operation *op = value.getDefiningOp();
  if (isDefinedOutside(value, loop) || ops.contains(op))
    return true;
  auto load = dyn_cast_or_null<memref::LoadOp>(op);
  Value buffer = load ? load.getMemref() : nullptr;
  bool isVariable =
      load && load.getMemRefType().hasStaticShape() &&
      load.getMemRefType().getNumElements() == 1 &&
      isa_and_nonnull<AllocOp, memref::AllocaOp>(buffer.getDefiningOp());
  return op && op->getNumRegions() == 0 && (isVariable || isPure(op)) &&
         llvm::all_of(
             op->getOperands(),
             [&](Value each) { return collectTest(each, loop, ops); }) &&
         ops.insert(op);
}

/// The ops of a part of `condition` that only the body of `loop` can change.
SetVector<Operation *> findLastingTest(Value condition, ForOp loop) {
  SetVector<Operation *> ops;
  if (collectTest(condition, loop, ops))
    return ops;
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    for (Value part : both->getOperands())
      if (ops = findLastingTest(part, loop); !ops.empty())
        return ops;
  return {};
}

/// A body that a variable guards does nothing once that is false, so the loop
/// may end. This is what becomes of `break`.
struct EndEarly : OpRewritePattern<ForOp> {
  explicit EndEarly(MLIRContext *context) : OpRewritePattern(context, 2) {}

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    Block *body = loop.getBody();
    auto guard = body->empty() ? nullptr : dyn_cast<scf::IfOp>(body->back());
    if (isParallel(loop) || !guard || guard.elseBlock() ||
        !llvm::all_of(llvm::drop_end(*body), [](Operation &op) {
          return isa<memref::LoadOp>(op) || isMemoryEffectFree(&op);
        }))
      return rewriter.notifyMatchFailure(loop, "no condition guards its body");
    SetVector<Operation *> test = findLastingTest(guard.getCondition(), loop);
    if (llvm::none_of(test, llvm::IsaPred<memref::LoadOp>))
      return rewriter.notifyMatchFailure(loop, "its guard may hold again");

    Location loc = loop.getLoc();
    Value end =
        arith::AddIOp::create(rewriter, loc, loop.getExtent(), loop.getMin());
    auto goesOn = [&](OpBuilder &builder, Location, ValueRange variable) {
      IRMapping mapping;
      for (Operation *op : test)
        builder.clone(*op, mapping);
      Value isInside = arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::slt, variable[0], end);
      scf::ConditionOp::create(
          builder, loc,
          arith::AndIOp::create(builder, loc, isInside,
                                mapping.lookup(test.back()->getResult(0))),
          variable);
    };
    auto advance = [&](OpBuilder &builder, Location, ValueRange variable) {
      Value next =
          arith::AddIOp::create(builder, loc, variable[0], loop.getStep());
      scf::YieldOp::create(builder, loc, next);
    };
    auto lowered = scf::WhileOp::create(rewriter, loc, end.getType(),
                                        loop.getMin(), goesOn, advance);
    rewriter.inlineBlockBefore(body, &lowered.getAfterBody()->front(),
                               lowered.getAfterArguments());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct LoopToSCF : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    Location loc = loop.getLoc();
    Value first = loop.getMin(), step = loop.getStep();
    Value end =
        rewriter.createOrFold<arith::AddIOp>(loc, loop.getExtent(), first);
    bool takesThreads = isParallel(loop) && first.getType().isIndex();
    for (Operation *up = loop->getParentOp(); up; up = up->getParentOp())
      takesThreads &= !isParallel(up);

    Operation *lowered =
        takesThreads ? scf::ParallelOp::create(rewriter, loc, first, end, step)
                           .getOperation()
                     : scf::ForOp::create(rewriter, loc, first, end, step);
    Block &body = lowered->getRegion(0).front();
    rewriter.inlineBlockBefore(loop.getBody(), body.getTerminator(),
                               body.getArguments());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct LowerLoops : impl::LowerLoopsPassBase<LowerLoops> {
  void runOnOperation() override {
    WalkResult checked =
        getOperation()->walk<WalkOrder::PreOrder>([](Operation *op) {
          if (!isa<ForOp, LaunchThreadOp>(op) || !op->hasAttr("thread"))
            return WalkResult::advance();
          emitError(op->getLoc())
              << "loop `"
              << op->getAttrOfType<StringAttr>("var_name").getValue()
              << "` is bound to "
              << op->getAttrOfType<StringAttr>("thread").getValue()
              << ", which a CPU does not have";
          return WalkResult::interrupt();
        });
    if (checked.wasInterrupted() ||
        failed(applyPatterns<LoopToSCF, EndEarly>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
