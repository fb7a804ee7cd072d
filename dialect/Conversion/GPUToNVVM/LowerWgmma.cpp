// Lowers tir.wgmma and tir.pin.

#include "Conversion/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "llvm/Support/FormatVariadic.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERWGMMAPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The registers that hold `vector`, in which narrow elements are pairs.
SmallVector<Value> toRegisters(OpBuilder &builder, Location loc, Value vector) {
  auto type = cast<VectorType>(vector.getType());
  if (getElementBits(type) == 16)
    vector = LLVM::BitcastOp::create(
        builder, loc,
        VectorType::get(type.getNumElements() / 2, builder.getI32Type()),
        vector);
  return vector::ToElementsOp::create(builder, loc, vector).getResults();
}

Value fromRegisters(OpBuilder &builder, Location loc, ValueRange registers,
                    Type type) {
  Value vector = vector::FromElementsOp::create(
      builder, loc,
      VectorType::get(static_cast<int64_t>(registers.size()),
                      registers[0].getType()),
      registers);
  return builder.createOrFold<LLVM::BitcastOp>(loc, type, vector);
}

Value callAssembly(OpBuilder &builder, Location loc, Type result,
                   ValueRange operands, StringRef text, StringRef constraints) {
  return LLVM::InlineAsmOp::create(builder, loc, result, operands, text,
                                   constraints, /*has_side_effects=*/true,
                                   /*is_align_stack=*/false,
                                   LLVM::tailcallkind::TailCallKind::None,
                                   LLVM::AsmDialectAttr(), ArrayAttr())
      .getResult(0);
}

LogicalResult lowerPin(PinOp op, PatternRewriter &rewriter) {
  SmallVector<Value> registers =
      toRegisters(rewriter, op.getLoc(), op.getValue());
  for (Value &each : registers)
    each = callAssembly(rewriter, op.getLoc(), each.getType(), each, "",
                        each.getType().isF32() ? "=f,0" : "=r,0");
  rewriter.replaceOp(
      op, fromRegisters(rewriter, op.getLoc(), registers, op.getType()));
  return success();
}

Value emitFromDescriptors(OpBuilder &builder, WgmmaOp op, Type all,
                          ArrayRef<Value> sums) {
  Location loc = op.getLoc();
  Value packed = LLVM::PoisonOp::create(builder, loc, all);
  for (auto [at, sum] : llvm::enumerate(sums))
    packed = LLVM::InsertValueOp::create(builder, loc, packed, sum,
                                         static_cast<int64_t>(at));
  int depth = op.getAType() == "tf32"          ? 8
              : op.getAType().ends_with("f16") ? 16
                                               : 32;
  using Types = NVVM::WGMMATypes;
  return NVVM::WgmmaMmaAsyncOp::create(
      builder, loc, all, packed, op.getA(), op.getB(),
      builder.getAttr<NVVM::MMAShapeAttr>(64, 2 * sums.size(), depth),
      *NVVM::symbolizeWGMMATypes(op.getAType()),
      *NVVM::symbolizeWGMMATypes(op.getBType()),
      sums[0].getType().isF32() ? Types::f32 : Types::s32,
      op.getOverwrites() ? NVVM::WGMMAScaleOut::zero : NVVM::WGMMAScaleOut::one,
      NVVM::WGMMAScaleIn::one, NVVM::WGMMAScaleIn::one,
      op.getTransposesA() ? NVVM::MMALayout::col : NVVM::MMALayout::row,
      op.getTransposesB() ? NVVM::MMALayout::row : NVVM::MMALayout::col,
      nullptr);
}

Value emitFromFragment(OpBuilder &builder, WgmmaOp op, Type all,
                       ArrayRef<Value> sums) {
  size_t count = sums.size();
  auto list = [](size_t first, size_t end, StringRef before) {
    SmallVector<std::string> items;
    for (size_t at = first; at < end; ++at)
      items.push_back((before + Twine(at)).str());
    return llvm::join(items, ",");
  };
  std::string text = llvm::formatv(
      "{{ .reg .pred p; setp.ne.b32 p, {0}, 0; "
      "wgmma.mma_async.sync.aligned.m64n{1}k16.f32.{2}.{2} "
      "{{{3}}, {{{4}}, ${5}, p, 1, 1, {6}; }",
      int(!op.getOverwrites()), 2 * count, op.getAType(), list(0, count, "$"),
      list(count, count + 4, "$"), count + 4, int(op.getTransposesB()));
  std::string constraints =
      llvm::join(SmallVector<StringRef>(count, "=f"), ",") + ",r,r,r,r,l," +
      list(0, count, "");
  SmallVector<Value> operands = toRegisters(builder, op.getLoc(), op.getA());
  operands.push_back(op.getB());
  operands.append(sums.begin(), sums.end());
  return callAssembly(builder, op.getLoc(), all, operands, text, constraints);
}

LogicalResult lowerWgmma(WgmmaOp op, PatternRewriter &rewriter) {
  Location loc = op.getLoc();
  SmallVector<Value> sums = toRegisters(rewriter, loc, op.getC());
  Type all = LLVM::LLVMStructType::getLiteral(
      op.getContext(), llvm::to_vector(ValueRange(sums).getTypes()));
  Value packed = op.getA().getType().isInteger()
                     ? emitFromDescriptors(rewriter, op, all, sums)
                     : emitFromFragment(rewriter, op, all, sums);
  for (auto [at, sum] : llvm::enumerate(sums))
    sum = LLVM::ExtractValueOp::create(rewriter, loc, packed,
                                       static_cast<int64_t>(at));
  rewriter.replaceOp(op, fromRegisters(rewriter, loc, sums, op.getType()));
  return success();
}

struct LowerWgmma : impl::LowerWgmmaPassBase<LowerWgmma> {
  void runOnOperation() override {
    walkWith(getOperation(), lowerPin, lowerWgmma);
  }
};

} // namespace
} // namespace mlir::tir
