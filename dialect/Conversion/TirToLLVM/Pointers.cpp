#include "Conversion/TirToLLVM/Pointers.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/Pattern.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

using namespace mlir;

Value tir::emitAddress(OpBuilder &builder, Location loc, Value buffer,
                       ValueRange indices) {
  LLVMTypeConverter converter(builder.getContext());
  configureGpuToNVVMTypeConverter(converter);
  auto type = cast<MemRefType>(buffer.getType());
  SmallVector<Value> words;
  for (Value index : indices)
    words.push_back(reinterpret(builder, index, builder.getI64Type()));
  return LLVM::getStridedElementPtr(
      builder, loc, converter, type,
      reinterpret(builder, buffer, converter.convertType(type)), words);
}
