// The named pipelines.

#include "Pipelines/Pipelines.h"
#include "Conversion/Passes.h"
#include "TransformOps/Passes.h"
#include "TransformOps/StepOps.h"
#include "Transforms/Bounds/Passes.h"
#include "Transforms/Common/Passes.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Devices/Passes.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Layout/Passes.h"
#include "Transforms/Pipelining/Passes.h"
#include "Transforms/Races/Passes.h"
#include "Transforms/Tiles/Passes.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/IndexToLLVM/IndexToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MemRefToLLVM/MemRefToLLVM.h"
#include "mlir/Conversion/NVGPUToNVVM/NVGPUToNVVM.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

template <typename Derived>
struct CommonOptions : PassPipelineOptions<Derived> {
  mlir::detail::PassOptions::Option<bool> checkBounds{
      *this, "check-bounds",
      llvm::cl::desc("Keep accesses inside their buffers"),
      llvm::cl::init(true)};
  mlir::detail::PassOptions::Option<bool> fastMath{
      *this, "fast-math",
      llvm::cl::desc("Allow contraction, reciprocals and approximations"),
      llvm::cl::init(false)};
  mlir::detail::PassOptions::Option<bool> remarks{
      *this, "remarks", llvm::cl::desc("Say what could not be made fast"),
      llvm::cl::init(false)};
};

template <typename Derived>
struct CpuOptions : CommonOptions<Derived> {
  mlir::detail::PassOptions::Option<unsigned> vectorBits{
      *this, "vector-bits",
      llvm::cl::desc("The width of a vector register. 0 stands for the "
                     "module's `tir.vector_bits`, or else 256"),
      llvm::cl::init(0)};
};

struct UpstreamOptions : CpuOptions<UpstreamOptions> {};

struct GpuOptions : CommonOptions<GpuOptions> {
  Option<std::string> arch{*this, "arch",
                           llvm::cl::desc("The GPU's architecture"),
                           llvm::cl::init("sm_80")};
  Option<bool> simulated{
      *this, "simulated",
      llvm::cl::desc("Keep the names and sizes that the simulator reads"),
      llvm::cl::init(false)};
};

struct LLVMOptions : CpuOptions<LLVMOptions> {
  Option<std::string> arch{
      *this, "arch", llvm::cl::desc("A GPU's architecture, or none for a CPU")};
  Option<bool> debug{*this, "debug", llvm::cl::desc("Wait for each GPU kernel"),
                     llvm::cl::init(false)};
};

/// A register tile alone unrolls to thousands of ops.
constexpr int64_t kKernelSplitBudget = 40000;

} // namespace

/// The passes compare values by identity, and need invariants outside loops.
static void simplify(OpPassManager &passes) {
  passes.addPass(createSimplifyIndicesPass());
  passes.addPass(createLoopInvariantCodeMotionPass());
  passes.addPass(createCSEPass());
}

/// Gives each buffer its physical shape and scalar accesses, and fixes
/// rounding.
static void prepare(OpPassManager &passes, const ResolveRacesPassOptions &races,
                    bool fastMath) {
  passes.addPass(
      createChooseTargetCodePass({races.isGpu && !races.isSimulated}));
  passes.addPass(createLowerExitsPass());
  if (races.isGpu)
    passes.addPass(createKeepHostVariablesPass());
  passes.addPass(createIsolateWrappingPass());
  passes.addPass(createApplyLayoutTransformsPass());
  if (races.isGpu)
    passes.addPass(createUpgradeIntrinsicsPass());
  passes.addPass(createSplitVectorAccessesPass());
  passes.addPass(createResolveRacesPass(races));
  passes.addPass(createInitEmptyReductionsPass());
  passes.addPass(createSubstituteIntrinsicsPass());
  passes.addPass(createMarkInPlacePass());
  // While blocks still tell which updates are sums.
  if (fastMath)
    passes.addPass(createRelaxMathPass());
  passes.addPass(createFuseMultiplyAddPass());
}

/// The memory of every target is flat, whatever separators a buffer has.
static std::unique_ptr<Pass> flatten(bool keepGlobal) {
  return createFlattenBuffersPass({keepGlobal, /*ignoreSeparators=*/true});
}

/// Before any folding, so that constants get the same results as variables.
static void settleArithmetic(OpPassManager &passes, bool isCpu) {
  passes.addPass(createLegalizeArithmeticPass());
  passes.addPass(createLowerNarrowFloatsPass());
  // Most GPUs are slow at `f64`, and libdevice is inlined anyway.
  if (isCpu)
    passes.addPass(createApproximateInDoublePass());
  passes.addPass(createApproximateMathPass({/*isGpu=*/!isCpu}));
}

/// Everything up to `scf` loops, with divisions lowered.
static void lowerLoops(OpPassManager &passes, unsigned vectorBits,
                       bool checkBounds, bool remarks) {
  passes.addPass(createReassociatePass());
  settleArithmetic(passes, /*isCpu=*/true);
  passes.addPass(createLowerAffinePass());
  passes.addPass(createLowerStoragePass());
  passes.addPass(createLowerInitsPass());
  passes.addPass(createLowerBlocksPass());
  passes.addPass(createNormalizeLoopsPass());
  simplify(passes);
  if (checkBounds)
    passes.addPass(createCheckBoundsPass());

  passes.addPass(createPrivatizeAtomicsPass());
  passes.addPass(createPlaceBuffersPass());
  passes.addPass(createShrinkBuffersPass());
  passes.addPass(flatten(/*keepGlobal=*/false));
  passes.addPass(createPackNibblesPass());
  simplify(passes);
  passes.addPass(createMergeVectorAccessesPass());

  // Splitting at a symbolic edge would copy a whole nest for each of its axes.
  passes.addPass(createClampLoopsPass({/*onlySymbolic=*/true}));
  passes.addPass(createSplitTailsPass());
  simplify(passes);
  passes.addPass(createTightenLoopsPass());
  passes.addPass(createClampLoopsPass());
  simplify(passes);
  passes.addPass(createSpecializeTilesPass({vectorBits}));

  if (remarks)
    passes.addPass(createReportSlowCodePass());
  passes.addPass(createVectorizePass({vectorBits}));
  passes.addPass(createUnrollPass());
  simplify(passes);
  passes.addPass(createTransposeGathersPass());
  passes.addPass(createShuffleAccessesPass());
  passes.addPass(createTransposeSumsPass());

  passes.addPass(createLowerLoopsPass());
  passes.addPass(createPromoteAccumulatorsPass());
  if (remarks)
    passes.addPass(createReportSlowCodePass());
  passes.addPass(createPrefetchPass());
  passes.addPass(createLowerDivisionsPass());
  passes.addPass(createLowerIntrinsicsPass());
  passes.addPass(createExpandMathPass());
}

/// Everything up to host functions that launch the kernels of a `gpu.module`.
static void lowerKernels(OpPassManager &passes, const std::string &arch,
                         bool checkBounds, bool remarks,
                         bool isSimulated = false) {
  // These three read the program as its author wrote it.
  passes.addPass(createPrepareKernelsPass());
  passes.addPass(createPlanPipelinesPass());
  passes.addPass(createLowerThreadReductionsPass());

  settleArithmetic(passes, /*isCpu=*/false);
  passes.addPass(createLowerAffinePass());
  passes.addPass(memref::createFoldMemRefAliasOpsPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createLowerInitsPass());
  passes.addPass(createLowerBlocksPass());
  passes.addPass(createNormalizeLoopsPass());
  passes.addPass(createPlaceFragmentsPass());
  passes.addPass(createFormKernelsPass());
  simplify(passes);

  passes.addPass(createExpandVirtualThreadsPass());
  passes.addPass(createUnifyThreadBindingPass());
  simplify(passes);
  if (checkBounds)
    passes.addPass(createCheckBoundsPass());

  passes.addPass(createPlaceBuffersPass());
  passes.addPass(createShrinkBuffersPass());
  passes.addPass(createDropGuardsPass());
  passes.addPass(createCompactScratchPass());
  passes.addPass(createFormTensorCopiesPass({arch}));
  passes.addPass(createLayOutTilesPass());
  passes.addPass(createMakePersistentPass());
  // A flat index with a symbolic stride would hide which threads meet.
  passes.addPass(flatten(/*keepGlobal=*/true));
  simplify(passes);

  passes.addPass(createPipelineLoopsPass({getArchNumber(arch) >= 80}));
  passes.addPass(createInsertBarriersPass());
  passes.addPass(createConvergeBarriersPass());
  passes.addPass(flatten(/*keepGlobal=*/false));
  // The simulator would take the two halves of a byte for a race.
  if (!isSimulated)
    passes.addPass(createPackNibblesPass());
  simplify(passes);

  passes.addPass(createHoistScratchPass());
  passes.addPass(createPlanUnrollingPass());
  passes.addPass(createSplitTailsPass({kKernelSplitBudget}));
  simplify(passes);

  passes.addPass(createVectorizeAccessesPass());
  passes.addPass(createTightenLoopsPass());
  passes.addPass(createUnrollPass());
  simplify(passes);
  passes.addPass(createUseAsyncCopiesPass());
  passes.addPass(createApplySwizzlesPass());
  passes.addPass(createFenceProxiesPass());
  passes.addPass(createLowerWarpOpsPass());
  passes.addPass(createSpecializeWarpsPass());
  passes.addPass(createConvertTirToNVGPUPass({arch}));

  passes.addPass(createLowerDivisionsPass());
  passes.addPass(createOutlineKernelsPass({arch}));
  passes.addPass(createLowerStoragePass());
  passes.addPass(createLowerLoopsPass());
  passes.addPass(createPromoteAccumulatorsPass());
  if (remarks)
    passes.addPass(createReportSlowCodePass());
  passes.addPass(createLowerIntrinsicsPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

/// Takes each `gpu.module` to the nvvm dialect, and leaves no other gpu op.
static void lowerToNVVM(OpPassManager &passes, bool debug) {
  passes.addPass(createLowerKernelSignaturesPass());
  passes.addPass(createLowerLaunchesPass({debug}));
  passes.addPass(createLowerExternalOpsPass());
  OpPassManager &kernels = passes.nest<gpu::GPUModuleOp>();
  kernels.addPass(createLowerAtomicsPass());
  kernels.addPass(createLowerBFloatProductsPass());
  kernels.addPass(createLowerWgmmaPass());
  kernels.addPass(createConvertNVGPUToNVVMPass());
  kernels.addPass(memref::createExpandStridedMetadataPass());
  kernels.addPass(createLowerAffinePass());
  kernels.addPass(createPrepareForNVVMPass());
  kernels.addPass(createSCFToControlFlowPass());
  kernels.addPass(createConvertGpuOpsToNVVMOps());
  kernels.addPass(createPassTensorMapsPass());
  kernels.addPass(createConvertNVVMToLLVMPass());
  kernels.addPass(createMarkConvergentPass());
  kernels.addPass(createReconcileUnrealizedCastsPass());
}

static void buildToGpu(OpPassManager &passes, const GpuOptions &options) {
  prepare(passes, {/*isGpu=*/true, options.simulated}, options.fastMath);
  lowerKernels(passes, options.arch, options.checkBounds, options.remarks,
               options.simulated);
  if (options.simulated)
    return;
  passes.addPass(createLowerAllocationsPass());
  passes.addPass(createCanonicalizerPass());
}

static void buildToUpstream(OpPassManager &passes,
                            const UpstreamOptions &options) {
  prepare(passes, {}, options.fastMath);
  lowerLoops(passes, options.vectorBits, options.checkBounds, options.remarks);
  passes.addPass(createLowerAllocationsPass());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

static void buildToLLVM(OpPassManager &passes, const LLVMOptions &options) {
  bool isCuda = !options.arch.empty();
  prepare(passes, {isCuda}, options.fastMath);
  passes.addPass(createEmitEntryPointsPass({isCuda}));
  if (isCuda) {
    lowerKernels(passes, options.arch, options.checkBounds, options.remarks);
    lowerToNVVM(passes, options.debug);
  } else {
    lowerLoops(passes, options.vectorBits, options.checkBounds,
               options.remarks);
    // First, so that each thread's scratch lands on its own stack.
    passes.addPass(createOutlineParallelPass());
  }
  passes.addPass(createLowerAllocationsPass());
  passes.addPass(createLowerConstantsPass());
  passes.addPass(createLowerToRuntimePass());
  passes.addPass(createLowerAtomicsPass());
  passes.addPass(createLowerExternalOpsPass());

  arith::ArithExpandOpsPassOptions expand;
  expand.includeBf16 = true;
  FinalizeMemRefToLLVMConversionPassOptions memory;
  memory.useAlignedAlloc = true;
  memory.useGenericFunctions = true;
  passes.addPass(createExpandExtremaPass());
  passes.addPass(arith::createArithExpandOpsPass(expand));
  passes.addPass(memref::createExpandStridedMetadataPass());
  passes.addPass(createLowerAffinePass());
  passes.addPass(createCSEPass());
  passes.addPass(createConvertVectorToLLVMPass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createFinalizeMemRefToLLVMConversionPass(memory));
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createConvertIndexToLLVMPass());
  passes.addPass(createConvertFuncToLLVMPass());
  passes.addPass(createConvertControlFlowToLLVMPass());
  passes.addPass(createUBToLLVMConversionPass());
  passes.addPass(createAnnotatePointersPass());
  passes.addPass(createReconcileUnrealizedCastsPass());
  passes.addPass(createAddLineTablesPass());
}

void tir::registerDialect(DialectRegistry &registry) {
  registry.insert<TirDialect>();
  registerTransformOps(registry);
}

void tir::registerPasses() {
  static std::once_flag once;
  std::call_once(once, [] {
    tir::registerConversionPasses();
    tir::registerBoundsPasses();
    tir::registerCommonPasses();
    tir::registerCpuPasses();
    tir::registerDevicesPasses();
    tir::registerGpuPasses();
    tir::registerLayoutPasses();
    tir::registerPipeliningPasses();
    tir::registerRacesPasses();
    tir::registerTilesPasses();
    tir::registerTransformOpsPasses();
    PassPipelineRegistration<GpuOptions>(
        "tir-to-gpu", "Lower tir to kernels in the gpu dialect", buildToGpu);
    PassPipelineRegistration<UpstreamOptions>(
        "tir-to-upstream", "Lower tir to scf, vector, memref and arith",
        buildToUpstream);
    PassPipelineRegistration<LLVMOptions>(
        "tir-to-llvm",
        "Lower tir to the llvm dialect, with packed entry points", buildToLLVM);
  });
}
