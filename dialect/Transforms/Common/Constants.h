// Constants for rewrites that work on scalars and vectors alike.

#ifndef TIR_TRANSFORMS_COMMON_CONSTANTS_H
#define TIR_TRANSFORMS_COMMON_CONSTANTS_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::tir {

/// The width of the elements of `type`. Indices have 64 bits.
inline unsigned getElementBits(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
}

/// `value`, wrapped to the width, in each element. Upstream's helper for this
/// does not take `index`.
inline Value createInteger(OpBuilder &builder, Location loc, Type type,
                           int64_t value) {
  APInt bits = APInt(64, value, true).sextOrTrunc(getElementBits(type));
  TypedAttr attribute = IntegerAttr::get(getElementTypeOrSelf(type), bits);
  if (auto shaped = dyn_cast<ShapedType>(type))
    attribute = DenseElementsAttr::get(shaped, attribute);
  return arith::ConstantOp::create(builder, loc, attribute);
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_CONSTANTS_H
