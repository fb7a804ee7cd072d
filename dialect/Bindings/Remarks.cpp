#include "Bindings/Remarks.h"
#include "Bindings/LoopVectorizer.h"

#include "llvm/CodeGen/MachineBasicBlock.h"
#include "llvm/CodeGen/MachineOptimizationRemarkEmitter.h"
#include "llvm/IR/DiagnosticHandler.h"

namespace {

/// Only for an innermost loop, since the counts include the loops inside.
std::string describeSpills(const llvm::DiagnosticInfoMIROptimization &remark) {
  const llvm::MachineBasicBlock *header = remark.getBlock();
  if (remark.getRemarkName() != "LoopSpillReloadCopies" ||
      !header->isSuccessor(header))
    return "";
  for (const auto &argument : remark.getArgs())
    if (argument.Key == "NumSpills")
      return "this loop needs more registers than the CPU has, and spills " +
             argument.Val + " values in each iteration";
  return "";
}

std::string describeScalarLoop(const llvm::OptimizationRemarkAnalysis &remark) {
  const llvm::BasicBlock *block = remark.getCodeRegion();
  std::string whole = remark.getMsg();
  llvm::StringRef reason = whole;
  // A loop that the schedule has vectorized gives LLVM nothing to do.
  if (!block || !reason.consume_front("loop not vectorized: ") ||
      tirbridge::hasVectors(const_cast<llvm::BasicBlock *>(block)))
    return "";
  // The rest is advice on the pragmas of C.
  reason = reason.take_until([](char c) { return c == '.' || c == '\n'; });
  return ("this loop takes one element at a time: " + reason).str();
}

struct RemarkCollector : llvm::DiagnosticHandler {
  explicit RemarkCollector(std::string &text) : text(text) {}

  bool isAnalysisRemarkEnabled(llvm::StringRef pass) const override {
    return pass == "loop-vectorize";
  }
  bool isMissedOptRemarkEnabled(llvm::StringRef pass) const override {
    return pass == "regalloc";
  }
  bool isAnyRemarkEnabled() const override { return true; }

  bool handleDiagnostics(const llvm::DiagnosticInfo &info) override {
    const llvm::DiagnosticInfoOptimizationBase *remark = nullptr;
    std::string message;
    if (auto *own =
            llvm::dyn_cast<llvm::MachineOptimizationRemarkMissed>(&info)) {
      remark = own;
      message = describeSpills(*own);
    } else if (auto *other =
                   llvm::dyn_cast<llvm::OptimizationRemarkAnalysis>(&info)) {
      remark = other;
      message = describeScalarLoop(*other);
    }
    if (message.empty())
      return true;
    llvm::DiagnosticLocation place = remark->getLocation();
    for (const std::string &field :
         {place.isValid() ? place.getAbsolutePath() : "",
          std::to_string(place.getLine()), std::to_string(place.getColumn()),
          message})
      text += field + '\0';
    return true;
  }

  std::string &text;
};

} // namespace

void tirbridge::collectRemarks(llvm::LLVMContext &context, std::string &text) {
  context.setDiagnosticHandler(std::make_unique<RemarkCollector>(text));
}
