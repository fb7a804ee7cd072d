#include "Bindings/Optimize.h"
#include "Bindings/LoopVectorizer.h"
#include "Bindings/NarrowAccesses.h"
#include "Bindings/NibbleTables.h"
#include "Bindings/OldCpus.h"
#include "Bindings/Scalings.h"
#include "Bindings/TileRegisters.h"

#include "llvm/Analysis/AliasAnalysis.h"
#include "llvm/Analysis/InstructionSimplify.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/CodeExtractor.h"

/// Says what the llvm dialect has no good place for.
static void annotate(llvm::Module &module) {
  for (llvm::Function &function : module) {
    llvm::StringRef name = function.getName();
    function.setDoesNotThrow();
    if (name == "_mlir_memref_to_llvm_aligned_alloc") {
      function.setReturnDoesNotAlias();
      function.addRetAttr(llvm::Attribute::getWithAlignment(module.getContext(),
                                                            llvm::Align(64)));
    }
    if (name == "tirbridge_fail" || name == "tirbridge_fail_bounds")
      function.setDoesNotReturn();
    // So that a `while` loop keeps its values in registers.
    if (name == "tirbridge_poll") {
      function.addFnAttr(llvm::Attribute::Cold);
      function.setOnlyAccessesInaccessibleMemory();
    }
    if (function.isDeclaration())
      continue;
    // Or Intel's tuning would halve the vectors that the schedule asked for.
    function.addFnAttr("prefer-vector-width", "512");

    // An argument may start at any byte, which costs these CPUs nothing.
    for (llvm::Instruction &step : llvm::instructions(function))
      if (llvm::isa<llvm::LoadInst, llvm::StoreInst>(step) && !step.isAtomic())
        llvm::setLoadStoreAlignment(&step, llvm::Align(1));
  }
}

/// Tells an outlined stage that its buffers are distinct, if its caller knows.
static void markDistinctBuffers(llvm::Function &stage) {
  // A callee may reach a buffer through a closure instead.
  for (llvm::Instruction &step : llvm::instructions(stage))
    if (auto *inner = llvm::dyn_cast<llvm::CallInst>(&step))
      if (!llvm::isa<llvm::IntrinsicInst>(inner) &&
          llvm::any_of(inner->args(), [](llvm::Value *argument) {
            return argument->getType()->isPointerTy();
          }))
        return;
  llvm::SmallPtrSet<const llvm::Value *, 8> buffers;
  for (llvm::Value *argument :
       llvm::cast<llvm::CallInst>(stage.user_back())->args()) {
    if (argument->getType()->isAggregateType())
      return;
    if (!argument->getType()->isPointerTy())
      continue;
    const llvm::Value *buffer = llvm::getUnderlyingObject(argument);
    if (!llvm::isIdentifiedObject(buffer) || !buffers.insert(buffer).second)
      return;
  }
  for (llvm::Argument &parameter : stage.args())
    if (parameter.getType()->isPointerTy())
      parameter.addAttr(llvm::Attribute::NoAlias);
}

/// LLVM's time grows much faster than the length of a function, so each loop
/// nest of a long one becomes a function of its own.
static void outlineStages(llvm::Function &function) {
  constexpr size_t kMostNests = 32;
  if (function.isDeclaration())
    return;
  llvm::DominatorTree dominators(function);
  llvm::LoopInfo loops(dominators);
  if (loops.getTopLevelLoops().size() <= kMostNests)
    return;
  // Then a stage takes pointers, rather than whole memref descriptors.
  for (llvm::Instruction &step :
       llvm::make_early_inc_range(llvm::instructions(function))) {
    if (!llvm::isa<llvm::ExtractValueInst>(step))
      continue;
    if (llvm::Value *field =
            llvm::simplifyInstruction(&step, function.getDataLayout())) {
      step.replaceAllUsesWith(field);
      step.eraseFromParent();
    }
  }
  llvm::CodeExtractorAnalysisCache cache(function);
  for (llvm::Loop *nest : loops) {
    llvm::CodeExtractor extractor(nest->getBlocks());
    if (llvm::Function *stage = extractor.extractCodeRegion(cache)) {
      stage->addFnAttr(llvm::Attribute::NoInline);
      markDistinctBuffers(*stage);
    }
  }
}

/// LLVM simplifies a function, inlines it into the wrapper that unpacks its
/// arguments, and simplifies it again. Only scalar loops gain from that.
static void optimizeOnce(llvm::Function &function) {
  if (!function.hasLocalLinkage() || !function.hasOneUse())
    return;
  auto *call = llvm::dyn_cast<llvm::CallInst>(function.user_back());
  if (!call || call->getCalledFunction() != &function ||
      call->getFunction()->size() != 1)
    return;
  llvm::DominatorTree dominators(function);
  llvm::LoopInfo loops(dominators);
  for (llvm::Loop *loop : loops.getLoopsInPreorder())
    if (llvm::none_of(loop->blocks(), tirbridge::hasVectors))
      return;
  if (!loops.empty())
    function.addFnAttr(llvm::Attribute::NoInline);
}

static void prepareSharedMemory(llvm::Module &module) {
  constexpr unsigned kShared = 3;
  for (llvm::GlobalVariable &global : module.globals()) {
    if (global.getAddressSpace() != kShared)
      continue;
    // Vectors and asynchronous copies move 16 bytes at once.
    global.setAlignment(
        std::max(global.getAlign().valueOrOne(), llvm::Align(16)));
    // Dynamic shared memory. Were it defined, LLVM would take it to be empty.
    if (global.getValueType()->isEmptyTy()) {
      global.setInitializer(nullptr);
      global.setLinkage(llvm::GlobalValue::ExternalLinkage);
    }
  }
}

/// Whether it computes in `half`, which is legalized as a rounded `float`.
static bool roundsToHalves(llvm::Module &module) {
  auto isHalf = [](llvm::Value *value) {
    auto *wide = llvm::dyn_cast<llvm::FPExtInst>(value);
    return llvm::isa<llvm::Constant>(value) ||
           (wide && wide->getSrcTy()->isHalfTy());
  };
  for (llvm::Function &function : module)
    for (llvm::Instruction &step : llvm::instructions(function))
      if (llvm::isa<llvm::FPTruncInst>(step) && step.getType()->isHalfTy())
        if (auto *exact =
                llvm::dyn_cast<llvm::BinaryOperator>(step.getOperand(0));
            exact && llvm::all_of(exact->operands(), isHalf))
          return true;
  return false;
}

static void runPipeline(llvm::Module &module, llvm::TargetMachine &machine,
                        const tirbridge::Cancellation &cancellation) {
  // This pass compares the same pairs as the vectorizer, and heeds no metadata.
  bool hasTangledLoop = false;
  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback(
      [&](llvm::StringRef pass, const llvm::Any &) {
        return !cancellation.isRequested &&
               (!hasTangledLoop || pass != "LoopLoadEliminationPass");
      });
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager callGraph;
  llvm::ModuleAnalysisManager modules;
  llvm::PipelineTuningOptions tuning;
  bool isGpu = machine.getTargetTriple().isNVPTX();
  tuning.LoopVectorization = !isGpu;
  // A GPU's only vector arithmetic is on pairs of halves.
  tuning.SLPVectorization = !isGpu || roundsToHalves(module);
  llvm::PassBuilder builder(&machine, tuning, std::nullopt, &callbacks);
  tirbridge::guideLoopVectorizer(builder, isGpu, &hasTangledLoop);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder
      .buildPerModuleDefaultPipeline(isGpu ? llvm::OptimizationLevel::O3
                                           : llvm::OptimizationLevel::O2)
      .run(module, modules);
}

void tirbridge::optimize(llvm::Module &module, llvm::TargetMachine &machine,
                         const Cancellation &cancellation) {
  if (machine.getTargetTriple().isNVPTX()) {
    prepareSharedMemory(module);
    return runPipeline(module, machine, cancellation);
  }
  llvm::for_each(module, optimizeOnce);
  annotate(module);
  for (llvm::Function &function : module)
    useScaleInstructions(function, machine);
  expandMissingInstructions(module, machine);
  for (llvm::Function *function :
       llvm::to_vector(llvm::make_pointer_range(module)))
    outlineStages(*function);
  runPipeline(module, machine, cancellation);
  for (llvm::Function &function : module) {
    keepTilesInRegisters(function);
    lookUpNibbles(function, machine);
    lowerNarrowAccesses(function, machine);
  }
}
