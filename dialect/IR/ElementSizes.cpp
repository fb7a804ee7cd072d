// The sizes of elements, in registers and in memory.

#include "IR/Tir.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DataLayoutInterfaces.h"

using namespace mlir;
using namespace mlir::tir;

unsigned tir::getElementBits(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isIntOrFloat() ? element.getIntOrFloatBitWidth() : 64;
}

int64_t tir::getElementBytes(MemRefType type) {
  if (isa<VectorType, ComplexType>(type.getElementType()))
    return DataLayout().getTypeSize(type.getElementType()).getKnownMinValue();
  return llvm::PowerOf2Ceil(llvm::divideCeil(getElementBits(type), 8));
}

bool tir::isNarrowFloat(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}
