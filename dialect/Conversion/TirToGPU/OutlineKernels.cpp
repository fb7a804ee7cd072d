// Turns each unified kernel into a gpu.func and its launch.

#include "Analysis/Buffers.h"
#include "Analysis/IndexAnalysis.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToGPU/KernelMemory.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Limits.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::tir {
#define GEN_PASS_DEF_OUTLINEKERNELSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The position of a launch loop's extent in `kMostExtents`.
std::optional<unsigned> getSlot(ForOp loop) {
  StringRef tag = getTag(loop);
  if (tag.starts_with("vthread"))
    return std::nullopt;
  return (bindsThreads(loop) ? 3 : 0) + tag.back() - 'x';
}

LogicalResult checkLaunch(Operation *kernel, ArrayRef<ForOp> loops) {
  int64_t threads = 1;
  llvm::SmallDenseSet<StringRef> tags;
  for (ForOp loop : loops) {
    int64_t extent = getConstantIntValue(loop.getExtent()).value_or(1);
    std::optional<unsigned> slot = getSlot(loop);
    if (!loop->hasAttr(kLaunchAttr) || !loop.isNormalized() ||
        !isDefinedOutside(loop.getExtent(), kernel) ||
        !tags.insert(getTag(loop)).second ||
        (!slot && getConstantIntValue(loop.getExtent()) != 1))
      return emitError(loop.getLoc())
             << "loop `" << loop.getVarName()
             << "` is not ready for a launch; run --tir-to-gpu";
    if (slot && extent > kMostExtents[*slot])
      return emitError(loop.getLoc())
             << "loop `" << loop.getVarName() << "` binds " << getTag(loop)
             << " with extent " << extent << ", but the limit is "
             << kMostExtents[*slot];
    if (bindsThreads(loop) &&
        (threads *= std::max<int64_t>(extent, 0)) > kMostThreads)
      return emitError(loop.getLoc())
             << "with loop `" << loop.getVarName() << "`, a thread block has "
             << threads << " threads, but the limit is " << kMostThreads;
  }
  WalkResult checked = kernel->walk([](Operation *op) -> WalkResult {
    static constexpr StringLiteral kDialects[] = {
        "arith", "cf",   "gpu", "index", "math", "memref",
        "nvgpu", "nvvm", "scf", "tir",   "ub",   "vector"};
    if ((llvm::is_contained(kDialects, op->getName().getDialectNamespace()) ||
         isa<LLVM::IntToPtrOp, LLVM::AddrSpaceCastOp>(op)) &&
        !isa<memref::CopyOp, memref::AllocOp, scf::ParallelOp, scf::ForallOp>(
            op))
      return WalkResult::advance();
    return emitError(op->getLoc())
           << "`" << op->getName() << "` cannot run in a kernel";
  });
  return failure(checked.wasInterrupted());
}

/// A name that PTX allows.
std::string getKernelName(Operation *kernel) {
  auto function = kernel->getParentOfType<func::FuncOp>();
  std::string name =
      function ? function.getSymName().rsplit(".body").first.str() : "";
  for (char &letter : name)
    letter = llvm::isAlnum(letter) ? letter : '_';
  bool startsWell = !name.empty() && llvm::isAlpha(name.front());
  return (startsWell ? "" : "f") + name + "_kernel";
}

/// Gives a kernel what it used from the host.
class Captures {
public:
  explicit Captures(gpu::GPUFuncOp kernel)
      : kernel(kernel), builder(OpBuilder::atBlockBegin(&kernel.front())) {
    for (Value value : getInputs(kernel))
      replaceAllUsesInRegionWith(value, capture(value), kernel.getBody());
    kernel.setFunctionType(
        builder.getFunctionType(kernel.front().getArgumentTypes(), {}));
    if (!labels.empty())
      kernel.setAllArgAttrs(labels);
  }

  SmallVector<Value> operands;
  /// The host's value for each that the kernel got.
  IRMapping hostValues;

private:
  /// The host passes indices and flat buffers. Other arithmetic stays on the
  /// device, where it has the device's rounding.
  static bool isRebuilt(Value value) {
    Operation *op = value.getDefiningOp();
    if (auto type = dyn_cast<MemRefType>(value.getType()))
      return op &&
             (getMemory(value) != Memory::Global ||
              (!type.getLayout().isIdentity() && isa<ViewLikeOpInterface>(op)));
    return op && op->getNumRegions() == 0 && isPure(op) &&
           (!value.getType().isIndex() || op->getNumOperands() == 0);
  }

  Value capture(Value value) {
    if (Value known = deviceValues.lookupOrNull(value))
      return known;
    if (isRebuilt(value)) {
      for (Value operand : value.getDefiningOp()->getOperands())
        capture(operand);
      builder.clone(*value.getDefiningOp(), deviceValues);
    } else {
      operands.push_back(value);
      labels.push_back(getLabels(value));
      deviceValues.map(
          value, kernel.front().addArgument(value.getType(), value.getLoc()));
    }
    hostValues.map(deviceValues.lookup(value), value);
    return deviceValues.lookup(value);
  }

  DictionaryAttr getLabels(Value value) {
    NamedAttrList own;
    if (isa<MemRefType>(value.getType())) {
      auto copy = getRootBuffer(value).getDefiningOp<gpu::AllocOp>();
      Attribute name = copy ? copy->getAttr(kNameAttr) : nullptr;
      own.append(kNameAttr,
                 name ? name : builder.getStringAttr(getDisplayName(value)));
      auto whole = dyn_cast<MemRefType>(getRootBuffer(value).getType());
      if (whole && whole.getRank() > 1 && whole.hasStaticShape() &&
          whole.getLayout().isIdentity())
        own.append(kShapeAttr, builder.getDenseI64ArrayAttr(whole.getShape()));
    }
    return own.getDictionary(builder.getContext());
  }

  gpu::GPUFuncOp kernel;
  OpBuilder builder;
  IRMapping deviceValues;
  SmallVector<DictionaryAttr> labels;
};

/// Replaces the variable of a launch loop by the hardware's.
Value emitId(OpBuilder &builder, ForOp loop) {
  Location loc = loop.getLoc();
  std::optional<int64_t> extent = getConstantIntValue(loop.getExtent());
  if (extent == 1)
    return arith::ConstantIndexOp::create(builder, loc, 0);
  unsigned slot = *getSlot(loop);
  auto axis = static_cast<gpu::Dimension>(slot % 3);
  IntegerAttr bound = builder.getIndexAttr(extent.value_or(kMostExtents[slot]));
  if (bindsThreads(loop))
    return gpu::ThreadIdOp::create(builder, loc, axis, bound);
  return gpu::BlockIdOp::create(builder, loc, axis, bound);
}

int32_t countMostThreads(ArrayRef<Value> extents) {
  IndexAnalysis analysis;
  int64_t threads = 1;
  for (Value extent : extents)
    threads *= std::clamp<int64_t>(
        analysis.maximum(analysis.read(extent)).value_or(kMostThreads), 1,
        kMostThreads);
  return static_cast<int32_t>(std::min<int64_t>(threads, kMostThreads));
}

struct OutlineKernels : impl::OutlineKernelsPassBase<OutlineKernels> {
  using OutlineKernelsPassBase::OutlineKernelsPassBase;

  LogicalResult outline(RewriterBase &rewriter, SymbolTable &kernels,
                        Operation *root, int64_t mostSharedBytes) {
    SmallVector<ForOp> loops = getLaunchLoops(root);
    if (failed(checkLaunch(root, loops)))
      return failure();
    Location loc = root->getLoc();
    rewriter.setInsertionPoint(root);
    Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
    SmallVector<Value> sizes(6,
                             arith::ConstantIndexOp::create(rewriter, loc, 1));
    SmallVector<Value> nonEmpty;
    for (ForOp loop : loops) {
      std::optional<int64_t> extent = getConstantIntValue(loop.getExtent());
      if (extent.value_or(1) < 1) {
        rewriter.eraseOp(root);
        return success();
      }
      if (std::optional<unsigned> slot = getSlot(loop))
        sizes[*slot] = loop.getExtent();
      if (!extent)
        nonEmpty.push_back(arith::CmpIOp::create(
            rewriter, loc, arith::CmpIPredicate::sgt, loop.getExtent(), zero));
    }
    Operation *place = root;
    if (!nonEmpty.empty())
      place = scf::IfOp::create(rewriter, loc, conjoin(rewriter, loc, nonEmpty))
                  .thenYield();

    OpBuilder device(&getContext());
    auto kernel = gpu::GPUFuncOp::create(device, loc, getKernelName(root),
                                         device.getFunctionType({}, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                    device.getUnitAttr());
    if (root->getParentOfType<func::FuncOp>()->hasAttr(kEqualStoresAttr))
      kernel->setAttr(kEqualStoresAttr, device.getUnitAttr());
    if (auto size = root->getAttrOfType<IntegerAttr>(kClusterAttr))
      kernel->setAttr("nvvm.cluster_dim",
                      device.getDenseI32ArrayAttr(
                          {static_cast<int32_t>(size.getInt()), 1, 1}));
    if (auto count = root->getAttrOfType<IntegerAttr>(kRegistersAttr)) {
      kernel->setAttr("nvvm.minctasm", device.getI32IntegerAttr(1));
      kernel->setAttr(
          "nvvm.maxnreg",
          device.getI32IntegerAttr(static_cast<int32_t>(count.getInt())));
    }
    kernels.insert(kernel);
    if (auto block = getConstantIntValues(
            getAsOpFoldResult(ArrayRef(sizes).drop_front(3))))
      kernel.setKnownBlockSizeAttr(device.getDenseI32ArrayAttr(
          SmallVector<int32_t>(block->begin(), block->end())));
    else
      // Or `ptxas` may take more registers than so many threads can have.
      kernel->setAttr("nvvm.maxntid",
                      device.getDenseI32ArrayAttr(
                          {countMostThreads(ArrayRef(sizes).drop_front(3))}));

    device.setInsertionPointToStart(&kernel.front());
    SmallVector<Value> ids = llvm::map_to_vector(
        loops, [&](ForOp loop) { return emitId(device, loop); });
    Operation *end = gpu::ReturnOp::create(device, loc);
    for (auto [loop, id] : llvm::zip(loops, ids)) {
      rewriter.inlineBlockBefore(loop.getBody(), loop == root ? end : loop, id);
      if (loop != root)
        rewriter.eraseOp(loop);
    }

    Captures captures(kernel);
    rewriter.setInsertionPoint(place);
    FailureOr<Value> dynamicBytes = lowerKernelScratch(
        rewriter, kernel, captures.hostValues, arch, mostSharedBytes);
    if (succeeded(dynamicBytes))
      gpu::LaunchFuncOp::create(rewriter, loc, kernel,
                                gpu::KernelDim3{sizes[0], sizes[1], sizes[2]},
                                gpu::KernelDim3{sizes[3], sizes[4], sizes[5]},
                                *dynamicBytes, captures.operands);
    rewriter.eraseOp(root);
    return dynamicBytes;
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const auto *limit = llvm::find_if(kSharedLimits, [&](auto entry) {
      return entry.first == getArchNumber(arch);
    });
    if (limit == std::end(kSharedLimits)) {
      InFlightDiagnostic error = emitError(module.getLoc())
                                 << "unknown architecture \"" << arch.getValue()
                                 << "\"; expected one of";
      for (auto entry : kSharedLimits)
        error << " sm_" << entry.first;
      return signalPassFailure();
    }

    IRRewriter rewriter(&getContext());
    if (failed(copyGlobalsToDevice(rewriter, module)))
      return signalPassFailure();
    SmallVector<Operation *> roots = getKernels(module);
    rewriter.clearInsertionPoint();
    auto container =
        gpu::GPUModuleOp::create(rewriter, module.getLoc(), "kernels");
    SymbolTable(module).insert(container);
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    rewriter.getUnitAttr());
    SymbolTable kernels(container);
    for (Operation *root : roots)
      if (failed(outline(rewriter, kernels, root, limit->second << 10)))
        return signalPassFailure();

    SmallVector<AllocOp> allocs;
    module.walk([&](Operation *op) {
      op->removeAttr(kExplicitAttr);
      op->removeAttr(kUniformAttr);
      if (auto alloc = dyn_cast<AllocOp>(op))
        allocs.push_back(alloc);
    });
    for (AllocOp alloc : allocs)
      if (failed(lowerHostScratch(rewriter, alloc)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
