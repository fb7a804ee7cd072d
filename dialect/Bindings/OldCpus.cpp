#include "Bindings/OldCpus.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/MC/MCSubtargetInfo.h"

/// The value of `call` if it rounds to an integer, or else null.
static llvm::Value *expandRounding(llvm::IntrinsicInst &call) {
  namespace Intrinsic = llvm::Intrinsic;
  Intrinsic::ID kind = call.getIntrinsicID();
  if (!llvm::is_contained({Intrinsic::floor, Intrinsic::ceil, Intrinsic::trunc,
                           Intrinsic::round, Intrinsic::roundeven},
                          kind))
    return nullptr;
  llvm::IRBuilder<> builder(&call);
  llvm::Value *x = call.getArgOperand(0);
  auto number = [&](double value) {
    return llvm::ConstantFP::get(x->getType(), value);
  };
  llvm::Value *size = builder.CreateUnaryIntrinsic(Intrinsic::fabs, x);
  // From here on every number is whole, so adding it rounds to even.
  llvm::Value *edge =
      number(std::ldexp(1, x->getType()->getFPMantissaWidth() - 1));
  llvm::Value *whole = builder.CreateSelect(
      builder.CreateFCmpOLT(size, edge),
      builder.CreateFSub(builder.CreateFAdd(size, edge), edge), size);
  auto stepIf = [&](llvm::Value *condition, double step) {
    whole = builder.CreateFAdd(
        whole, builder.CreateSelect(condition, number(step), number(0)));
  };
  if (kind == Intrinsic::floor || kind == Intrinsic::ceil)
    whole = builder.CreateCopySign(whole, x);
  if (kind == Intrinsic::floor)
    stepIf(builder.CreateFCmpOGT(whole, x), -1);
  else if (kind == Intrinsic::ceil)
    stepIf(builder.CreateFCmpOLT(whole, x), 1);
  else if (kind == Intrinsic::trunc)
    stepIf(builder.CreateFCmpOGT(whole, size), -1);
  else if (kind == Intrinsic::round)
    stepIf(builder.CreateFCmpOEQ(builder.CreateFSub(size, whole), number(0.5)),
           1);
  return builder.CreateCopySign(whole, x);
}

static llvm::Value *expandMultiplyAdd(llvm::IntrinsicInst &call) {
  llvm::IRBuilder<> builder(&call);
  builder.setFastMathFlags(call.getFastMathFlags());
  return builder.CreateFAdd(
      builder.CreateFMul(call.getArgOperand(0), call.getArgOperand(1)),
      call.getArgOperand(2));
}

void tirbridge::expandMissingInstructions(llvm::Module &module,
                                          const llvm::TargetMachine &machine) {
  if (!machine.getTargetTriple().isX86())
    return;
  const llvm::MCSubtargetInfo &cpu = *machine.getMCSubtargetInfo();
  if (cpu.checkFeatures("+fma") || cpu.checkFeatures("+fma4"))
    return;
  bool canRound = cpu.checkFeatures("+sse4.1");
  for (llvm::Function &function : module) {
    for (llvm::Instruction &step :
         llvm::make_early_inc_range(llvm::instructions(function))) {
      auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&step);
      if (!call)
        continue;
      llvm::Value *expanded = nullptr;
      if (call->getIntrinsicID() == llvm::Intrinsic::fmuladd)
        expanded = expandMultiplyAdd(*call);
      else if (!canRound)
        expanded = expandRounding(*call);
      if (expanded) {
        call->replaceAllUsesWith(expanded);
        call->eraseFromParent();
      }
    }
  }
}
