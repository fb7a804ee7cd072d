// Turns launches and device allocations into calls of the runtime.

#include "Conversion/RuntimeCalls.h"
#include "Cuda/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERLAUNCHESPASS
#include "Cuda/Passes.h.inc"

namespace {

Value getElement(OpBuilder &builder, Location loc, Value array, Type type,
                 size_t at) {
  return LLVM::GEPOp::create(builder, loc, array.getType(), type, array,
                             ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(at)});
}

/// The first thread to fail fills the `KernelFailure` at `report`.
void recordFailure(cf::AssertOp check, Value report, int64_t number) {
  OpBuilder builder(check);
  Location loc = check.getLoc();
  Type word = builder.getI64Type();
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc, word, value);
  };
  auto branch =
      scf::IfOp::create(builder, loc, check.getArg(), /*withElseRegion=*/true);
  builder.setInsertionPoint(branch.elseYield());
  SmallVector<Value> bounds = describeBounds(builder, loc, check.getArg());
  Value swapped = LLVM::AtomicCmpXchgOp::create(
      builder, loc, report, constant(0),
      constant(bounds.empty() ? -number : number),
      LLVM::AtomicOrdering::monotonic, LLVM::AtomicOrdering::monotonic);
  auto first = scf::IfOp::create(
      builder, loc, LLVM::ExtractValueOp::create(builder, loc, swapped, 1));
  LLVM::CallIntrinsicOp::create(
      builder, loc, builder.getStringAttr("llvm.nvvm.exit"), ValueRange());
  builder.setInsertionPoint(first.thenYield());
  for (auto [at, value] : llvm::enumerate(bounds))
    LLVM::StoreOp::create(builder, loc, value,
                          getElement(builder, loc, report, word, 1 + at));
  check.erase();
}

/// A thread that fails a check exits. Those that would exchange data with it
/// must too, or they would go on with what it never wrote.
void exitTogether(Operation *op) {
  OpBuilder builder(op);
  Location loc = op->getLoc();
  Type i32 = builder.getI32Type();
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc, i32, value);
  };
  Value yes = arith::ConstantIntOp::create(builder, loc, 1, 1);
  Value present, expected;
  if (isa<gpu::BarrierOp>(op)) {
    present = NVVM::BarrierOp::create(
                  builder, loc, i32, Value(), Value(),
                  NVVM::BarrierReductionAttr::get(op->getContext(),
                                                  NVVM::BarrierReduction::POPC),
                  constant(1))
                  .getRes();
    expected = constant(1);
    for (gpu::Dimension axis :
         {gpu::Dimension::x, gpu::Dimension::y, gpu::Dimension::z})
      expected = arith::MulIOp::create(
          builder, loc, expected,
          arith::IndexCastOp::create(
              builder, loc, i32, gpu::BlockDimOp::create(builder, loc, axis)));
  } else {
    expected = constant(-1);
    if (auto shuffle = dyn_cast<gpu::ShuffleOp>(op))
      expected = arith::ShRUIOp::create(
          builder, loc, expected,
          arith::SubIOp::create(builder, loc, constant(32),
                                shuffle.getWidth()));
    present = NVVM::VoteSyncOp::create(builder, loc, i32, expected, yes,
                                       NVVM::VoteSyncKind::ballot);
  }
  auto branch = scf::IfOp::create(
      builder, loc,
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne, present,
                            expected));
  builder.setInsertionPoint(branch.thenYield());
  LLVM::CallIntrinsicOp::create(
      builder, loc, builder.getStringAttr("llvm.nvvm.exit"), ValueRange());
  if (isa<gpu::BarrierOp>(op))
    op->erase();
}

/// Returns the messages of a kernel's checks, each ending in a zero byte. If it
/// has any, it gets a first argument to report through.
std::string lowerChecks(gpu::GPUFuncOp kernel) {
  SmallVector<cf::AssertOp> checks;
  kernel.walk([&](cf::AssertOp check) { checks.push_back(check); });
  if (checks.empty())
    return "";
  (void)kernel.insertArgument(
      0, LLVM::LLVMPointerType::get(kernel.getContext()), {}, kernel.getLoc());
  std::string messages;
  // Unrolled code repeats its checks.
  llvm::StringMap<int64_t> numbers;
  for (cf::AssertOp check : checks) {
    std::string message = check.getMsg().str();
    llvm::erase(message, '\0');
    auto [entry, isNew] = numbers.try_emplace(message, numbers.size() + 1);
    if (isNew)
      messages += message + '\0';
    recordFailure(check, kernel.getArgument(0), entry->second);
  }
  kernel.walk([](Operation *op) {
    if (isa<gpu::BarrierOp, gpu::ShuffleOp, nvgpu::MmaSyncOp,
            nvgpu::LdMatrixOp>(op))
      exitTogether(op);
  });
  return messages;
}

class Host {
public:
  explicit Host(ModuleOp module)
      : symbols(module), builder(module.getContext()),
        word(builder.getI64Type()),
        pointer(builder.getType<LLVM::LLVMPointerType>()) {}

  void addModule(gpu::GPUModuleOp module) {
    OpBuilder detached(module.getContext());
    Program &program = programs[module.getNameAttr()];
    program.ptx = LLVM::GlobalOp::create(
        detached, module.getLoc(),
        LLVM::LLVMArrayType::get(builder.getI8Type(), 0), /*isConstant=*/true,
        LLVM::Linkage::External, (module.getName() + ".ptx").str(), nullptr);
    program.state = LLVM::GlobalOp::create(
        detached, module.getLoc(), word, /*isConstant=*/false,
        LLVM::Linkage::Internal, (module.getName() + ".state").str(),
        builder.getI64IntegerAttr(0), /*alignment=*/8);
    symbols.insert(program.ptx);
    symbols.insert(program.state);
    for (auto kernel : module.getOps<gpu::GPUFuncOp>())
      if (kernel.isKernel())
        program.checks[kernel.getName()] = lowerChecks(kernel);
  }

  LogicalResult lower(Operation *op) {
    builder.setInsertionPoint(op);
    auto async = dyn_cast<gpu::AsyncOpInterface>(op);
    if (async && !async.getAsyncToken() &&
        async.getAsyncDependencies().empty() &&
        op->getParentOfType<func::FuncOp>() &&
        llvm::TypeSwitch<Operation *, bool>(op)
            .Case<gpu::LaunchFuncOp, gpu::AllocOp, gpu::DeallocOp>(
                [&](auto known) { return replace(known); })
            .Default(false)) {
      op->erase();
      return success();
    }
    return emitError(op->getLoc())
           << "this `" << op->getName() << "` cannot run on the host";
  }

private:
  struct Program {
    LLVM::GlobalOp ptx, state;
    llvm::StringMap<std::string> checks;
  };

  bool replace(gpu::LaunchFuncOp launch) {
    auto found = programs.find(launch.getKernelModuleName());
    if (found == programs.end() || launch.hasClusterSize() ||
        launch.getAsyncObject())
      return false;
    Location loc = launch.getLoc();
    Program &program = found->second;
    StringRef name = launch.getKernelName(), checks = program.checks[name];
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
    SmallVector<Value> arguments(checks.empty() ? 0 : 1, null);
    for (Value operand : launch.getKernelOperands()) {
      Type type = operand.getType();
      arguments.push_back(spill(loc, type.isIndex() || type.isInteger(1)
                                         ? toWord(operand)
                                         : operand));
    }
    callRuntime(
        builder, loc, symbols, "tirbridge_cuda_launch",
        {LLVM::AddressOfOp::create(builder, loc, program.ptx),
         LLVM::AddressOfOp::create(builder, loc, program.state),
         addString(builder, loc, symbols, name + ".name", name),
         spill(loc, shape), arguments.empty() ? null : spill(loc, arguments),
         checks.empty()
             ? null
             : addString(builder, loc, symbols, name + ".checks", checks)});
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
    factors.push_back(constant(
        loc, DataLayout::closest(alloc).getTypeSize(element).getFixedValue()));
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

  SymbolTable symbols;
  OpBuilder builder;
  Type word, pointer;
  DenseMap<StringAttr, Program> programs;
};

struct LowerLaunches : impl::LowerLaunchesPassBase<LowerLaunches> {
  void runOnOperation() override {
    SmallVector<gpu::GPUModuleOp> modules;
    SmallVector<Operation *> ops;
    getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto module = dyn_cast<gpu::GPUModuleOp>(op))
        modules.push_back(module);
      else if (isa_and_nonnull<gpu::GPUDialect>(op->getDialect()))
        ops.push_back(op);
      else
        return WalkResult::advance();
      return WalkResult::skip();
    });
    Host host(getOperation());
    for (gpu::GPUModuleOp module : modules)
      host.addModule(module);
    for (Operation *op : ops)
      if (failed(host.lower(op)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
