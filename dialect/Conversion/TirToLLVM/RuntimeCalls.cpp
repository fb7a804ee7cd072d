#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Transforms/Common/Passes.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"

using namespace mlir;

LLVM::CallOp tir::callRuntime(OpBuilder &builder, Location loc,
                              SymbolTable &symbols, StringRef name,
                              ValueRange arguments, Type result) {
  MLIRContext *context = builder.getContext();
  auto type = LLVM::LLVMFunctionType::get(
      result ? result : LLVM::LLVMVoidType::get(context),
      llvm::to_vector(arguments.getTypes()));
  if (!symbols.lookup(name)) {
    OpBuilder detached(context);
    symbols.insert(LLVM::LLVMFuncOp::create(detached, loc, name, type));
  }
  return LLVM::CallOp::create(builder, loc, type, name, arguments);
}

Value tir::addConstant(OpBuilder &builder, Location loc, SymbolTable &symbols,
                       const Twine &name, Type type, Attribute contents) {
  OpBuilder detached(builder.getContext());
  auto global = LLVM::GlobalOp::create(detached, loc, type, /*isConstant=*/true,
                                       LLVM::Linkage::Private, name.str(),
                                       contents, /*alignment=*/8);
  symbols.insert(global);
  return LLVM::AddressOfOp::create(builder, loc, global);
}

Value tir::addString(OpBuilder &builder, Location loc, SymbolTable &symbols,
                     const Twine &name, StringRef text) {
  std::string bytes = text.str() + '\0';
  return addConstant(
      builder, loc, symbols, name,
      LLVM::LLVMArrayType::get(builder.getI8Type(), bytes.size()),
      builder.getStringAttr(bytes));
}

void tir::makeInternal(func::FuncOp function) {
  function.setPrivate();
  function->setAttr(
      "llvm.linkage",
      LLVM::LinkageAttr::get(function.getContext(), LLVM::Linkage::Internal));
}

func::FuncOp tir::addInternalFunction(SymbolTable &symbols, Location loc,
                                      const Twine &name, TypeRange parameters) {
  auto function = func::FuncOp::create(
      loc, name.str(), FunctionType::get(loc.getContext(), parameters, {}));
  makeInternal(function);
  function.addEntryBlock();
  symbols.insert(function);
  return function;
}

Value tir::getAddress(OpBuilder &builder, Location loc, func::FuncOp function) {
  Value symbol = func::ConstantOp::create(
      builder, loc, function.getFunctionType(), function.getSymName());
  return reinterpret(builder, symbol, builder.getType<LLVM::LLVMPointerType>());
}

Value tir::reinterpret(OpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  return UnrealizedConversionCastOp::create(builder, value.getLoc(), type,
                                            value)
      .getResult(0);
}

Value tir::makeBuffer(OpBuilder &builder, Location loc, MemRefType type,
                      Value data, ValueRange sizes) {
  auto plain = MemRefType::get(type.getShape(), type.getElementType());
  auto descriptor = MemRefDescriptor::poison(
      builder, loc, LLVMTypeConverter(builder.getContext()).convertType(plain));
  descriptor.setAllocatedPtr(builder, loc, data);
  descriptor.setAlignedPtr(builder, loc, data);
  descriptor.setConstantOffset(builder, loc, 0);
  Value stride =
      LLVM::ConstantOp::create(builder, loc, builder.getI64Type(), 1);
  for (int64_t axis = type.getRank() - 1; axis >= 0; --axis) {
    descriptor.setSize(builder, loc, axis, sizes[axis]);
    descriptor.setStride(builder, loc, axis, stride);
    stride = LLVM::MulOp::create(builder, loc, stride, sizes[axis]);
  }
  return reinterpret(builder, descriptor, type);
}

Value tir::getData(OpBuilder &builder, Location loc, Value buffer) {
  Value address = arith::IndexCastOp::create(
      builder, loc, builder.getI64Type(),
      memref::ExtractAlignedPointerAsIndexOp::create(builder, loc, buffer));
  return LLVM::IntToPtrOp::create(
      builder, loc, builder.getType<LLVM::LLVMPointerType>(), address);
}

SmallVector<Value> tir::describeBounds(OpBuilder &builder, Location loc,
                                       Value condition) {
  auto name = dyn_cast<NameLoc>(loc);
  if (!name || name.getName() != kBoundsCheck)
    return {};
  Type word = builder.getI64Type();
  auto inside = condition.getDefiningOp<arith::CmpIOp>();
  if (!inside || !inside.getLhs().getType().isIndex() ||
      inside.getPredicate() != arith::CmpIPredicate::ult)
    return SmallVector<Value>(
        2, arith::ConstantIntOp::create(builder, loc, word, -1));
  return {arith::IndexCastOp::create(builder, loc, word, inside.getLhs()),
          arith::IndexCastOp::create(builder, loc, word, inside.getRhs())};
}
