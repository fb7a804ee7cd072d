// The verifier of tir.intrinsic.

#include "IR/Tir.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::tir;

static int64_t getLanes(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return vector ? vector.getNumElements() : 1;
}

static bool isNumeric(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  Type element = vector ? vector.getElementType() : type;
  return (!vector || (vector.getRank() == 1 && !vector.isScalable())) &&
         (element.isSignlessInteger() || element.isF16() || element.isBF16() ||
          element.isF32() || element.isF64());
}

LogicalResult IntrinsicOp::verify() {
  SmallVector<Type> types(getArguments().getTypes());
  if (!llvm::all_of(types, isNumeric) || !isNumeric(getType()))
    return emitOpError("takes and gives numbers, or vectors of one axis");
  if (getCallee().starts_with("llvm."))
    return success();

  Type element = types.empty() ? getType() : getElementTypeOrSelf(types[0]);
  if (getCallee() == "warp.mma") {
    bool isAllHalves =
        element.isF16() && getElementTypeOrSelf(getType()).isF16();
    Type sums = VectorType::get(
        4, isAllHalves ? element : Float32Type::get(getContext()));
    SmallVector<Type> wanted{VectorType::get(8, element),
                             VectorType::get(4, element), sums};
    if ((element.isF16() || element.isBF16()) && types == wanted &&
        getType() == sums)
      return success();
    return emitOpError("warp.mma takes 8 and 4 elements of f16 or bf16, and 4 "
                       "sums, and gives 4 sums; those are f32, or f16 for f16");
  }
  if (getCallee() != "warp.ldmatrix" && getCallee() != "warp.ldmatrix.trans")
    return emitOpError("knows llvm.*, warp.mma, warp.ldmatrix and "
                       "warp.ldmatrix.trans, but got ")
           << getCalleeAttr();
  if (types.size() == 1 && getLanes(types[0]) == 8 &&
      element.getIntOrFloatBitWidth() == 16 &&
      getElementTypeOrSelf(getType()) == element &&
      llvm::is_contained({2, 4, 8}, getLanes(getType())))
    return success();
  return emitOpError("warp.ldmatrix takes 8 elements of 16 bits, and gives 2, "
                     "4 or 8 of them");
}
