// Constants for rewrites that work on scalars and vectors alike.

#ifndef TIR_TRANSFORMS_COMMON_CONSTANTS_H
#define TIR_TRANSFORMS_COMMON_CONSTANTS_H

#include "IR/Tir.h"

#include "mlir/IR/TypeUtilities.h"

namespace mlir::tir {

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
