// Passes each buffer to a kernel as a pointer and its dynamic sizes.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Transforms/Gpu/Limits.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERKERNELSIGNATURESPASS
#include "Conversion/Passes.h.inc"

namespace {

/// More needs a driver for CUDA 12.1, and PTX that only those can load.
constexpr uint64_t kMostParameterBytes = 4096;

using Launches = ArrayRef<gpu::LaunchFuncOp>;

bool mayOverlap(Value lhs, Value rhs) {
  auto isDistinct = [](Value root) {
    return root.getDefiningOp<gpu::AllocOp>() || isDistinctBuffer(root);
  };
  lhs = getRootBuffer(lhs);
  rhs = getRootBuffer(rhs);
  return lhs == rhs || !isDistinct(lhs) || !isDistinct(rhs) ||
         (mayBeInPlace(lhs) && mayBeInPlace(rhs));
}

/// The attributes of each argument, once it is lowered.
SmallVector<Attribute> describeArguments(gpu::GPUFuncOp kernel,
                                         Launches launches) {
  Builder builder(kernel);
  bool hasBarrier = holdsOp(
      kernel, llvm::IsaPred<gpu::BarrierOp, NVVM::BarrierOp, CallOpInterface>);
  SmallVector<unsigned> buffers;
  BitVector isWritten(kernel.getNumArguments());
  for (auto [at, type] : llvm::enumerate(kernel.getArgumentTypes())) {
    if (!isa<MemRefType>(type))
      continue;
    buffers.push_back(at);
    isWritten[at] = mayBeWritten(kernel.getArgument(at));
  }

  SmallVector<Attribute> described(kernel.getNumArguments(),
                                   builder.getDictionaryAttr({}));
  for (unsigned own : buffers) {
    bool isAlone = !(isWritten[own] && hasBarrier);
    for (unsigned other : buffers)
      for (gpu::LaunchFuncOp launch : launches)
        isAlone &= other == own || !(isWritten[own] || isWritten[other]) ||
                   !mayOverlap(launch.getKernelOperand(own),
                               launch.getKernelOperand(other));
    NamedAttrList attributes;
    if (isAlone)
      attributes.set(LLVM::LLVMDialect::getNoAliasAttrName(),
                     builder.getUnitAttr());
    if (!isWritten[own])
      attributes.set(LLVM::LLVMDialect::getReadonlyAttrName(),
                     builder.getUnitAttr());
    described[own] = attributes.getDictionary(builder.getContext());
  }
  return described;
}

void lowerOperands(gpu::LaunchFuncOp launch) {
  OpBuilder builder(launch);
  Location loc = launch.getLoc();
  SmallVector<Value> operands, sizes;
  for (Value operand : launch.getKernelOperands()) {
    auto type = dyn_cast<MemRefType>(operand.getType());
    operands.push_back(type ? getData(builder, loc, operand) : operand);
    for (int64_t axis = 0; type && axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis))
        sizes.push_back(arith::IndexCastOp::create(
            builder, loc, builder.getI64Type(),
            memref::DimOp::create(builder, loc, operand, axis)));
  }
  llvm::append_range(operands, sizes);
  launch.getKernelOperandsMutable().assign(operands);
}

LogicalResult lowerArguments(gpu::GPUFuncOp kernel, Launches launches) {
  for (Type type : kernel.getArgumentTypes()) {
    auto buffer = dyn_cast<MemRefType>(type);
    if (buffer ? !buffer.getLayout().isIdentity() || buffer.getMemorySpace()
               : !type.isIntOrIndexOrFloat() &&
                     !isa<VectorType, LLVM::LLVMPointerType>(type))
      return emitError(kernel.getLoc())
             << "a kernel cannot take an argument of type " << type;
  }
  SmallVector<Attribute> attributes = describeArguments(kernel, launches);
  Block &body = kernel.front();
  auto builder = OpBuilder::atBlockBegin(&body);
  Location loc = kernel.getLoc();
  Type word = builder.getI64Type();
  unsigned count = kernel.getNumArguments();
  for (unsigned at = 0; at < kernel.getNumArguments(); ++at) {
    BlockArgument argument = body.getArgument(at);
    auto type = dyn_cast<MemRefType>(argument.getType());
    if (!type)
      continue;
    SmallVector<Value> sizes;
    for (int64_t size : type.getShape())
      sizes.push_back(ShapedType::isDynamic(size)
                          ? Value(body.insertArgument(count++, word, loc))
                          : LLVM::ConstantOp::create(builder, loc, word, size));
    Value data = body.insertArgument(
        at, builder.getType<LLVM::LLVMPointerType>(), argument.getLoc());
    argument.replaceAllUsesWith(makeBuffer(builder, loc, type, data, sizes));
    body.eraseArgument(at + 1);
  }
  // The first word is left for the place where a failed check is reported.
  uint64_t bytes = 8;
  bytes += (kTensorMapBytes + kTensorMapAlignment) *
           llvm::count_if(kernel.getArgumentTypes(),
                          llvm::IsaPred<LLVM::LLVMPointerType>);
  for (BlockArgument argument : body.getArguments().take_front(count)) {
    uint64_t size = DataLayout().getTypeSize(argument.getType());
    bytes = llvm::alignTo(bytes, size) + size;
  }
  if (bytes > kMostParameterBytes)
    return emitError(loc) << "this kernel needs " << bytes
                          << " bytes of parameters, and a GPU allows "
                          << kMostParameterBytes
                          << "; use fewer buffers and scalars in it";
  attributes.resize(count, builder.getDictionaryAttr({}));
  kernel.setFunctionType(builder.getFunctionType(
      ValueRange(body.getArguments().take_front(count)).getTypes(), {}));
  kernel.setArgAttrsAttr(builder.getArrayAttr(attributes));
  llvm::for_each(launches, lowerOperands);
  return success();
}

void rename(gpu::GPUFuncOp kernel, Launches launches) {
  std::string name = kernel.getName().str();
  for (char &letter : name)
    letter = llvm::isAlnum(letter) ? letter : '_';
  // The suffix keeps clear of the names that PTX and libdevice have.
  if (!StringRef(name).contains("kernel"))
    name += "_kernel";
  if (!llvm::isAlpha(name[0]))
    name = "k" + name;
  while (name != kernel.getName() &&
         SymbolTable::lookupSymbolIn(kernel->getParentOp(), name))
    name += "_";
  kernel.setName(name);
  for (gpu::LaunchFuncOp launch : launches)
    launch.setKernelAttr(SymbolRefAttr::get(launch.getKernelModuleName(),
                                            FlatSymbolRefAttr::get(kernel)));
}

struct LowerKernelSignatures
    : impl::LowerKernelSignaturesPassBase<LowerKernelSignatures> {
  void runOnOperation() override {
    SymbolTableCollection symbols;
    llvm::MapVector<gpu::GPUFuncOp, SmallVector<gpu::LaunchFuncOp>> kernels;
    getOperation().walk([&](gpu::LaunchFuncOp launch) {
      if (auto kernel = symbols.lookupNearestSymbolFrom<gpu::GPUFuncOp>(
              launch, launch.getKernel()))
        kernels[kernel].push_back(launch);
    });
    for (auto &[kernel, launches] : kernels) {
      if (failed(lowerArguments(kernel, launches)))
        return signalPassFailure();
      rename(kernel, launches);
    }
  }
};

} // namespace
} // namespace mlir::tir
