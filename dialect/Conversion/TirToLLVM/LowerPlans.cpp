// Hands the steps of a planned function to the executor.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Runtime/Runtime.h"
#include "Transforms/Devices/DeviceTable.h"
#include "Transforms/Devices/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERPLANSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The words of a device, as `tirbridge_execute` takes them.
std::array<int64_t, 3> encode(VirtualDeviceAttr device) {
  StringRef type = getDeviceType(device);
  StringRef target = device.getTarget() ? device.getTarget().getValue() : "";
  StringRef arch = target.split("sm_").second;
  int64_t capability = 80;
  if (!arch.consumeInteger(10, capability) && arch.starts_with("a"))
    capability = -capability;
  return {type == "cpu"    ? tirbridge::kCpu
          : type == "cuda" ? tirbridge::kCuda
                           : tirbridge::kSimulator,
          device.getId().value_or(0), capability};
}

class PlanLowering {
public:
  PlanLowering(SymbolTable &symbols, ArrayRef<VirtualDeviceAttr> devices,
               ArrayRef<func::FuncOp> stages, func::FuncOp function)
      : symbols(symbols), devices(devices), stages(stages), function(function),
        builder(function), word(builder.getI64Type()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  LogicalResult run() {
    for (Value parameter : function.getArguments())
      if (isa<MemRefType>(parameter.getType()))
        numbers.try_emplace(parameter, numbers.size());
    SmallVector<Operation *> steps;
    for (Operation &op : function.front())
      if (isa<AllocOp, memref::CopyOp, func::CallOp>(op))
        steps.push_back(&op);
    for (Operation *op : steps) {
      builder.setInsertionPoint(op);
      if (failed(lower(op)))
        return emitError(op->getLoc()) << "this is no step of a plan";
    }
    for (Operation *op : llvm::reverse(steps)) {
      if (!op->use_empty())
        return emitError(op->getLoc()) << "this is used outside a stage";
      op->erase();
    }
    return describeDevices();
  }

private:
  LogicalResult describeDevices() {
    SmallVector<int64_t> words{static_cast<int64_t>(devices.size())};
    for (VirtualDeviceAttr device : devices)
      llvm::append_range(words, encode(device));
    function->setAttr(kExecutorAttr, builder.getDenseI64ArrayAttr(words));
    for (BlockArgument parameter : function.getArguments()) {
      if (!numbers.contains(parameter))
        continue;
      unsigned at = parameter.getArgNumber();
      int64_t holder = findDevice(function.getArgAttr(at, kDeviceAttr));
      if (holder < 0)
        return emitError(parameter.getLoc()) << "this parameter has no device";
      int64_t flags = holder << tirbridge::kHolderShift;
      if (getDeviceType(devices[holder]) == "cuda")
        flags |= tirbridge::kOnCuda;
      if (written.contains(parameter))
        flags |= tirbridge::kWritten;
      function.setArgAttr(at, kExecutorAttr, builder.getI64IntegerAttr(flags));
    }
    return success();
  }

  /// Its position, or -1.
  int64_t findDevice(Attribute attribute) const {
    auto wanted = dyn_cast_or_null<VirtualDeviceAttr>(attribute);
    for (auto [at, device] : llvm::enumerate(devices))
      if (wanted && device.getName() == wanted.getName())
        return static_cast<int64_t>(at);
    return -1;
  }

  LogicalResult lower(Operation *op) {
    if (auto alloc = dyn_cast<AllocOp>(op))
      return lowerAllocation(alloc);
    for (Value operand : op->getOperands())
      if (!operand.getType().isIntOrIndexOrFloat() &&
          !numbers.contains(operand))
        return failure();
    if (auto call = dyn_cast<func::CallOp>(op))
      return lowerCall(call);
    auto copy = cast<memref::CopyOp>(op);
    written.insert(copy.getTarget());
    callRuntime(builder, op->getLoc(), symbols, "tirbridge_add_copy",
                {constant(numbers.lookup(copy.getSource())),
                 constant(numbers.lookup(copy.getTarget()))});
    return success();
  }

  LogicalResult lowerAllocation(AllocOp alloc) {
    int64_t device = findDevice(alloc->getAttr(kDeviceAttr));
    Type element = alloc.getType().getElementType();
    if (device < 0 || !element.isIntOrIndexOrFloat())
      return failure();
    SmallVector<Value> sizes;
    for (OpFoldResult size : alloc.getMixedSizes())
      sizes.push_back(widen(
          getValueOrCreateConstantIndexOp(builder, alloc.getLoc(), size)));
    numbers.try_emplace(alloc, numbers.size());
    callRuntime(builder, alloc.getLoc(), symbols, "tirbridge_add_buffer",
                {constant(device), constant(getElementBytes(alloc.getType())),
                 constant(sizes.size()), spill(sizes)});
    return success();
  }

  LogicalResult lowerCall(func::CallOp call) {
    auto stage = symbols.lookup<func::FuncOp>(call.getCallee());
    const auto *found = llvm::find(stages, stage);
    if (found == stages.end())
      return failure();
    int64_t device = findDevice(stage->getAttr(kDeviceAttr));
    if (device < 0)
      return failure();
    SmallVector<Value> words;
    for (auto [operand, parameter] :
         llvm::zip(call.getOperands(), stage.getArguments())) {
      if (!numbers.contains(operand)) {
        words.append({constant(tirbridge::kScalar), widen(operand)});
        continue;
      }
      bool isWritten = mayBeWritten(parameter);
      if (isWritten)
        written.insert(operand);
      words.append({constant(numbers.lookup(operand)), constant(isWritten)});
    }
    callRuntime(builder, call.getLoc(), symbols, "tirbridge_add_stage",
                {constant(device), constant(found - stages.begin()),
                 getSymbol(stage), constant(call.getNumOperands()),
                 spill(words)});
    return success();
  }

  /// Weak, since only an exported library is linked with its stages.
  Value getSymbol(func::FuncOp stage) {
    std::string name = (kStagePrefix + stage.getSymName()).str();
    OpBuilder detached(builder.getContext());
    auto type = LLVM::LLVMFunctionType::get(
        builder.getType<LLVM::LLVMVoidType>(), {pointer});
    if (!symbols.lookup(name))
      symbols.insert(LLVM::LLVMFuncOp::create(detached, stage.getLoc(), name,
                                              type, LLVM::Linkage::ExternWeak));
    return LLVM::AddressOfOp::create(builder, stage.getLoc(), pointer, name);
  }

  Value constant(int64_t number) {
    return arith::ConstantIntOp::create(builder, function.getLoc(), word,
                                        number);
  }

  /// A scalar, as the contents of a slot.
  Value widen(Value scalar) {
    Location loc = scalar.getLoc();
    Type type = scalar.getType();
    if (type.isIndex())
      return arith::IndexCastOp::create(builder, loc, word, scalar);
    if (type.isInteger())
      return convertScalarToDtype(
          builder, loc,
          reinterpret(builder, scalar,
                      builder.getIntegerType(type.getIntOrFloatBitWidth())),
          word, false);
    return arith::BitcastOp::create(builder, loc, word,
                                    convertScalarToDtype(builder, loc, scalar,
                                                         builder.getF64Type(),
                                                         false));
  }

  /// The address of an array of `words`.
  Value spill(ArrayRef<Value> words) {
    Location loc = function.getLoc();
    Value array = LLVM::AllocaOp::create(builder, loc, pointer, word,
                                         constant(words.size()));
    for (auto [at, value] : llvm::enumerate(words))
      LLVM::StoreOp::create(
          builder, loc, value,
          LLVM::GEPOp::create(
              builder, loc, pointer, word, array,
              ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(at)}));
    return array;
  }

  SymbolTable &symbols;
  ArrayRef<VirtualDeviceAttr> devices;
  ArrayRef<func::FuncOp> stages;
  func::FuncOp function;
  OpBuilder builder;
  Type word, pointer;
  /// The executor counts the buffers among the parameters, and then scratch.
  DenseMap<Value, int64_t> numbers;
  DenseSet<Value> written;
};

struct LowerPlans : impl::LowerPlansPassBase<LowerPlans> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    auto list = module->getAttrOfType<ArrayAttr>(kDevicesAttr);
    if (!list)
      return;
    auto devices = llvm::to_vector(list.getAsRange<VirtualDeviceAttr>());
    SmallVector<func::FuncOp> hosts, stages;
    for (auto function : module.getOps<func::FuncOp>())
      if (function.isPublic())
        hosts.push_back(function);
      else if (!function.isExternal() && function->hasAttr(kDeviceAttr))
        stages.push_back(function);
    SymbolTable symbols(module);
    for (func::FuncOp function : hosts)
      if (failed(PlanLowering(symbols, devices, stages, function).run()))
        return signalPassFailure();
    for (func::FuncOp stage : stages)
      symbols.erase(stage);
    module->removeAttr(kDevicesAttr);
  }
};

} // namespace
} // namespace mlir::tir
