// Makes every loop count an index from 0 in steps of 1.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_NORMALIZELOOPSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

void requirePositive(OpBuilder &builder, Location loc, Value step,
                     const Twine &loop) {
  Value zero = arith::ConstantOp::create(builder, loc,
                                         builder.getZeroAttr(step.getType()));
  cf::AssertOp::create(builder, loc,
                       arith::CmpIOp::create(
                           builder, loc, arith::CmpIPredicate::sgt, step, zero),
                       ("the step of " + loop + " is not positive").str());
}

/// The last step of a narrow loop could wrap around, and end up below the end.
void widen(scf::ForOp loop) {
  Value variable = loop.getInductionVar();
  Type narrow = variable.getType();
  if (narrow.isIndex() || narrow.getIntOrFloatBitWidth() >= 64 ||
      isOneInteger(loop.getStep()))
    return;
  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  Type word = builder.getI64Type();
  for (OpOperand &bound : loop->getOpOperands().take_front(3))
    bound.set(loop.getUnsignedCmp()
                  ? builder.createOrFold<arith::ExtUIOp>(word, bound.get())
                  : builder.createOrFold<arith::ExtSIOp>(word, bound.get()));
  variable.setType(word);
  builder.setInsertionPointToStart(loop.getBody());
  auto own = arith::TruncIOp::create(builder, narrow, variable);
  variable.replaceAllUsesExcept(own, own);
}

/// The proofs of bounds take an upstream loop's variable to rise and not wrap.
void guardStep(Operation *loop, Value first, Value end, OpOperand &step) {
  if (int64_t known = getConstantIntValue(step.get()).value_or(0);
      known > 0 && known <= INT32_MAX)
    return;
  ImplicitLocOpBuilder builder(loop->getLoc(), loop);
  requirePositive(builder, loop->getLoc(), step.get(),
                  "this `" + loop->getName().getStringRef() + "`");
  Value one = arith::ConstantOp::create(
      builder, builder.getOneAttr(step.get().getType()));
  // Any step past the end gives the same iterations.
  Value span = arith::SubIOp::create(builder, end, first);
  step.set(arith::MaxUIOp::create(
      builder, arith::MinUIOp::create(builder, step.get(), span), one));
}

struct CountFromZero : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (loop.isNormalized())
      return rewriter.notifyMatchFailure(loop, "already normalized");
    Location loc = loop.getLoc();
    Type index = rewriter.getIndexType(), original = loop.getMin().getType();
    auto convert = [&](Value value, Type type) -> Value {
      if (value.getType() == type)
        return value;
      return rewriter.createOrFold<arith::IndexCastOp>(loc, type, value);
    };
    Value first = convert(loop.getMin(), index);
    Value step = convert(loop.getStep(), index);
    Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
    Value one = arith::ConstantIndexOp::create(rewriter, loc, 1);
    Value count = convert(loop.getExtent(), index);
    IndexAnalysis analysis(loop);
    IndexExpr stride = analysis.read(step);
    if (!analysis.isNonNegative(stride - 1))
      requirePositive(rewriter, loc, step, "loop `" + loop.getVarName() + "`");
    if (stride.getConstant()) {
      Value spare = rewriter.createOrFold<arith::SubIOp>(loc, step, one);
      count = rewriter.createOrFold<arith::AddIOp>(loc, count, spare);
      count = rewriter.createOrFold<FloorDivOp>(loc, count, step);
    } else {
      // Adding such a step first could overflow.
      count = arith::SubIOp::create(rewriter, loc, count, one);
      count = FloorDivOp::create(rewriter, loc, count, step);
      count = arith::AddIOp::create(rewriter, loc, count, one);
    }

    rewriter.modifyOpInPlace(loop, [&] {
      loop->setOperands({zero, count, one});
      loop.getInductionVar().setType(index);
    });
    rewriter.setInsertionPointToStart(loop.getBody());
    auto scaled =
        arith::MulIOp::create(rewriter, loc, loop.getInductionVar(), step);
    Value variable =
        convert(arith::AddIOp::create(rewriter, loc, scaled, first), original);
    rewriter.replaceAllUsesExcept(loop.getInductionVar(), variable, scaled);
    return success();
  }
};

struct NormalizeLoops : impl::NormalizeLoopsPassBase<NormalizeLoops> {
  void runOnOperation() override {
    getOperation()->walk([](Operation *op) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        widen(loop);
        guardStep(op, loop.getLowerBound(), loop.getUpperBound(),
                  loop.getStepMutable());
      }
      if (auto grid = dyn_cast<scf::ParallelOp>(op))
        for (unsigned axis = 0; axis < grid.getNumLoops(); ++axis)
          guardStep(op, grid.getLowerBound()[axis], grid.getUpperBound()[axis],
                    grid.getStepMutable()[axis]);
    });
    if (failed(applyPatterns<CountFromZero>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
