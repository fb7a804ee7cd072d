#include "Bindings/NibbleTables.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/Analysis/ConstantFolding.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/Support/KnownBits.h"
#include "llvm/Transforms/Utils/Local.h"

constexpr unsigned kNibbleValues = 16;

/// Whether `step` does the same to each lane of its first operand.
static bool mapsEachLane(llvm::Value *step) {
  if (llvm::isa<llvm::ZExtInst, llvm::SExtInst, llvm::SIToFPInst,
                llvm::UIToFPInst>(step))
    return true;
  auto *binary = llvm::dyn_cast<llvm::BinaryOperator>(step);
  auto *constant =
      binary ? llvm::dyn_cast<llvm::Constant>(binary->getOperand(1)) : nullptr;
  return constant && constant->getSplatValue();
}

/// The steps around `conversion` that depend on one nibble alone, in order.
static llvm::SmallVector<llvm::Instruction *>
findNibbleChain(llvm::Instruction &conversion) {
  llvm::SmallVector<llvm::Instruction *> chain{&conversion};
  for (llvm::Value *source = conversion.getOperand(0);
       llvm::computeKnownBits(source, conversion.getDataLayout())
           .countMaxActiveBits() > 4;
       source = chain.front()->getOperand(0)) {
    if (!mapsEachLane(source))
      return {};
    chain.insert(chain.begin(), llvm::cast<llvm::Instruction>(source));
  }
  while (chain.back()->hasOneUse() && mapsEachLane(chain.back()->user_back()))
    chain.push_back(chain.back()->user_back());
  return chain;
}

static void lookUpNibble(llvm::Instruction &conversion) {
  using namespace llvm::PatternMatch;
  llvm::SmallVector<llvm::Instruction *> chain = findNibbleChain(conversion);
  if (chain.empty())
    return;
  llvm::Value *index = chain.front()->getOperand(0);
  llvm::Type *element = index->getType()->getScalarType();
  if (element->getIntegerBitWidth() < 8)
    return;
  llvm::Constant *table = llvm::ConstantVector::get(llvm::map_to_vector(
      llvm::seq(kNibbleValues), [&](unsigned value) -> llvm::Constant * {
        return llvm::ConstantInt::get(element, value);
      }));
  for (llvm::Instruction *step : chain) {
    llvm::SmallVector<llvm::Constant *> operands{table};
    if (step->getNumOperands() > 1)
      operands.push_back(llvm::cast<llvm::Constant>(step->getOperand(1)));
    table = llvm::ConstantFoldInstOperands(step, operands,
                                           conversion.getDataLayout());
    if (!table || table->containsUndefOrPoisonElement())
      return;
  }
  llvm::Value *unmasked = nullptr;
  if (match(index, m_ZExtOrSelf(m_And(m_Value(unmasked), m_SpecificInt(15)))))
    index = unmasked;
  else if (chain.size() == 1)
    return;
  if (match(index, m_Trunc(m_Value(unmasked))))
    index = unmasked;
  llvm::IRBuilder<> builder(chain.back());
  index = builder.CreateZExtOrTrunc(index,
                                    index->getType()->getWithNewBitWidth(32));
  chain.back()->replaceAllUsesWith(builder.CreateIntrinsic(
      llvm::Intrinsic::x86_avx512_permvar_sf_512, {table, index}));
  llvm::RecursivelyDeleteTriviallyDeadInstructions(chain.back());
}

void tirbridge::lookUpNibbles(llvm::Function &function,
                              const llvm::TargetMachine &machine) {
  if (!machine.getTargetTriple().isX86() ||
      !machine.getMCSubtargetInfo()->checkFeatures("+avx512f"))
    return;
  llvm::Type *floats = llvm::FixedVectorType::get(
      llvm::Type::getFloatTy(function.getContext()), kNibbleValues);
  llvm::SmallVector<llvm::WeakVH> conversions;
  for (llvm::Instruction &step : llvm::instructions(function))
    if (llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(step) &&
        step.getType() == floats)
      conversions.emplace_back(&step);
  for (llvm::Value *conversion : conversions)
    if (conversion)
      lookUpNibble(*llvm::cast<llvm::Instruction>(conversion));
}
