// What an op needs in order to stay inside its buffers.

#ifndef TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H
#define TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H

#include "Analysis/Buffers.h"
#include "Analysis/Locations.h"
#include "Transforms/Bounds/Passes.h"

#include "mlir/IR/Dominance.h"

namespace mlir::tir {

/// Whenever `op` runs, `index + offset` must lie in `[0, extent)`.
struct Requirement {
  Operation *op;
  Value buffer, index;
  OpFoldResult extent;
  /// If it is not null, nothing is required unless this is true.
  Value when;
  std::string message;
  int64_t offset = 0;
};

/// Computes the sizes that one op's requirements compare, and their messages.
class RequirementBuilder {
public:
  RequirementBuilder(Operation *op, DominanceInfo &dominance)
      : op(op), builder(op->getLoc(), op), dominance(dominance) {}

protected:
  using Predicate = arith::CmpIPredicate;

  Value toValue(OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(builder, op->getLoc(), number);
  }

  Value constant(int64_t number) {
    return arith::ConstantIndexOp::create(builder, number);
  }

  Value plus(Value lhs, Value rhs) {
    return builder.createOrFold<arith::AddIOp>(lhs, rhs);
  }

  Value times(Value lhs, Value rhs) {
    return builder.createOrFold<arith::MulIOp>(lhs, rhs);
  }

  /// Prefers the value that the program has for a size, since its loops use it.
  OpFoldResult getSize(Value buffer, unsigned axis) {
    auto type = cast<MemRefType>(buffer.getType());
    if (!type.isDynamicDim(axis))
      return builder.getIndexAttr(type.getDimSize(axis));
    if (auto alloc = stripCasts(buffer).getDefiningOp<AllocOp>();
        alloc && alloc.getType().getRank() == type.getRank())
      return alloc.getMixedSizes()[axis];
    MatchShapeOp match = getMatch(buffer);
    if (match && dominance.properlyDominates(match, op))
      return match.getSizes()[type.getDynamicDimIndex(axis)];
    for (Operation *user : buffer.getUsers())
      if (auto size = dyn_cast<memref::DimOp>(user))
        if (size.getConstantIndex() == axis &&
            dominance.properlyDominates(user, op))
          return size.getResult();
    return memref::getMixedSize(builder, op->getLoc(), buffer, axis);
  }

  SmallVector<Value> getSizes(Value buffer) {
    return llvm::map_to_vector(
        llvm::seq<unsigned>(cast<MemRefType>(buffer.getType()).getRank()),
        [&](unsigned axis) { return toValue(getSize(buffer, axis)); });
  }

  Value count(ValueRange sizes) {
    Value product = constant(1);
    for (Value size : sizes)
      product = times(product, size);
    return product;
  }

  /// `how` ends the message.
  void require(Value buffer, Value index, OpFoldResult extent, const Twine &how,
               Value when = nullptr) {
    std::optional<int64_t> always =
        when ? getConstantIntValue(when) : std::optional<int64_t>(1);
    if (always == 0)
      return;
    StringRef what = isMemoryEffectFree(op)  ? "view of"
                     : isa<MatchShapeOp>(op) ? "the argument for"
                     : hasEffect<MemoryEffects::Write>(op, buffer) ? "write to"
                                                                   : "read of";
    needs.push_back({op, buffer, index, extent, always ? nullptr : when,
                     (what + " `" + getDisplayName(buffer) + "`" +
                      describePlace(op->getLoc()) + " " + how)
                         .str()});
  }

  void requireIndex(Value buffer, unsigned axis, Value index,
                    Value when = nullptr) {
    require(buffer, index, getSize(buffer, axis),
            "is out of bounds on axis " + Twine(axis), when);
  }

  /// The flat view of a parameter with an offset starts that many elements
  /// before the caller's memory. The view may, and its accesses may not.
  static int64_t getLead(Value buffer) {
    auto view = buffer.getDefiningOp<memref::ReinterpretCastOp>();
    auto source =
        view ? dyn_cast<MemRefType>(view.getSource().getType()) : MemRefType();
    if (!source || !source.isStrided() || view.getType().getRank() != 1 ||
        !view.getType().getLayout().isIdentity() ||
        !isWholeBuffer(view.getSource()) || !isOnlyAccessed(buffer))
      return 0;
    return std::max<int64_t>(source.getStridesAndOffset().second, 0);
  }

  Operation *op;
  ImplicitLocOpBuilder builder;
  DominanceInfo &dominance;
  SmallVector<Requirement> needs;
};

/// Those of a load, a store or an atomic, on scalars or on vectors.
SmallVector<Requirement> getAccessRequirements(const RequirementBuilder &base);

/// Those of a view, a copy or a `tir.match_shape`.
SmallVector<Requirement> getViewRequirements(const RequirementBuilder &base);

/// The values that the requirements are made of are computed before `op`.
SmallVector<Requirement> getRequirements(Operation *op,
                                         DominanceInfo &dominance);

/// Whether `need` holds, given the values that `get` has for its own.
Value emitIsInside(OpBuilder &builder, const Requirement &need,
                   function_ref<Value(Value)> get);

/// Fails the call, with the message of `need`, unless `inside` is true.
void emitCheck(OpBuilder &builder, const Requirement &need, Value inside);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_BOUNDS_REQUIREMENTS_H
