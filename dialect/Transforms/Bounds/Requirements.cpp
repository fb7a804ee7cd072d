#include "Transforms/Bounds/Requirements.h"

namespace mlir::tir {

SmallVector<Requirement> getRequirements(Operation *op,
                                         DominanceInfo &dominance) {
  RequirementBuilder base(op, dominance);
  SmallVector<Requirement> needs = getAccessRequirements(base);
  needs.append(getViewRequirements(base));
  return needs;
}

Value emitIsInside(OpBuilder &builder, const Requirement &need,
                   function_ref<Value(Value)> get) {
  ImplicitLocOpBuilder at(need.op->getLoc(), builder);
  Value index = get(need.index);
  if (need.offset != 0)
    index = arith::AddIOp::create(
        at, index, arith::ConstantIndexOp::create(at, need.offset));
  auto size = dyn_cast<Value>(need.extent);
  Value extent =
      size ? get(size)
           : getValueOrCreateConstantIndexOp(at, at.getLoc(), need.extent);
  // Scratch and views may be given a negative size.
  if (IndexAnalysis analysis; !analysis.isNonNegative(analysis.read(extent)))
    extent = arith::MaxSIOp::create(at, extent,
                                    arith::ConstantIndexOp::create(at, 0));
  return arith::CmpIOp::create(at, arith::CmpIPredicate::ult, index, extent);
}

void emitCheck(OpBuilder &builder, const Requirement &need, Value inside) {
  auto loc =
      NameLoc::get(builder.getStringAttr(kBoundsCheck), need.op->getLoc());
  cf::AssertOp::create(builder, loc, inside, need.message)
      ->setAttr(kCheckedBufferAttr,
                builder.getStringAttr(getDisplayName(need.buffer)));
}

} // namespace mlir::tir
