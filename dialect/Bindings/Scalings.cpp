#include "Bindings/Scalings.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/PatternMatch.h"
#include "llvm/MC/MCSubtargetInfo.h"

constexpr unsigned kScaledLanes = 16;
/// `MathBuilder::magic()`, as a float and as its bits.
constexpr double kMagic = 0x1.8p23;
constexpr uint64_t kMagicBits = 0x4b400000;

/// Whether `MathBuilder::within` gave `x`, with a limit under which each half
/// of the exponent gives a normal float.
static bool isWithinExpLimit(llvm::Value *x) {
  using namespace llvm::PatternMatch;
  constexpr double kLimit = 110;
  for (auto [predicate, limit] : {std::pair(llvm::CmpInst::FCMP_OLT, -kLimit),
                                  std::pair(llvm::CmpInst::FCMP_OGT, kLimit)}) {
    llvm::Value *inner = nullptr;
    auto isBeyond =
        m_SpecificFCmp(predicate, m_Value(inner), m_SpecificFP(limit));
    if (!match(x, m_Select(isBeyond, m_SpecificFP(limit), m_Deferred(inner))))
      return false;
    x = inner;
  }
  return true;
}

/// The fraction and the shifted exponent, if `MathBuilder::scale` gave `last`.
static std::optional<std::pair<llvm::Value *, llvm::Value *>>
matchScaling(llvm::Instruction &last) {
  using namespace llvm::PatternMatch;
  auto powerOfTwo = [](auto n) {
    return m_BitCast(
        m_Add(m_Shl(n, m_SpecificInt(23)), m_SpecificInt(0x3f800000)));
  };
  llvm::Value *fraction = nullptr, *half = nullptr, *n = nullptr;
  llvm::Value *shifted = nullptr, *x = nullptr;
  if (match(&last, m_FMul(m_FMul(m_Value(fraction), powerOfTwo(m_Value(half))),
                          powerOfTwo(m_Sub(m_Value(n), m_Deferred(half))))) &&
      match(half, m_AShr(m_Specific(n), m_One())) &&
      match(n, m_Sub(m_BitCast(m_Value(shifted)), m_SpecificInt(kMagicBits))) &&
      match(shifted, m_Intrinsic<llvm::Intrinsic::fmuladd>(
                         m_Value(x), m_SpecificFP(llvm::numbers::log2ef),
                         m_SpecificFP(kMagic))) &&
      isWithinExpLimit(x))
    return std::pair(fraction, shifted);
  return std::nullopt;
}

void tirbridge::useScaleInstructions(llvm::Function &function,
                                     const llvm::TargetMachine &machine) {
  if (!machine.getTargetTriple().isX86() ||
      !machine.getMCSubtargetInfo()->checkFeatures("+avx512f"))
    return;
  llvm::Type *floats = llvm::FixedVectorType::get(
      llvm::Type::getFloatTy(function.getContext()), kScaledLanes);
  for (llvm::Instruction &last : llvm::instructions(function)) {
    auto parts = last.getType() == floats ? matchScaling(last) : std::nullopt;
    if (!parts)
      continue;
    constexpr unsigned kAllLanes = 0xffff, kCurrentRounding = 4;
    auto [fraction, shifted] = *parts;
    llvm::IRBuilder<> builder(&last);
    llvm::Value *n =
        builder.CreateFSub(shifted, llvm::ConstantFP::get(floats, kMagic));
    last.replaceAllUsesWith(builder.CreateIntrinsic(
        llvm::Intrinsic::x86_avx512_mask_scalef_ps_512,
        {fraction, n, fraction, builder.getInt16(kAllLanes),
         builder.getInt32(kCurrentRounding)}));
  }
}
