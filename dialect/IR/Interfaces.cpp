// What upstream's utilities may know about loops, bounds and ranges.

#include "IR/Tir.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Interfaces/Utils/InferIntRangeCommon.h"

using namespace mlir;
using namespace mlir::tir;

SmallVector<Region *> ForOp::getLoopRegions() { return {&getRegion()}; }

std::optional<SmallVector<Value>> ForOp::getLoopInductionVars() {
  return {{getInductionVar()}};
}

std::optional<SmallVector<OpFoldResult>> ForOp::getLoopLowerBounds() {
  return {{getAsOpFoldResult(getMin())}};
}

std::optional<SmallVector<OpFoldResult>> ForOp::getLoopSteps() {
  return {{getAsOpFoldResult(getStep())}};
}

/// There is one only if it needs no new op.
std::optional<SmallVector<OpFoldResult>> ForOp::getLoopUpperBounds() {
  std::optional<int64_t> min = getConstantIntValue(getMin()),
                         extent = getConstantIntValue(getExtent());
  if (min == 0)
    return {{getAsOpFoldResult(getExtent())}};
  if (auto span = getExtent().getDefiningOp<arith::SubIOp>())
    if (isEqualConstantIntOrValue(span.getRhs(), getMin()))
      return {{getAsOpFoldResult(span.getLhs())}};
  int64_t end = 0;
  if (min && extent && getMin().getType().isIndex() &&
      !llvm::AddOverflow(*min, *extent, end))
    return {{IntegerAttr::get(getMin().getType(), end)}};
  return std::nullopt;
}

std::optional<APInt> ForOp::getStaticTripCount() {
  std::optional<int64_t> extent = getConstantIntValue(getExtent()),
                         step = getConstantIntValue(getStep());
  if (!extent || !step || holdsOp(*this, isExit))
    return std::nullopt;
  return APInt(64, *extent > 0 ? (*extent - 1) / *step + 1 : 0);
}

/// A binding says where the body runs, so its loop stays.
LogicalResult ForOp::promoteIfSingleIteration(RewriterBase &rewriter) {
  std::optional<APInt> count = getStaticTripCount();
  if (!count || !count->isOne() || getThread())
    return failure();
  rewriter.inlineBlockBefore(getBody(), *this, getMin());
  rewriter.eraseOp(*this);
  return success();
}

void ForOp::populateBoundsForIndexValue(Value value,
                                        ValueBoundsConstraintSet &bounds) {
  bounds.bound(value) >= getMin();
  bounds.bound(value) < bounds.getExpr(getMin()) + bounds.getExpr(getExtent());
}

void LaunchThreadOp::populateBoundsForIndexValue(
    Value value, ValueBoundsConstraintSet &bounds) {
  bounds.bound(value) >= 0;
  bounds.bound(value) < getExtent();
}

/// Nothing checks the declared domain, so only the binding counts.
void BlockOp::populateBoundsForIndexValue(Value value,
                                          ValueBoundsConstraintSet &bounds) {
  bounds.bound(value) ==
      getBindings()[cast<BlockArgument>(value).getArgNumber()];
}

void AllocOp::populateBoundsForShapedValueDim(
    Value value, int64_t dim, ValueBoundsConstraintSet &bounds) {
  bounds.bound(value)[dim] == getMixedSizes()[dim];
}

template <typename Op>
static std::optional<int64_t> getPositiveDivisor(Op op) {
  std::optional<int64_t> divisor = getConstantIntValue(op.getRhs());
  return divisor > 0 && !op.getIsUnsigned() ? divisor : std::nullopt;
}

void FloorDivOp::populateBoundsForIndexValue(Value value,
                                             ValueBoundsConstraintSet &bounds) {
  if (std::optional<int64_t> divisor = getPositiveDivisor(*this))
    bounds.bound(value) == bounds.getExpr(getLhs()).floorDiv(*divisor);
}

void FloorModOp::populateBoundsForIndexValue(Value value,
                                             ValueBoundsConstraintSet &bounds) {
  if (std::optional<int64_t> divisor = getPositiveDivisor(*this))
    bounds.bound(value) == bounds.getExpr(getLhs()) % *divisor;
}

/// Upstream's ranges assume that nothing divides by 0, which here gives 0.
static bool isPositive(const ConstantIntRanges &range) {
  return range.smin().isStrictlyPositive();
}

void FloorDivOp::inferResultRanges(ArrayRef<ConstantIntRanges> operands,
                                   SetIntRangeFn setRange) {
  unsigned width = operands[0].smin().getBitWidth();
  setRange(getResult(), !isPositive(operands[1])
                            ? ConstantIntRanges::maxRange(width)
                        : getIsUnsigned() ? intrange::inferDivU(operands)
                                          : intrange::inferFloorDivS(operands));
}

void FloorModOp::inferResultRanges(ArrayRef<ConstantIntRanges> operands,
                                   SetIntRangeFn setRange) {
  unsigned width = operands[0].smin().getBitWidth();
  setRange(getResult(), isPositive(operands[1])
                            ? ConstantIntRanges::fromSigned(
                                  APInt::getZero(width), operands[1].smax() - 1)
                            : ConstantIntRanges::maxRange(width));
}
