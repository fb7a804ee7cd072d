// Turns launches and device allocations into calls of the runtime.

#include "Conversion/GPUToLLVM/KernelChecks.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToGPU/KernelMemory.h"
#include "Conversion/TirToLLVM/Pointers.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Transforms/Gpu/Limits.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SHA256.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERLAUNCHESPASS
#include "Conversion/Passes.h.inc"

namespace {

Value getElement(OpBuilder &builder, Location loc, Value array, Type type,
                 size_t at) {
  return LLVM::GEPOp::create(builder, loc, array.getType(), type, array,
                             ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(at)});
}

/// Equal for globals whose contents are equal.
std::string digestOf(memref::GlobalOp global) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  stream << global.getType();
  ArrayRef<char> data;
  Attribute contents = global.getInitialValueAttr();
  auto resource = dyn_cast<DenseResourceElementsAttr>(contents);
  if (auto dense = dyn_cast<DenseElementsAttr>(contents))
    data = dense.getRawData();
  else if (resource && resource.getRawHandle().getBlob())
    data = resource.getRawHandle().getBlob()->getData();
  else
    stream << contents;
  llvm::SHA256 hash;
  hash.update(text);
  hash.update(StringRef(data.data(), data.size()));
  return llvm::toHex(hash.final());
}

class Host {
public:
  Host(ModuleOp module, bool isDebugging)
      : isDebugging(isDebugging), symbols(module), builder(module.getContext()),
        word(builder.getI64Type()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  void addModule(gpu::GPUModuleOp module) {
    OpBuilder detached(module.getContext());
    Program &program = programs[module.getNameAttr()];
    program.ptx = LLVM::GlobalOp::create(
        detached, module.getLoc(),
        LLVM::LLVMArrayType::get(builder.getI8Type(), 0), /*isConstant=*/true,
        LLVM::Linkage::External, (module.getName() + ".ptx").str(), nullptr);
    symbols.insert(program.ptx);
    program.state = addSlot(module, ".state");
    program.checks = lowerKernelChecks(module, isDebugging);
    if (!program.checks.kernels.empty())
      program.report = addSlot(module, ".report");
  }

  /// Device memory that is filled from a constant, and that kernels only read,
  /// can serve every call.
  void shareConstant(gpu::MemcpyOp copy) {
    auto alloc = copy.getDst().getDefiningOp<gpu::AllocOp>();
    auto read = copy.getSrc().getDefiningOp<memref::GetGlobalOp>();
    auto global = read ? symbols.lookup<memref::GlobalOp>(read.getName())
                       : memref::GlobalOp();
    if (!alloc || !global || !global.getInitialValue() ||
        !copy->hasAttr(kConstantCopyAttr))
      return;
    Location loc = copy.getLoc();
    builder.setInsertionPoint(copy);
    MemRefType type = alloc.getType();
    int64_t bytes = type.getNumElements() * getElementBytes(type);
    Value digest = addString(builder, loc, symbols,
                             global.getSymName() + ".digest", digestOf(global));
    Value data =
        callRuntime(builder, loc, symbols, "tirbridge_cuda_constant",
                    {digest, getData(builder, loc, read), constant(loc, bytes)},
                    pointer)
            .getResult();
    SmallVector<Value> sizes = llvm::map_to_vector(
        type.getShape(), [&](int64_t size) { return constant(loc, size); });
    Value buffer = makeBuffer(builder, loc, type, data, sizes);
    for (Operation *user : llvm::make_early_inc_range(alloc->getUsers()))
      if (user == copy || isa<gpu::DeallocOp>(user))
        user->erase();
    alloc.getMemref().replaceAllUsesWith(buffer);
    alloc.erase();
  }

  LogicalResult lower(Operation *op) {
    builder.setInsertionPoint(op);
    auto async = dyn_cast<gpu::AsyncOpInterface>(op);
    if ((!async ||
         (!async.getAsyncToken() && async.getAsyncDependencies().empty())) &&
        op->getParentOfType<func::FuncOp>() &&
        llvm::TypeSwitch<Operation *, bool>(op)
            .Case<gpu::LaunchFuncOp, gpu::AllocOp, gpu::DeallocOp, TensorMapOp,
                  MultiprocessorsOp>([&](auto known) { return replace(known); })
            .Default(false)) {
      op->erase();
      return success();
    }
    return emitError(op->getLoc())
           << "this `" << op->getName() << "` cannot run on the host";
  }

private:
  struct Program {
    LLVM::GlobalOp ptx, state, report;
    KernelChecks checks;
    /// For each host function, the address of the messages and of the report.
    DenseMap<Operation *, std::pair<Value, Value>> openedReports;
  };

  /// A word for the runtime to keep a pointer in.
  LLVM::GlobalOp addSlot(gpu::GPUModuleOp module, StringRef suffix) {
    OpBuilder detached(module.getContext());
    auto slot = LLVM::GlobalOp::create(
        detached, module.getLoc(), word, /*isConstant=*/false,
        LLVM::Linkage::Internal, (module.getName() + suffix).str(),
        builder.getI64IntegerAttr(0), /*alignment=*/8);
    symbols.insert(slot);
    return slot;
  }

  /// At the function's start, so that a call which hears of an earlier failure
  /// has queued nothing.
  std::pair<Value, Value> openReport(Program &program, func::FuncOp function) {
    auto &[messages, report] = program.openedReports[function];
    if (!report) {
      auto entry = OpBuilder::atBlockBegin(&function.front());
      Location loc = function.getLoc();
      messages = addString(entry, loc, symbols, function.getName() + ".checks",
                           program.checks.messages);
      report =
          callRuntime(
              entry, loc, symbols, "tirbridge_cuda_report",
              {LLVM::AddressOfOp::create(entry, loc, program.report), messages},
              pointer)
              .getResult();
    }
    return {messages, report};
  }

  bool replace(gpu::LaunchFuncOp launch) {
    auto found = programs.find(launch.getKernelModuleName());
    if (found == programs.end() || launch.hasClusterSize() ||
        launch.getAsyncObject())
      return false;
    Location loc = launch.getLoc();
    Program &program = found->second;
    StringRef name = launch.getKernelName();
    Value null = LLVM::ZeroOp::create(builder, loc, pointer);
    Value shared = launch.getDynamicSharedMemorySize();
    SmallVector<Value> shape{launch.getGridSizeX(),
                             launch.getGridSizeY(),
                             launch.getGridSizeZ(),
                             launch.getBlockSizeX(),
                             launch.getBlockSizeY(),
                             launch.getBlockSizeZ(),
                             shared ? shared : constant(loc, 0)};
    for (Value &size : shape)
      size = toWord(size);
    SmallVector<Value> arguments;
    Value awaitedChecks = null;
    if (auto checked = program.checks.kernels.find(name);
        checked != program.checks.kernels.end()) {
      auto [messages, report] =
          openReport(program, launch->getParentOfType<func::FuncOp>());
      arguments.push_back(spill(loc, report));
      if (checked->second == Reporting::AtOnce)
        awaitedChecks = messages;
    }
    for (Value operand : launch.getKernelOperands()) {
      Type type = operand.getType();
      if (tensorMaps.contains(operand)) {
        arguments.push_back(operand);
        continue;
      }
      arguments.push_back(spill(loc, type.isIndex() || type.isInteger(1)
                                         ? toWord(operand)
                                         : operand));
    }
    callRuntime(builder, loc, symbols, "tirbridge_cuda_launch",
                {LLVM::AddressOfOp::create(builder, loc, program.ptx),
                 LLVM::AddressOfOp::create(builder, loc, program.state),
                 addString(builder, loc, symbols, name + ".name", name),
                 spill(loc, shape),
                 arguments.empty() ? null : spill(loc, arguments),
                 awaitedChecks});
    return true;
  }

  bool replace(gpu::AllocOp alloc) {
    MemRefType type = alloc.getType();
    Type element = type.getElementType();
    if (!type.getLayout().isIdentity() || type.getMemorySpace() ||
        alloc.getHostShared() || !element.isIntOrIndexOrFloat())
      return false;
    Location loc = alloc.getLoc();
    SmallVector<Value> sizes;
    auto dynamic = alloc.getDynamicSizes().begin();
    for (int64_t size : type.getShape())
      sizes.push_back(ShapedType::isStatic(size) ? constant(loc, size)
                                                 : toWord(*dynamic++));
    SmallVector<Value> factors = sizes;
    factors.push_back(constant(loc, getElementBytes(type)));
    Value data =
        callRuntime(builder, loc, symbols, "tirbridge_cuda_allocate",
                    {spill(loc, factors), constant(loc, factors.size())},
                    pointer)
            .getResult();
    alloc.getMemref().replaceAllUsesWith(
        makeBuffer(builder, loc, type, data, sizes));
    return true;
  }

  bool replace(gpu::DeallocOp dealloc) {
    Location loc = dealloc.getLoc();
    callRuntime(builder, loc, symbols, "tirbridge_cuda_free",
                getData(builder, loc, dealloc.getMemref()));
    return true;
  }

  bool replace(TensorMapOp map) {
    Location loc = map.getLoc();
    int64_t size = getElementBytes(map.getMemref().getType());
    SmallVector<Value> fields{constant(loc, size),
                              constant(loc, map.getSwizzle()),
                              constant(loc, map.getBox().size())};
    for (size_t axis = map.getBox().size(); axis-- > 0;)
      fields.append({toWord(map.getExtents()[axis]),
                     axis < map.getStrides().size()
                         ? toWord(map.getStrides()[axis])
                         : constant(loc, 1),
                     constant(loc, map.getBox()[axis])});
    auto entry =
        OpBuilder::atBlockBegin(&map->getParentOfType<func::FuncOp>().front());
    Value storage = LLVM::AllocaOp::create(
        entry, loc, pointer, builder.getI8Type(),
        LLVM::ConstantOp::create(entry, loc, word, kTensorMapBytes),
        kTensorMapBytes);
    callRuntime(builder, loc, symbols, "tirbridge_cuda_tensor_map",
                {storage,
                 emitAddress(builder, loc, map.getMemref(), map.getIndices()),
                 spill(loc, fields)});
    map.getResult().replaceAllUsesWith(storage);
    tensorMaps.insert(storage);
    return true;
  }

  bool replace(MultiprocessorsOp count) {
    Location loc = count.getLoc();
    Value found = callRuntime(builder, loc, symbols,
                              "tirbridge_cuda_multiprocessors", {}, word)
                      .getResult();
    count->replaceAllUsesWith(
        arith::IndexCastOp::create(builder, loc, count.getType(), found));
    return true;
  }

  Value constant(Location loc, int64_t value) {
    return arith::ConstantIntOp::create(builder, loc, word, value);
  }

  Value toWord(Value value) {
    return convertScalarToDtype(builder, value.getLoc(), value, word,
                                /*isUnsignedCast=*/value.getType().isInteger());
  }

  /// The address of a copy of `values`, which have one type.
  Value spill(Location loc, ValueRange values) {
    Operation *user = &*builder.getInsertionPoint();
    auto entry =
        OpBuilder::atBlockBegin(&user->getParentOfType<func::FuncOp>().front());
    Type type = values.front().getType();
    Value array = LLVM::AllocaOp::create(
        entry, loc, pointer, type,
        LLVM::ConstantOp::create(entry, loc, word, values.size()));
    for (auto [at, value] : llvm::enumerate(values))
      LLVM::StoreOp::create(builder, loc, value,
                            getElement(builder, loc, array, type, at));
    return array;
  }

  bool isDebugging;
  SymbolTable symbols;
  OpBuilder builder;
  Type word, pointer;
  DenseMap<StringAttr, Program> programs;
  /// The addresses of maps, which are the arguments themselves.
  DenseSet<Value> tensorMaps;
};

struct LowerLaunches : impl::LowerLaunchesPassBase<LowerLaunches> {
  using LowerLaunchesPassBase::LowerLaunchesPassBase;

  void runOnOperation() override {
    Host host(getOperation(), debug);
    SmallVector<gpu::MemcpyOp> copies;
    getOperation().walk([&](gpu::MemcpyOp copy) { copies.push_back(copy); });
    for (gpu::MemcpyOp copy : copies)
      host.shareConstant(copy);

    SmallVector<gpu::GPUModuleOp> modules;
    SmallVector<Operation *> ops;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto module = dyn_cast<gpu::GPUModuleOp>(op))
        modules.push_back(module);
      else if (isa_and_nonnull<gpu::GPUDialect>(op->getDialect()) ||
               isa<TensorMapOp, MultiprocessorsOp>(op))
        ops.push_back(op);
      else
        return WalkResult::advance();
      return WalkResult::skip();
    });
    for (gpu::GPUModuleOp module : modules)
      host.addModule(module);
    for (Operation *op : ops)
      if (failed(host.lower(op)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
