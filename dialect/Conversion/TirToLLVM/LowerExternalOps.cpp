// Lowers external calls, inline PTX and printing.

#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/Pointers.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWEREXTERNALOPSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The operands, with a generic pointer for each buffer and its index.
SmallVector<Value> passArguments(OpBuilder &builder, Operation *op) {
  Location loc = op->getLoc();
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  SmallVector<Value> passed;
  for (unsigned at = 0; at < op->getNumOperands(); ++at) {
    Value value = op->getOperand(at);
    if (auto buffer = dyn_cast<MemRefType>(value.getType())) {
      Value first = emitAddress(builder, loc, value, {});
      Value offset =
          reinterpret(builder, op->getOperand(++at), builder.getI64Type());
      value = LLVM::GEPOp::create(
          builder, loc, first.getType(),
          builder.getIntegerType(8 * getElementBytes(buffer)), first, offset);
      if (value.getType() != pointer)
        value = LLVM::AddrSpaceCastOp::create(builder, loc, pointer, value);
    }
    passed.push_back(value);
  }
  return passed;
}

LogicalResult lowerCall(CallExternOp op, SymbolTable &symbols) {
  OpBuilder builder(op);
  SmallVector<Value> arguments = passArguments(builder, op);
  Type result = op.getResult() ? op.getResult().getType() : Type();
  auto type = LLVM::LLVMFunctionType::get(
      result ? result : builder.getType<LLVM::LLVMVoidType>(),
      llvm::to_vector(ValueRange(arguments).getTypes()));
  if (Operation *known = symbols.lookup(op.getCallee())) {
    auto function = dyn_cast<LLVM::LLVMFuncOp>(known);
    if (!function || function.getFunctionType() != type)
      return emitError(op.getLoc())
             << "`" << op.getCallee() << "` is used elsewhere with other types";
  }
  op->replaceAllUsesWith(callRuntime(builder, op.getLoc(), symbols,
                                     op.getCallee(), arguments, result)
                             .getResults());
  op.erase();
  return success();
}

/// CUDA's `%0` as LLVM's `$0`.
std::string toTemplate(StringRef ptx) {
  std::string text;
  while (!ptx.empty()) {
    if (ptx.consume_front("%%"))
      text += '%';
    else if (ptx.consume_front("$"))
      text += "$$";
    else if (ptx.size() > 1 && llvm::isDigit(ptx[1]) && ptx.consume_front("%"))
      text += '$';
    else
      text += ptx.front(), ptx = ptx.drop_front();
  }
  return text;
}

/// The type of the registers that hold `type`, and their constraint.
std::pair<Type, StringRef> findRegister(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return {type, "l"};
  bool isPacked = isa<VectorType>(type) && countPtxRegisters(type) == 1 &&
                  cast<VectorType>(type).getNumElements() > 1;
  Type element = getElementTypeOrSelf(type);
  if (!isPacked && (element.isF32() || element.isF64()))
    return {element, element.isF32() ? "f" : "d"};
  unsigned bits = isPacked ? 32 : getElementBits(type);
  return {IntegerType::get(type.getContext(), bits), bits == 16   ? "h"
                                                     : bits == 32 ? "r"
                                                                  : "l"};
}

void lowerPtx(InlinePtxOp op) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  auto as = [&](Type type, Value value) {
    return builder.createOrFold<LLVM::BitcastOp>(loc, type, value);
  };
  Type wanted = op.getResult() ? op.getResult().getType() : Type(), result;
  unsigned count = wanted ? countPtxRegisters(wanted) : 0;
  SmallVector<std::string> constraints;
  if (wanted) {
    auto [type, letter] = findRegister(wanted);
    constraints.assign(count, ("=" + letter).str());
    result = count == 1 ? type
                        : LLVM::LLVMStructType::getLiteral(
                              op.getContext(), SmallVector<Type>(count, type));
  }
  SmallVector<Value> arguments = passArguments(builder, op);
  for (Value &argument : arguments) {
    auto [type, letter] = findRegister(argument.getType());
    argument = as(type, argument);
    constraints.push_back(letter.str());
  }
  bool hasEffects = !isMemoryEffectFree(op);
  if (hasEffects)
    constraints.emplace_back("~{memory}");
  auto code = LLVM::InlineAsmOp::create(
      builder, loc, result ? TypeRange(result) : TypeRange(), arguments,
      toTemplate(op.getCallee()), llvm::join(constraints, ","), hasEffects,
      /*is_align_stack=*/false, LLVM::TailCallKind::None, nullptr, nullptr);
  if (count == 1) {
    op.getResult().replaceAllUsesWith(as(wanted, code.getRes()));
  } else if (wanted) {
    SmallVector<Value> lanes;
    for (int64_t lane = 0; lane < count; ++lane)
      lanes.push_back(
          as(getElementTypeOrSelf(wanted),
             LLVM::ExtractValueOp::create(builder, loc, code.getRes(),
                                          ArrayRef<int64_t>(lane))));
    op.getResult().replaceAllUsesWith(
        vector::FromElementsOp::create(builder, loc, wanted, lanes));
  }
  op.erase();
}

void lowerPrint(PrintOp op, SymbolTable &symbols) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  std::string format;
  SmallVector<Value> values;
  for (auto [at, text] :
       llvm::enumerate(op.getTexts().getAsValueRange<StringAttr>())) {
    for (char letter : text)
      format.append(letter == '%' ? 2 : 1, letter);
    if (at == op.getValues().size())
      break;
    Value value = op.getValues()[at];
    unsigned bits = getElementBits(value.getType());
    bool isFloat = isa<FloatType>(value.getType());
    bool isUnsigned = bits == 1 || llvm::is_contained(op.getUnsignedValues(),
                                                      static_cast<int64_t>(at));
    StringRef field = !isFloat    ? isUnsigned ? "%u" : "%d"
                      : bits > 32 ? "%.16g"
                                  : "%.7g";
    if (op.getFormats())
      field = cast<StringAttr>((*op.getFormats())[at]).getValue();
    bool isLetter = field.back() == 'c';
    format += (field.drop_back() + (isFloat || isLetter ? "" : "ll") +
               field.take_back())
                  .str();
    Type passed = isFloat ? Type(builder.getF64Type())
                          : builder.getIntegerType(isLetter ? 32 : 64);
    values.push_back(
        convertScalarToDtype(builder, loc, value, passed, isUnsigned));
  }
  if (isa<gpu::GPUModuleOp>(symbols.getOp())) {
    gpu::PrintfOp::create(builder, loc, format, values);
  } else {
    constexpr StringLiteral kName = "tirbridge_print";
    values.insert(values.begin(),
                  addString(builder, loc, symbols, "format", format));
    auto function = symbols.lookup<LLVM::LLVMFuncOp>(kName);
    if (!function) {
      OpBuilder detached(op.getContext());
      function = LLVM::LLVMFuncOp::create(
          detached, loc, kName,
          LLVM::LLVMFunctionType::get(builder.getType<LLVM::LLVMVoidType>(),
                                      values[0].getType(), /*isVarArg=*/true));
      symbols.insert(function);
    }
    LLVM::CallOp::create(builder, loc, function, values);
  }
  op.erase();
}

struct LowerExternalOps : impl::LowerExternalOpsPassBase<LowerExternalOps> {
  void runOnOperation() override {
    SymbolTableCollection tables;
    SmallVector<Operation *> ops;
    getOperation()->walk([&](Operation *op) {
      if (isa<CallExternOp, InlinePtxOp, PrintOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      SymbolTable &symbols =
          tables.getSymbolTable(SymbolTable::getNearestSymbolTable(op));
      if (auto print = dyn_cast<PrintOp>(op))
        lowerPrint(print, symbols);
      else if (auto ptx = dyn_cast<InlinePtxOp>(op))
        lowerPtx(ptx);
      else if (failed(lowerCall(cast<CallExternOp>(op), symbols)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::tir
