// Gives each public function a packed entry point.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Runtime/Runtime.h"

namespace mlir::tir {
#define GEN_PASS_DEF_EMITENTRYPOINTSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The DLPack type code and width of a parameter's elements.
std::optional<std::pair<int64_t, int64_t>> getDataType(Type type,
                                                       bool isUnsigned) {
  using namespace tirbridge;
  if (type.isIndex())
    return std::pair(kInt, 64);
  if (!type.isIntOrFloat())
    return std::nullopt;
  unsigned bits = type.getIntOrFloatBitWidth();
  if (type.isInteger(1))
    return std::pair(kBool, 8);
  if (type.isInteger() && llvm::is_contained({4U, 8U, 16U, 32U, 64U}, bits))
    return std::pair(isUnsigned || type.isUnsignedInteger() ? kUInt : kInt,
                     bits);
  if (isNarrowFloat(type))
    return std::pair(isa<Float8E5M2Type>(type) ? kFloat8E5M2 : kFloat8E4M3FN,
                     bits);
  if (type.isBF16())
    return std::pair(kBFloat, bits);
  if (type.isF16() || type.isF32() || type.isF64())
    return std::pair(kFloat, bits);
  return std::nullopt;
}

StridedLayoutAttr getDeclaredLayout(MemRefType type) {
  return dyn_cast<StridedLayoutAttr>(type.getLayout());
}

/// On a CPU every scope is ordinary memory.
bool isHostArray(MemRefType type) {
  Attribute space = type.getMemorySpace();
  auto isPossible = [](int64_t step) {
    return ShapedType::isDynamic(step) || std::abs(step) >> 56 == 0;
  };
  StridedLayoutAttr layout = getDeclaredLayout(type);
  return (layout
              ? getElementBits(type) != 4 && isPossible(layout.getOffset()) &&
                    (ShapedType::isDynamic(layout.getOffset()) ||
                     layout.getOffset() >= 0) &&
                    llvm::all_of(layout.getStrides(), isPossible)
              : type.getLayout().isIdentity()) &&
         (!space || isa<ScopeAttr>(space));
}

/// A size or a stride in the type of a parameter.
struct Number {
  int64_t constant;
  /// What `tir.match_shape` says that a dynamic one is, or null.
  Value tie;
};

/// The sizes of a parameter, and then its strides if it declares those.
SmallVector<Number> getNumbers(Value parameter) {
  auto type = dyn_cast<MemRefType>(parameter.getType());
  if (!type)
    return {};
  SmallVector<int64_t> constants(type.getShape());
  if (StridedLayoutAttr layout = getDeclaredLayout(type))
    llvm::append_range(constants, layout.getStrides());
  MatchShapeOp match = getMatch(parameter);
  unsigned next = 0;
  return llvm::map_to_vector(constants, [&](int64_t constant) {
    bool isTied = ShapedType::isDynamic(constant) && match &&
                  next < match.getSizes().size();
    return Number{constant, isTied ? match.getSizes()[next++] : Value()};
  });
}

/// The parameter and the axis whose stride `value` is.
std::optional<std::pair<BlockArgument, size_t>> findStride(Value value) {
  auto read =
      value ? value.getDefiningOp<memref::ExtractStridedMetadataOp>() : nullptr;
  auto source = read ? dyn_cast<BlockArgument>(read.getSource()) : nullptr;
  if (source)
    for (auto [axis, stride] : llvm::enumerate(read.getStrides()))
      if (stride == value)
        return std::pair(source, axis);
  return std::nullopt;
}

/// A size as the user wrote it, as far as that is known.
std::string describeSize(Value size, int depth = 0) {
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return std::to_string(*constant);
  Operation *op = size.getDefiningOp();
  if (!op)
    return getDisplayName(size);
  if (auto stride = findStride(size))
    return getDisplayName(stride->first) + ".strides[" +
           std::to_string(stride->second) + "]";
  if (auto name = op->getAttrOfType<StringAttr>(kNameAttr))
    return name.str();
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return describeSize(op->getOperand(0), depth);
  StringRef symbol = isa<arith::AddIOp>(op)   ? " + "
                     : isa<arith::SubIOp>(op) ? " - "
                     : isa<arith::MulIOp>(op) ? " * "
                     : isa<FloorDivOp>(op)    ? " // "
                                              : "";
  if (symbol.empty() || depth > 3)
    return "?";
  std::string text = describeSize(op->getOperand(0), depth + 1) + symbol.str() +
                     describeSize(op->getOperand(1), depth + 1);
  return depth > 0 ? "(" + text + ")" : text;
}

std::string describe(ArrayRef<Number> numbers) {
  SmallVector<std::string> sizes;
  for (auto [constant, tie] : numbers)
    sizes.push_back(ShapedType::isStatic(constant) ? std::to_string(constant)
                    : tie                          ? describeSize(tie)
                                                   : "?");
  return "(" + llvm::join(sizes, ", ") + (sizes.size() == 1 ? ",)" : ")");
}

/// What the symbols made for `name` start with. LLVM keeps `llvm.` for itself.
std::string getStem(StringRef name) {
  return ((name.split('.').first == "llvm" ? "f." : "") + name).str();
}

/// The user's name must not hide a function of the C library or the runtime.
LogicalResult moveAside(SymbolTable &symbols, Operation *op, StringRef suffix) {
  StringRef name = SymbolTable::getSymbolName(op);
  std::string wanted = getStem(name) + suffix.str();
  while (symbols.lookup(wanted))
    wanted += "_";
  if (failed(symbols.rename(op, wanted)))
    return emitError(op->getLoc()) << "cannot rename `" << name << "`";
  return success();
}

class EntryPoint {
public:
  EntryPoint(SymbolTable &symbols, func::FuncOp function, bool isCuda)
      : symbols(symbols), function(function), isCuda(isCuda),
        name(function.getSymName()), stem(getStem(name)),
        loc(function.getLoc()), builder(function.getContext()),
        word(builder.getI64Type()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  LogicalResult emit() {
    std::string entryName = "__tvm_ffi_" + name;
    if (function.getNumResults() > 0)
      return emitError(loc)
             << "`" << name
             << "` returns a value; a kernel writes its results to parameters";
    if (symbols.lookup(entryName))
      return emitError(loc) << "the name `" << entryName << "` is reserved";
    bool isStage = function->hasAttr(kStageAttr);
    if (failed(describeParameters()))
      return failure();

    if (failed(moveAside(symbols, function, ".body")))
      return failure();
    makeInternal(function);

    func::FuncOp run = startFunction(".run", 1);
    func::CallOp::create(builder, loc, function, unpack(run.getArgument(0)));
    func::ReturnOp::create(builder, loc);
    if (isStage)
      return publishStage(run);
    func::FuncOp sizes;
    if (!function.front().getOps<MatchShapeOp>().empty() &&
        !(sizes = emitSizes()))
      return failure();

    Type count = builder.getI32Type();
    auto entry = func::FuncOp::create(
        loc, entryName,
        builder.getFunctionType({pointer, pointer, count, pointer}, count));
    symbols.insert(entry);
    keepOnHost(entry);
    builder.setInsertionPointToStart(entry.addEntryBlock());
    SmallVector<Value> arguments{
        addConstant(builder, loc, symbols, stem + ".layout",
                    LLVM::LLVMArrayType::get(word, layout.size()),
                    builder.getI64TensorAttr(layout)),
        addString(builder, loc, symbols, stem + ".names", names),
        sizes ? getAddress(builder, loc, sizes)
              : LLVM::ZeroOp::create(builder, loc, pointer),
        getAddress(builder, loc, run),
        entry.getArgument(1),
        entry.getArgument(2)};
    StringRef runner = isCuda ? "tirbridge_cuda_call" : "tirbridge_call";
    if (auto devices =
            function->getAttrOfType<DenseI64ArrayAttr>(kExecutorAttr)) {
      runner = "tirbridge_execute";
      arguments.push_back(
          addConstant(builder, loc, symbols, stem + ".devices",
                      LLVM::LLVMArrayType::get(word, devices.size()),
                      builder.getI64TensorAttr(devices)));
    }
    func::ReturnOp::create(
        builder, loc,
        callRuntime(builder, loc, symbols, runner, arguments, count)
            .getResults());
    return success();
  }

private:
  /// The executor fills a stage's slots from arguments that it has checked.
  LogicalResult publishStage(func::FuncOp run) {
    // The code of several devices meets in one library.
    for (auto other : symbols.getOp()->getRegion(0).getOps<func::FuncOp>())
      if (other.isPrivate() && !other.isExternal())
        makeInternal(other);
    run.setPublic();
    run->removeAttr("llvm.linkage");
    return symbols.rename(run, (kStagePrefix + name).str());
  }

  LogicalResult describeParameters() {
    layout = {function.getNumArguments(), 0};
    auto addName = [&](std::string text) {
      llvm::erase(text, '\0');
      names += text + '\0';
    };
    addName(name);
    SmallVector<std::string> strides;
    for (BlockArgument parameter : function.getArguments()) {
      unsigned position = parameter.getArgNumber();
      auto buffer = dyn_cast<MemRefType>(parameter.getType());
      auto dataType =
          getDataType(buffer ? buffer.getElementType() : parameter.getType(),
                      function.getArgAttr(position, kUnsignedAttr) != nullptr);
      // The executor copies whole bytes.
      bool isCopied =
          function->hasAttr(kExecutorAttr) || function->hasAttr(kStageAttr);
      if (!dataType || (buffer && (!isHostArray(buffer) ||
                                   (isCopied && dataType->second == 4))))
        return emitError(loc)
               << "a caller cannot pass `" << getDisplayName(parameter)
               << "` of type " << parameter.getType();
      SmallVector<Number> numbers = getNumbers(parameter);
      int64_t rank = buffer ? buffer.getRank() : tirbridge::kScalar;
      layout.append(
          {dataType->first, dataType->second, rank,
           buffer && mayBeWritten(parameter) ? tirbridge::kWritten : 0});
      if (auto flags =
              function.getArgAttrOfType<IntegerAttr>(position, kExecutorAttr))
        layout.back() |= flags.getInt();
      if (auto outputs = function.getArgAttrOfType<DenseI64ArrayAttr>(
              position, kInPlaceAttr))
        for (int64_t output : outputs.asArrayRef())
          if (output >= 0 && output < tirbridge::kMostInPlace)
            layout.back() |= int64_t(1) << (tirbridge::kInPlaceShift + output);
      layout[1] += 1 + static_cast<int64_t>(numbers.size());
      addName(getDisplayName(parameter));
      addName(buffer ? describe(ArrayRef(numbers).take_front(rank)) : "");
      if (!buffer)
        continue;
      if (getDeclaredLayout(buffer)) {
        layout.back() |= tirbridge::kStrided;
        strides.push_back(describe(ArrayRef(numbers).drop_front(rank)));
      }
      for (auto [at, number] : llvm::enumerate(numbers)) {
        bool isStride = static_cast<int64_t>(at) >= rank;
        layout.push_back(ShapedType::isStatic(number.constant) ? number.constant
                         : isStride ? tirbridge::kAnyStride
                                    : tirbridge::kAnySize);
        if (isStride && layout.back() < 0)
          symbols.getOp()->setAttr(kBackwardAttr, builder.getUnitAttr());
      }
      // Interleaved arguments share no element, which is all that this says.
      function.setArgAttr(position, LLVM::LLVMDialect::getNoAliasAttrName(),
                          builder.getUnitAttr());
    }
    llvm::for_each(strides, addName);
    return success();
  }

  void keepOnHost(func::FuncOp glue) {
    if (isCuda)
      glue->setAttr(kHostAttr, builder.getUnitAttr());
  }

  func::FuncOp startFunction(StringRef suffix, unsigned pointers) {
    func::FuncOp added = addInternalFunction(
        symbols, loc, stem + suffix, SmallVector<Type>(pointers, pointer));
    keepOnHost(added);
    builder.setInsertionPointToStart(&added.front());
    return added;
  }

  Value getSlot(Value slots, int32_t at) {
    return LLVM::GEPOp::create(builder, loc, pointer, word, slots,
                               ArrayRef<LLVM::GEPArg>{at});
  }

  /// The contents of a slot, as a scalar of `type`.
  Value narrow(Value wide, Type type) {
    if (type.isIndex())
      return arith::IndexCastOp::create(builder, loc, type, wide);
    Type signless = type.isInteger()
                        ? builder.getIntegerType(type.getIntOrFloatBitWidth())
                        : type;
    return reinterpret(
        builder, convertScalarToDtype(builder, loc, wide, signless, false),
        type);
  }

  /// The function's arguments, from the slots that the runtime filled.
  SmallVector<Value> unpack(Value slots) {
    int32_t next = 0;
    auto take = [&](Type type) -> Value {
      return LLVM::LoadOp::create(builder, loc, type, getSlot(slots, next++));
    };
    SmallVector<Value> arguments;
    SmallVector<SmallVector<Value>> numbers;
    for (Value parameter : function.getArguments()) {
      Type type = parameter.getType();
      arguments.push_back(
          isa<MemRefType>(type)
              ? take(pointer)
              : narrow(take(isa<FloatType>(type) ? builder.getF64Type() : word),
                       type));
      numbers.push_back(llvm::map_to_vector(
          getNumbers(parameter), [&](Number) { return take(word); }));
    }
    settleFreeStrides(numbers);
    for (auto [type, argument, own] :
         llvm::zip(function.getArgumentTypes(), arguments, numbers))
      if (auto buffer = dyn_cast<MemRefType>(type))
        argument = getDeclaredLayout(buffer)
                       ? makeStridedBuffer(buffer, argument, own)
                       : makeBuffer(builder, loc, buffer, argument, own);
    return arguments;
  }

  /// An axis of size 1 may come with any stride. So a symbol that stands for it
  /// takes its value from another axis that has the same symbol.
  void settleFreeStrides(MutableArrayRef<SmallVector<Value>> numbers) {
    auto isUnit = [&](Value size) -> Value {
      return arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::eq, size,
          arith::ConstantIntOp::create(builder, loc, word, 1));
    };
    for (auto [parameter, own] : llvm::zip(function.getArguments(), numbers)) {
      for (auto [at, number] : llvm::enumerate(getNumbers(parameter))) {
        size_t rank = cast<MemRefType>(parameter.getType()).getRank();
        auto source = findStride(number.tie);
        if (at < rank || !source ||
            !getDeclaredLayout(cast<MemRefType>(source->first.getType())))
          continue;
        SmallVector<Value> &theirs = numbers[source->first.getArgNumber()];
        Value &stride = theirs[theirs.size() / 2 + source->second];
        Value better = arith::SelectOp::create(
            builder, loc, isUnit(own[at - rank]), stride, own[at]);
        stride = arith::SelectOp::create(
            builder, loc, isUnit(theirs[source->second]), better, stride);
      }
    }
  }

  /// `first` is the address of the element (0, ..., 0). A dynamic offset is 0.
  Value makeStridedBuffer(MemRefType type, Value first, ValueRange numbers) {
    StridedLayoutAttr declared = getDeclaredLayout(type);
    auto mix = [&](ArrayRef<int64_t> constants, ValueRange given) {
      SmallVector<OpFoldResult> mixed;
      for (auto [constant, value] : llvm::zip(constants, given))
        mixed.push_back(ShapedType::isStatic(constant)
                            ? OpFoldResult(builder.getIndexAttr(constant))
                            : narrow(value, builder.getIndexType()));
      return mixed;
    };
    int64_t offset = std::max<int64_t>(declared.getOffset(), 0);
    int64_t bytes = getElementBytes(type);
    auto constant = [&](int64_t number) -> Value {
      return arith::ConstantIntOp::create(builder, loc, word, number);
    };
    Value base =
        LLVM::GEPOp::create(builder, loc, pointer, builder.getI8Type(), first,
                            ValueRange{constant(-offset * bytes)});
    auto baseType = MemRefType::get({}, type.getElementType(), AffineMap(),
                                    type.getMemorySpace());
    return memref::ReinterpretCastOp::create(
        builder, loc, type, makeBuffer(builder, loc, baseType, base, {}),
        mix(declared.getOffset(), constant(offset)).front(),
        mix(type.getShape(), numbers),
        mix(declared.getStrides(), numbers.drop_front(type.getRank())));
  }

  /// Recomputes `value` from the parameters alone. Null if that cannot be done.
  Value recompute(Value value, IRMapping &mapping) {
    Operation *op = value.getDefiningOp();
    if (mapping.contains(value) || !op || op->getNumRegions() > 0 ||
        !isMemoryEffectFree(op))
      return mapping.lookupOrNull(value);
    for (Value operand : op->getOperands())
      if (!recompute(operand, mapping))
        return nullptr;
    builder.clone(*op, mapping);
    return mapping.lookup(value);
  }

  /// A function that writes the numbers that each `tir.match_shape` expects.
  func::FuncOp emitSizes() {
    func::FuncOp sizes = startFunction(".sizes", 2);
    IRMapping mapping;
    mapping.map(function.getArguments(), unpack(sizes.getArgument(0)));
    int32_t slot = 0;
    for (Value parameter : function.getArguments()) {
      ++slot;
      for (Number number : getNumbers(parameter)) {
        int32_t own = slot++;
        if (!number.tie)
          continue;
        Value size = recompute(number.tie, mapping);
        if (!size) {
          emitError(getMatch(parameter).getLoc())
              << "the shape of `" << getDisplayName(parameter)
              << "` depends on the contents of a buffer";
          return nullptr;
        }
        LLVM::StoreOp::create(
            builder, loc, arith::IndexCastOp::create(builder, loc, word, size),
            getSlot(sizes.getArgument(1), own));
      }
    }
    func::ReturnOp::create(builder, loc);
    return sizes;
  }

  SymbolTable &symbols;
  func::FuncOp function;
  bool isCuda;
  std::string name, stem;
  Location loc;
  OpBuilder builder;
  Type word, pointer;
  SmallVector<int64_t> layout;
  std::string names;
};

struct EmitEntryPoints : impl::EmitEntryPointsPassBase<EmitEntryPoints> {
  using EmitEntryPointsPassBase::EmitEntryPointsPassBase;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto symbol : getOperation().getOps<SymbolOpInterface>())
      if (isa<func::FuncOp, memref::GlobalOp>(symbol) && symbol.isPrivate() &&
          !symbol.isDeclaration() &&
          failed(moveAside(symbols, symbol, ".local")))
        return signalPassFailure();
    for (func::FuncOp function :
         llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.isPublic() && !function.isExternal() &&
          failed(EntryPoint(symbols, function, cuda).emit()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
