// Keeps LLVM from moving tensor-core ops under a branch.

#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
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

struct MarkConvergent : impl::MarkConvergentPassBase<MarkConvergent> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    SmallVector<Operation *> products;
    getOperation().walk([&](Operation *op) {
      if (!getProductIntrinsic(op).empty())
        products.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    for (Operation *op : products) {
      rewriter.setInsertionPoint(op);
      LLVM::CallOp call =
          callRuntime(rewriter, op->getLoc(), symbols, getProductIntrinsic(op),
                      op->getOperands(), op->getResult(0).getType());
      call.setConvergent(true);
      rewriter.replaceOp(op, call);
    }
  }
};

} // namespace
} // namespace mlir::tir
