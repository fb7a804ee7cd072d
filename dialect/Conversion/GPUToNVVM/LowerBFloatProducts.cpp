// Lowers nvgpu.mma.sync on bf16, which upstream does not.

#include "Conversion/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERBFLOATPRODUCTSPASS
#include "Conversion/Passes.h.inc"

namespace {

LogicalResult lowerProduct(nvgpu::MmaSyncOp op, PatternRewriter &rewriter) {
  if (!op.getMatrixA().getType().getElementType().isBF16() ||
      !op.getType().getElementType().isF32() ||
      op.getMmaShapeAsArray() != std::array<int64_t, 3>{16, 8, 16})
    return rewriter.notifyMatchFailure(op, "not m16n8k16 on bf16");
  Location loc = op.getLoc();
  SmallVector<Value> registers;
  for (auto matrix : {op.getMatrixA(), op.getMatrixB()})
    for (int64_t pair = 0; pair < matrix.getType().getDimSize(0); ++pair)
      registers.push_back(LLVM::BitcastOp::create(
          rewriter, loc, rewriter.getI32Type(),
          vector::ExtractOp::create(rewriter, loc, matrix, pair)));
  for (int64_t at = 0; at < 4; ++at)
    registers.push_back(vector::ExtractOp::create(
        rewriter, loc, op.getMatrixC(), ArrayRef<int64_t>{at / 2, at % 2}));

  Type sums = LLVM::LLVMStructType::getLiteral(
      op.getContext(), SmallVector<Type>(4, rewriter.getF32Type()));
  auto call = LLVM::CallIntrinsicOp::create(
      rewriter, loc, sums,
      rewriter.getStringAttr("llvm.nvvm.mma.m16n8k16.row.col.bf16"), registers);
  Value result = op.getMatrixC();
  for (int64_t at = 0; at < 4; ++at)
    result = vector::InsertOp::create(
        rewriter, loc,
        LLVM::ExtractValueOp::create(rewriter, loc, call.getResult(0), at),
        result, ArrayRef<int64_t>{at / 2, at % 2});
  rewriter.replaceOp(op, result);
  return success();
}

struct LowerBFloatProducts
    : impl::LowerBFloatProductsPassBase<LowerBFloatProducts> {
  void runOnOperation() override { walkWith(getOperation(), lowerProduct); }
};

} // namespace
} // namespace mlir::tir
