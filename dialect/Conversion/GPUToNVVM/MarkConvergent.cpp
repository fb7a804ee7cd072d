// Keeps LLVM from moving tensor-core ops under a branch.

#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "llvm/IR/Intrinsics.h"

namespace mlir::tir {
#define GEN_PASS_DEF_MARKCONVERGENTPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The tensor-core intrinsic that `op` stands for, or nothing.
StringRef getProductIntrinsic(Operation *op) {
  if (auto call = dyn_cast<LLVM::CallIntrinsicOp>(op))
    return call.getIntrin().starts_with("llvm.nvvm.mma.") ? call.getIntrin()
                                                          : "";
  auto mma = dyn_cast<NVVM::MmaOp>(op);
  if (!mma || !mma.getMultiplicandAPtxType() || !mma.getMultiplicandBPtxType())
    return "";
  llvm::Intrinsic::ID id = NVVM::MmaOp::getIntrinsicID(
      mma.getShape().getM(), mma.getShape().getN(), mma.getShape().getK(),
      mma.getB1Op(), mma.getIntOverflowBehavior(), mma.getLayoutA(),
      mma.getLayoutB(), *mma.getMultiplicandAPtxType(),
      *mma.getMultiplicandBPtxType(), mma.accumPtxType(), mma.resultPtxType());
  return id ? llvm::Intrinsic::getBaseName(id) : "";
}

struct CallConvergently : RewritePattern {
  CallConvergently(MLIRContext *context, SymbolTable &symbols)
      : RewritePattern(MatchAnyOpTypeTag(), 1, context), symbols(symbols) {}

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    StringRef intrinsic = getProductIntrinsic(op);
    if (intrinsic.empty())
      return rewriter.notifyMatchFailure(op, "not a tensor-core product");
    LLVM::CallOp call =
        callRuntime(rewriter, op->getLoc(), symbols, intrinsic,
                    op->getOperands(), op->getResult(0).getType());
    call.setConvergent(true);
    rewriter.replaceOp(op, call);
    return success();
  }

  SymbolTable &symbols;
};

struct MarkConvergent : impl::MarkConvergentPassBase<MarkConvergent> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    walkPatterns<CallConvergently>(getOperation(), symbols);
  }
};

} // namespace
} // namespace mlir::tir
