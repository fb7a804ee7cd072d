// Lowers tir.load_matrix and tir.mma.

#include "Analysis/Buffers.h"
#include "Conversion/TirToNVGPU/Lowerings.h"
#include "Transforms/Gpu/TileLayout.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tir {
namespace {

/// The nvgpu dialect holds a fragment as rows of two elements.
VectorType getPairs(Type flat) {
  auto type = cast<VectorType>(flat);
  return VectorType::get({type.getNumElements() / 2, 2}, type.getElementType());
}

Value emitWarpProduct(OpBuilder &builder, MmaOp op) {
  SmallVector<Value> operands;
  for (Value operand : op.getOperands())
    operands.push_back(vector::ShapeCastOp::create(
        builder, op.getLoc(), getPairs(operand.getType()), operand));
  return nvgpu::MmaSyncOp::create(builder, op.getLoc(), operands[0],
                                  operands[1], operands[2],
                                  ArrayRef<int64_t>{16, 8, 16});
}

/// The bytes of the depth that one `wgmma` takes.
constexpr int64_t kStepBytes = 32;

/// The matrix descriptors of a warpgroup's tile, one for each step of its
/// depth.
SmallVector<Value> emitDescriptors(OpBuilder &builder, TileOp tile) {
  Location loc = tile.getLoc();
  auto number = [&](uint64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc,
                                        static_cast<int64_t>(value), 64);
  };
  IndexAnalysis analysis;
  Value first = analysis.emit(builder, loc,
                              readInWarp(analysis, tile.getIndices()[0], tile));
  Value address = arith::IndexCastOp::create(
      builder, loc, builder.getI64Type(),
      emitSharedAddress(builder, loc, tile.getMemref(), first));
  // Each field counts units of 16 bytes, in 14 bits.
  Value start = arith::AndIOp::create(
      builder, loc, arith::ShRUIOp::create(builder, loc, address, number(4)),
      number(0x3fff));

  int64_t size = getElementBytes(tile.getMemref().getType());
  uint64_t width = getSwizzle(tile.getMemref()),
           panel = *tile.getPanel() * size;
  // Only a transposed tile crosses panels within one instruction.
  uint64_t leading = tile.getTransposed() ? panel / kVectorBytes : 1;
  uint64_t stride = kSwizzleRows * width / kVectorBytes;
  uint64_t mode = width == 128 ? 1 : width == 64 ? 2 : 3;
  uint64_t fields = (leading & 0x3fff) << 16 | stride << 32 | mode << 62;
  SmallVector<Value> descriptors;
  for (int64_t done = 0; done < tile.getType().getDimSize(1) * size;
       done += kStepBytes) {
    uint64_t offset = tile.getTransposed()
                          ? done / size * width
                          : done / width * panel + done % width;
    descriptors.push_back(arith::AddIOp::create(
        builder, loc, start, number(fields + offset / kVectorBytes)));
  }
  return descriptors;
}

/// All the steps are in flight together, and done before anything else runs.
Value emitWarpgroupProduct(OpBuilder &builder, MmaOp op) {
  Location loc = op.getLoc();
  auto a = op.getA().getDefiningOp<TileOp>();
  auto b = op.getB().getDefiningOp<TileOp>();
  SmallVector<Value> rights = emitDescriptors(builder, b), lefts;
  if (a) {
    lefts = emitDescriptors(builder, a);
  } else {
    auto all = vector::ToElementsOp::create(builder, loc, op.getA());
    auto fragment =
        VectorType::get(kMatrixSize, op.getA().getType().getElementType());
    for (size_t step = 0; step < rights.size(); ++step)
      lefts.push_back(PinOp::create(
          builder, loc,
          vector::FromElementsOp::create(
              builder, loc, fragment,
              all.getResults().slice(step * kMatrixSize, kMatrixSize))));
  }
  bool overwrites = matchPattern(op.getC(), m_PosZeroFloat()) ||
                    matchPattern(op.getC(), m_Zero());
  Value sums = PinOp::create(builder, loc, op.getC());
  NVVM::WgmmaFenceAlignedOp::create(builder, loc);
  for (auto [left, right] : llvm::zip(lefts, rights))
    sums = WgmmaOp::create(builder, loc, left, right, sums, op.getAType(),
                           op.getBType(), a && a.getTransposed(),
                           b.getTransposed(), std::exchange(overwrites, false));
  NVVM::WgmmaGroupSyncAlignedOp::create(builder, loc);
  NVVM::WgmmaWaitGroupSyncOp::create(builder, loc, 0);
  return PinOp::create(builder, loc, sums);
}

Value emitLoad(OpBuilder &builder, LoadMatrixOp op, TileOp row) {
  VectorType pairs = getPairs(op.getType());
  return nvgpu::LdMatrixOp::create(
      builder, op.getLoc(), pairs,
      asWorkgroupMemory(builder, op.getLoc(), row.getMemref()),
      row.getIndices(), op.getTransposed(),
      static_cast<uint32_t>(pairs.getDimSize(0)));
}

/// Each thread sees the whole row of another, and keeps what is its own.
Value emitShuffles(OpBuilder &builder, LoadMatrixOp op) {
  Location loc = op.getLoc();
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc, value, 32);
  };
  auto plus = [&](Value value, int64_t amount) -> Value {
    return arith::AddIOp::create(builder, loc, value, number(amount));
  };
  Value lane = arith::IndexCastOp::create(
      builder, loc, builder.getI32Type(),
      gpu::ThreadIdOp::create(builder, loc, gpu::Dimension::x));
  Value group = arith::ShRUIOp::create(builder, loc, lane, number(2));
  Value pair = arith::ShLIOp::create(
      builder, loc, arith::AndIOp::create(builder, loc, lane, number(3)),
      number(1));
  auto own = vector::ToElementsOp::create(builder, loc, op.getRow());

  SmallVector<Value> elements;
  for (int64_t at = 0; at < op.getType().getNumElements(); ++at) {
    Value row = group, column = plus(pair, at % 2);
    if (op.getTransposed())
      std::swap(row, column);
    Value source = plus(row, at / 2 * kMatrixSize), kept;
    for (int64_t place = 0; place < kMatrixSize; ++place) {
      Value seen =
          gpu::ShuffleOp::create(builder, loc, own.getResult(place), source,
                                 number(kWarpSize), gpu::ShuffleMode::IDX)
              .getShuffleResult();
      Value isMine = arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::eq, column, number(place));
      kept = kept ? arith::SelectOp::create(builder, loc, isMine, seen, kept)
                  : seen;
    }
    elements.push_back(kept);
  }
  return vector::FromElementsOp::create(builder, loc, op.getType(), elements);
}

LogicalResult replaceFlat(PatternRewriter &rewriter, Operation *op,
                          Value value) {
  rewriter.replaceOp(op, rewriter.createOrFold<vector::ShapeCastOp>(
                             op->getLoc(), op->getResult(0).getType(), value));
  return success();
}

} // namespace

LogicalResult lowerLoadMatrix(LoadMatrixOp op, PatternRewriter &rewriter) {
  auto row = op.getRow().getDefiningOp<TileOp>();
  return replaceFlat(rewriter, op,
                     row ? emitLoad(rewriter, op, row)
                         : emitShuffles(rewriter, op));
}

LogicalResult lowerMma(MmaOp op, PatternRewriter &rewriter) {
  return replaceFlat(rewriter, op,
                     op.needsWarpgroup() ? emitWarpgroupProduct(rewriter, op)
                                         : emitWarpProduct(rewriter, op));
}

} // namespace mlir::tir
