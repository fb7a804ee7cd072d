#include "Bindings/LoopVectorizer.h"

#include "llvm/Analysis/LoopIterator.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/KnownBits.h"
#include "llvm/Transforms/Scalar/SimpleLoopUnswitch.h"
#include "llvm/Transforms/Utils/LoopUtils.h"

#include <mutex>

bool tirbridge::hasVectors(llvm::BasicBlock *block) {
  return llvm::any_of(*block, [](llvm::Instruction &step) {
    return step.getType()->isVectorTy() ||
           (llvm::isa<llvm::StoreInst>(step) &&
            step.getOperand(0)->getType()->isVectorTy());
  });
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
      if (llvm::any_of(loop->blocks(), tirbridge::hasVectors))
        llvm::addStringMetadataToLoop(loop, "llvm.loop.unroll.runtime.disable",
                                      1);
    return llvm::PreservedAnalyses::all();
  }
};

/// The taps of a window load the same scalars, which LLVM would keep in
/// registers. A tile that has none to spare would spill its sums for them.
struct ReloadInFullTiles : llvm::PassInfoMixin<ReloadInFullTiles> {
  static llvm::PreservedAnalyses run(llvm::Function &function,
                                     llvm::FunctionAnalysisManager &analyses) {
    constexpr int64_t kMostOperands = 4;
    auto &target = analyses.getResult<llvm::TargetIRAnalysis>(function);
    int64_t registers = target.getNumberOfRegisters(
        target.getRegisterClassForType(/*Vector=*/true));
    llvm::LoopInfo &loops = analyses.getResult<llvm::LoopAnalysis>(function);
    for (llvm::Loop *loop : loops.getLoopsInPreorder()) {
      int64_t sums =
          llvm::count_if(loop->getHeader()->phis(), [](llvm::PHINode &phi) {
            return phi.getType()->isVectorTy();
          });
      if (!loop->isInnermost() || sums <= kMostOperands ||
          registers - sums > kMostOperands)
        continue;
      llvm::SmallVector<llvm::LoadInst *> scalars;
      for (llvm::BasicBlock *block : loop->blocks())
        for (llvm::Instruction &step : *block)
          if (auto *load = llvm::dyn_cast<llvm::LoadInst>(&step);
              load && load->getType()->isFloatingPointTy())
            scalars.push_back(load);
      if (scalars.size() > 1)
        for (llvm::LoadInst *load : scalars)
          load->setVolatile(true);
    }
    return llvm::PreservedAnalyses::allInSet<llvm::CFGAnalyses>();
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

/// The terms of a sum may be computed in lanes, and then added in their order.
/// LLVM does that by itself only on Arm, and has no other switch for it.
static void allowOrderedSums() {
  constexpr llvm::StringLiteral kName = "force-ordered-reductions";
  static std::once_flag once;
  std::call_once(once, [&] {
    llvm::cl::getRegisteredOptions().at(kName)->addOccurrence(0, kName, "true");
  });
}

void tirbridge::guideLoopVectorizer(llvm::PassBuilder &builder, bool isGpu,
                                    bool *hasTangledLoop) {
  allowOrderedSums();
  builder.registerPipelineStartEPCallback(
      [=](llvm::ModulePassManager &passes, llvm::OptimizationLevel) {
        if (!isGpu)
          passes.addPass(
              llvm::createModuleToFunctionPassAdaptor(ReloadInFullTiles()));
      });
  builder.registerLateLoopOptimizationsEPCallback(
      [=](llvm::LoopPassManager &passes, llvm::OptimizationLevel) {
        if (!isGpu)
          passes.addPass(UnswitchCostlyBranches());
      });
  builder.registerVectorizerStartEPCallback(
      [=](llvm::FunctionPassManager &passes, llvm::OptimizationLevel) {
        if (!isGpu) {
          passes.addPass(
              llvm::createFunctionToLoopPassAdaptor(UnswitchCostlyBranches()));
          passes.addPass(RecallDisjointTerms());
          passes.addPass(KeepVectorLoopsRolled());
        }
        passes.addPass(SpareTangledLoops{{}, hasTangledLoop});
      });
}
