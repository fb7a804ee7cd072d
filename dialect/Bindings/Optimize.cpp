#include "Bindings/Optimize.h"
#include "Bindings/NarrowAccesses.h"
#include "Bindings/NibbleTables.h"
#include "Bindings/OldCpus.h"
#include "Bindings/Scalings.h"
#include "Bindings/TileRegisters.h"

#include "llvm/Analysis/AliasAnalysis.h"
#include "llvm/Analysis/InstructionSimplify.h"
#include "llvm/Analysis/LoopIterator.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/KnownBits.h"
#include "llvm/Transforms/Scalar/SimpleLoopUnswitch.h"
#include "llvm/Transforms/Utils/CodeExtractor.h"
#include "llvm/Transforms/Utils/LoopUtils.h"

#include <mutex>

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

static bool hasVectors(llvm::BasicBlock *block) {
  return llvm::any_of(*block, [](llvm::Instruction &step) {
    return step.getType()->isVectorTy() ||
           (llvm::isa<llvm::StoreInst>(step) &&
            step.getOperand(0)->getType()->isVectorTy());
  });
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
    if (llvm::none_of(loop->blocks(), hasVectors))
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

namespace {

/// LLVM's loop vectorizer follows every path through the values that are the
/// same in all iterations. Unrolled code can have exponentially many. It also
/// compares each load with each store, at a cost that grows with their number.
struct SpareTangledLoops : llvm::PassInfoMixin<SpareTangledLoops> {
  static bool isTangled(llvm::Loop &loop, const llvm::LoopInfo &loops) {
    constexpr uint64_t kMostPaths = 10000, kMostPairs = 10000;
    // Each branch becomes a select, and so adds paths.
    constexpr unsigned kMostBlocks = 24;
    if (loop.getNumBlocks() > kMostBlocks)
      return true;
    llvm::LoopBlocksRPO blocks(&loop);
    blocks.perform(&loops);
    llvm::DenseMap<const llvm::Value *, uint64_t> paths;
    uint64_t loads = 0, stores = 0;
    for (llvm::BasicBlock *block : blocks) {
      for (llvm::Instruction &step : *block) {
        uint64_t count = 1;
        bool isUniform = true;
        for (llvm::Value *operand : step.operand_values()) {
          count += paths.lookup(operand);
          isUniform &= paths.contains(operand) || loop.isLoopInvariant(operand);
        }
        loads += llvm::isa<llvm::LoadInst>(step);
        stores += llvm::isa<llvm::StoreInst>(step);
        if (count > kMostPaths || loads * stores > kMostPairs)
          return true;
        if (isUniform)
          paths[&step] = count;
      }
    }
    return false;
  }

  llvm::PreservedAnalyses run(llvm::Function &function,
                              llvm::FunctionAnalysisManager &analyses) {
    llvm::LoopInfo &loops = analyses.getResult<llvm::LoopAnalysis>(function);
    *found = false;
    for (llvm::Loop *loop : loops.getLoopsInPreorder()) {
      if (!loop->isInnermost() || !isTangled(*loop, loops))
        continue;
      llvm::addStringMetadataToLoop(loop, "llvm.loop.isvectorized", 1);
      *found = true;
    }
    return llvm::PreservedAnalyses::all();
  }

  /// Whether the latest function has such a loop.
  bool *found;
};

/// A register tile is already as unrolled as its schedule wants. For a symbolic
/// depth LLVM would add copies and a remainder loop to each of its variants,
/// which takes long to compile and may spill the accumulators. A vectorized
/// loop over a short row would spend its time choosing among them.
struct KeepVectorLoopsRolled : llvm::PassInfoMixin<KeepVectorLoopsRolled> {
  static llvm::PreservedAnalyses run(llvm::Function &function,
                                     llvm::FunctionAnalysisManager &analyses) {
    llvm::LoopInfo &loops = analyses.getResult<llvm::LoopAnalysis>(function);
    for (llvm::Loop *loop : loops.getLoopsInPreorder())
      if (llvm::any_of(loop->blocks(), hasVectors))
        llvm::addStringMetadataToLoop(loop, "llvm.loop.unroll.runtime.disable",
                                      1);
    return llvm::PreservedAnalyses::all();
  }
};

/// LLVM turns the sum of a flat index into `or`s, and may then forget that they
/// are sums, since it no longer sees the loops' ranges. The access becomes a
/// gather.
struct RecallDisjointTerms : llvm::PassInfoMixin<RecallDisjointTerms> {
  static llvm::KnownBits getBits(llvm::Value *value,
                                 llvm::ScalarEvolution &ranges, int depth) {
    auto *step = llvm::dyn_cast<llvm::BinaryOperator>(value);
    auto of = [&](unsigned at) {
      return getBits(step->getOperand(at), ranges, depth - 1);
    };
    switch (step && depth > 0 ? step->getOpcode() : 0) {
    case llvm::Instruction::Add:
      return llvm::KnownBits::add(of(0), of(1));
    case llvm::Instruction::Shl:
      return llvm::KnownBits::shl(of(0), of(1));
    case llvm::Instruction::And:
      return of(0) & of(1);
    case llvm::Instruction::Or:
      return of(0) | of(1);
    default:
      return ranges.getUnsignedRange(ranges.getSCEV(value)).toKnownBits();
    }
  }

  static llvm::PreservedAnalyses run(llvm::Function &function,
                                     llvm::FunctionAnalysisManager &analyses) {
    constexpr int kDepth = 8;
    auto &ranges = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
    bool isChanged = false;
    for (llvm::Instruction &step : llvm::instructions(function)) {
      auto *join = llvm::dyn_cast<llvm::PossiblyDisjointInst>(&step);
      if (!join || join->isDisjoint() || !join->getType()->isIntegerTy(64))
        continue;
      auto *term = llvm::dyn_cast<llvm::ConstantInt>(join->getOperand(1));
      if (term && term->getValue().isSubsetOf(
                      getBits(join->getOperand(0), ranges, kDepth).Zero)) {
        join->setIsDisjoint(true);
        isChanged = true;
      }
    }
    return isChanged ? llvm::PreservedAnalyses::none()
                     : llvm::PreservedAnalyses::all();
  }
};

/// The loop vectorizer computes both sides of every branch. So one that goes
/// the same way in all iterations, around costly code or a store, first leaves
/// its loop.
struct UnswitchCostlyBranches : llvm::PassInfoMixin<UnswitchCostlyBranches> {
  static bool isWorthwhile(llvm::Loop &loop, llvm::DominatorTree &dominators) {
    constexpr unsigned kCostly = 16;
    unsigned cost = 0;
    for (llvm::BasicBlock *block : loop.blocks()) {
      bool isGuarded = llvm::any_of(loop.blocks(), [&](llvm::BasicBlock *from) {
        auto *branch = llvm::dyn_cast<llvm::BranchInst>(from->getTerminator());
        return branch && branch->isConditional() &&
               loop.isLoopInvariant(branch->getCondition()) &&
               dominators.properlyDominates(from, block) &&
               !dominators.dominates(block, loop.getLoopLatch());
      });
      for (llvm::Instruction &step : *block) {
        // The vectorizer leaves such a loop alone.
        if (step.getType()->isVectorTy())
          return false;
        bool isCostly = llvm::isa<llvm::CallInst, llvm::StoreInst>(step) ||
                        step.getOpcode() == llvm::Instruction::FRem;
        if (isGuarded)
          cost += isCostly ? kCostly : 1;
      }
    }
    return cost >= kCostly;
  }

  static llvm::PreservedAnalyses run(llvm::Loop &loop,
                                     llvm::LoopAnalysisManager &analyses,
                                     llvm::LoopStandardAnalysisResults &results,
                                     llvm::LPMUpdater &updater) {
    constexpr unsigned kMostBlocks = 64;
    if (!loop.isInnermost() || !loop.getLoopLatch() ||
        loop.getNumBlocks() > kMostBlocks || !isWorthwhile(loop, results.DT))
      return llvm::PreservedAnalyses::all();
    return llvm::SimpleLoopUnswitchPass(/*NonTrivial=*/true)
        .run(loop, analyses, results, updater);
  }
};

} // namespace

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

/// The terms of a sum may be computed in lanes, and then added in their order.
/// LLVM does that by itself only on Arm, and has no other switch for it.
static void allowOrderedSums() {
  constexpr llvm::StringLiteral kName = "force-ordered-reductions";
  static std::once_flag once;
  std::call_once(once, [&] {
    llvm::cl::getRegisteredOptions().at(kName)->addOccurrence(0, kName, "true");
  });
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
  builder.registerLateLoopOptimizationsEPCallback(
      [&](llvm::LoopPassManager &passes, llvm::OptimizationLevel) {
        if (!isGpu)
          passes.addPass(UnswitchCostlyBranches());
      });
  builder.registerVectorizerStartEPCallback(
      [&](llvm::FunctionPassManager &passes, llvm::OptimizationLevel) {
        if (!isGpu) {
          passes.addPass(
              llvm::createFunctionToLoopPassAdaptor(UnswitchCostlyBranches()));
          passes.addPass(RecallDisjointTerms());
          passes.addPass(KeepVectorLoopsRolled());
        }
        passes.addPass(SpareTangledLoops{{}, &hasTangledLoop});
      });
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
  allowOrderedSums();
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
