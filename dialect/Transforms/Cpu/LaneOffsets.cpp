#include "Transforms/Cpu/LaneOffsets.h"
#include "Analysis/Buffers.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::tir;

Value LaneOffsets::locate(OpBuilder &builder, int64_t offset) const {
  Location loc = start.getLoc();
  return builder.createOrFold<arith::AddIOp>(
      loc, start, arith::ConstantIndexOp::create(builder, loc, offset));
}

Value LaneOffsets::load(OpBuilder &builder, int64_t offset,
                        int64_t count) const {
  return vector::LoadOp::create(builder, start.getLoc(),
                                VectorType::get(count, type.getElementType()),
                                buffer, locate(builder, offset));
}

static std::optional<bool> isLaneOn(Value mask, int64_t lane) {
  DenseIntElementsAttr flags;
  if (matchPattern(mask, m_Constant(&flags)))
    return flags.getValues<bool>()[lane];
  if (auto prefix = mask.getDefiningOp<vector::ConstantMaskOp>())
    return lane < prefix.getMaskDimSizes().front();
  if (auto prefix = mask.getDefiningOp<vector::CreateMaskOp>()) {
    std::optional<int64_t> count = getConstantIntValue(prefix.getOperand(0));
    return count ? std::optional(lane < *count) : std::nullopt;
  }
  auto both = mask.getDefiningOp<arith::AndIOp>();
  std::optional<bool> lhs = both ? isLaneOn(both.getLhs(), lane) : std::nullopt;
  return lhs.value_or(false) ? isLaneOn(both.getRhs(), lane) : lhs;
}

template <typename Op>
static std::optional<LaneOffsets> readOffsetsOf(Op op) {
  VectorType type = op.getVectorType();
  auto buffer = dyn_cast<MemRefType>(op.getBaseType());
  DenseIntElementsAttr offsets;
  if (type.getRank() != 1 || type.isScalable() ||
      !llvm::isPowerOf2_64(type.getNumElements()) || !buffer ||
      buffer.getRank() != 1 || !buffer.getLayout().isIdentity() ||
      !llvm::is_contained({8, 16, 32, 64},
                          getElementBits(type.getElementType())) ||
      !matchPattern(op.getIndices(), m_Constant(&offsets)))
    return std::nullopt;
  LaneOffsets lanes{op.getBase(), op.getOffsets().front(), type, {}};
  for (auto [lane, offset] : llvm::enumerate(offsets)) {
    std::optional<bool> isOn = isLaneOn(op.getMask(), lane);
    if (!isOn || !offset.isSignedIntN(32))
      return std::nullopt;
    lanes.offsets.push_back(*isOn ? std::optional(offset.getSExtValue())
                                  : std::nullopt);
  }
  return lanes;
}

std::optional<LaneOffsets> tir::readLaneOffsets(vector::GatherOp op) {
  bool isZero = matchPattern(op.getPassThru(), m_Zero()) ||
                matchPattern(op.getPassThru(), m_PosZeroFloat());
  return isZero ? readOffsetsOf(op) : std::nullopt;
}

std::optional<LaneOffsets> tir::readLaneOffsets(vector::ScatterOp op) {
  return readOffsetsOf(op);
}

Value tir::concatenate(OpBuilder &builder, ArrayRef<Value> parts) {
  if (parts.size() == 1)
    return parts.front();
  Location loc = parts.front().getLoc();
  auto type = cast<VectorType>(parts.front().getType());
  auto count = static_cast<int64_t>(parts.size());
  VectorType whole =
      VectorType::get(type.getNumElements() * count, type.getElementType());
  int64_t bits = type.getNumElements() * getElementBits(type.getElementType());
  if (bits > 64 || type.getElementType().isIndex()) {
    Value low = concatenate(builder, parts.take_front(count / 2));
    Value high = concatenate(builder, parts.drop_front(count / 2));
    return vector::ShuffleOp::create(
        builder, loc, low, high,
        llvm::to_vector(llvm::seq(whole.getNumElements())));
  }
  // As one integer, a short part is inserted straight from memory.
  auto word = VectorType::get(1, builder.getIntegerType(bits));
  auto words = llvm::map_to_vector(parts, [&](Value part) -> Value {
    return builder.createOrFold<vector::ExtractOp>(
        loc, builder.createOrFold<vector::BitCastOp>(loc, word, part), 0);
  });
  return builder.createOrFold<vector::BitCastOp>(
      loc, whole,
      vector::FromElementsOp::create(
          builder, loc, VectorType::get(count, word.getElementType()), words));
}

bool tir::mayTouch(Operation *op, Value buffer, bool orRead) {
  if (isMemoryEffectFree(op))
    return false;
  Value own = getRootBuffer(buffer);
  auto effects = getEffectsRecursively(op);
  return !effects || llvm::any_of(*effects, [&](const auto &effect) {
    Value root = effect.getValue() ? getRootBuffer(effect.getValue()) : nullptr;
    return (orRead || isa<MemoryEffects::Write>(effect.getEffect())) &&
           (!root || root == own || !isDistinctBuffer(root) ||
            !isDistinctBuffer(own));
  });
}
