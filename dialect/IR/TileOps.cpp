// The verifiers of the ops on tiles, and of asynchronous copies.

#include "IR/Tir.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::tir;

static LogicalResult verifyIndexCount(Operation *op,
                                      TypedValue<MemRefType> buffer,
                                      ValueRange indices) {
  if (buffer.getType().getRank() == static_cast<int64_t>(indices.size()))
    return success();
  return op->emitOpError("needs an index for each axis of its buffer");
}

SmallVector<int64_t, 2> TileOp::getStoredShape() {
  SmallVector<int64_t, 2> shape(getType().getShape());
  if (getTransposed())
    std::reverse(shape.begin(), shape.end());
  return shape;
}

LogicalResult TileOp::verify() {
  MemRefType buffer = getMemref().getType();
  if (buffer.getElementType() != getType().getElementType() ||
      buffer.getRank() < (getPanel() ? 1 : getType().getRank()))
    return emitOpError("needs a buffer with its elements, and as many axes");
  if (!llvm::all_of((*this)->getUsers(), llvm::IsaPred<LoadMatrixOp, MmaOp>))
    return emitOpError("is only an operand of tir.mma or tir.load_matrix");
  return verifyIndexCount(*this, getMemref(), getIndices());
}

LogicalResult LoadMatrixOp::verify() {
  VectorType row = getRow().getType();
  if (row.getNumElements() == 8 && getElementBits(row) == 16 &&
      getType().getElementType() == row.getElementType() &&
      llvm::is_contained({2, 4, 8}, getType().getNumElements()))
    return success();
  return emitOpError("takes 8 elements of 16 bits, and gives 2, 4 or 8");
}

/// Whether PTX's `name` is a way to read `element`. An 8-bit float is an `i8`
/// once it is lowered.
static bool isPtxName(StringRef name, Type element) {
  return llvm::StringSwitch<bool>(name)
      .Case("f16", element.isF16())
      .Case("bf16", element.isBF16())
      .Case("tf32", element.isF32())
      .Cases({"s8", "u8"}, element.isInteger(8))
      .Case("e4m3", isa<Float8E4M3FNType>(element) || element.isInteger(8))
      .Case("e5m2", isa<Float8E5M2Type>(element) || element.isInteger(8))
      .Default(false);
}

/// The rules that both forms of a warpgroup's product have.
static LogicalResult verifyWarpgroupTypes(Operation *op, StringRef a,
                                          StringRef b, VectorType sums,
                                          bool transposes) {
  auto getFamily = [](StringRef name) {
    return llvm::StringSwitch<StringRef>(name)
        .Cases({"s8", "u8"}, "integer")
        .Cases({"e4m3", "e5m2"}, "fp8")
        .Cases({"f16", "bf16", "tf32"}, name)
        .Default("");
  };
  bool isInteger = getFamily(a) == "integer";
  if (getFamily(a).empty() || getFamily(a) != getFamily(b) ||
      !(isInteger ? sums.getElementType().isInteger(32)
                  : sums.getElementType().isF32()))
    return op->emitOpError() << "cannot sum products of " << a << " and " << b
                             << " in " << sums.getElementType();
  if (transposes && !a.ends_with("f16"))
    return op->emitOpError("can transpose only elements of 16 bits");
  int64_t columns = sums.getNumElements() * 2, step = isInteger ? 16 : 8;
  if (columns % step != 0 || columns > 256)
    return op->emitOpError()
           << "needs a multiple of " << step << " columns, up to 256";
  return success();
}

LogicalResult MmaOp::verify() {
  VectorType a = getA().getType(), b = getB().getType(), c = getC().getType();
  if (!isPtxName(getAType(), a.getElementType()) ||
      !isPtxName(getBType(), b.getElementType()))
    return emitOpError("must name the types of its operands as PTX does");
  bool hasHalves = getAType().ends_with("f16");
  if (!needsWarpgroup()) {
    Type sum = c.getElementType();
    if (hasHalves && getAType() == getBType() && a.getRank() == 1 &&
        a.getNumElements() == 8 && b.getNumElements() == 4 &&
        c.getNumElements() == 4 &&
        (sum.isF32() || (sum.isF16() && getAType() == "f16")))
      return success();
    return emitOpError("of fragments takes 8 and 4 elements of f16 or bf16, "
                       "and 4 sums; those are f32, or f16 for f16");
  }
  auto left = getA().getDefiningOp<TileOp>();
  auto right = getB().getDefiningOp<TileOp>();
  int64_t depth = b.getDimSize(1);
  bool fits = a.getRank() == 2
                  ? left && a.getDimSize(0) == 16 && a.getDimSize(1) == depth
                  : hasHalves && a.getNumElements() * 2 == depth;
  if (!right || !fits || b.getDimSize(0) != c.getNumElements() * 2 ||
      depth * getElementBits(b) % 256 != 0)
    return emitOpError("takes a tile of 16 by K or K / 2 elements of 16 bits, "
                       "a tile of N by K, and N / 2 sums, where K has a "
                       "multiple of 32 bytes");
  return verifyWarpgroupTypes(*this, getAType(), getBType(), c,
                              (left && left.getTransposed()) ||
                                  right.getTransposed());
}

LogicalResult WgmmaOp::verify() {
  auto fragment = dyn_cast<VectorType>(getA().getType());
  if (fragment &&
      (getTransposesA() || !isPtxName(getAType(), fragment.getElementType())))
    return emitOpError("takes a fragment as it is, and of its own type");
  return verifyWarpgroupTypes(*this, getAType(), getBType(), getC().getType(),
                              getTransposesA() || getTransposesB());
}

LogicalResult AsyncCopyOp::verify() {
  MemRefType target = getMemref().getType();
  if (target.getElementType() != getSource().getType().getElementType() ||
      !target.getElementType().isIntOrFloat() || getElements() > 16 ||
      !llvm::is_contained({32U, 64U, 128U},
                          getElements() * getElementBits(target)))
    return emitOpError("copies 4, 8 or 16 bytes, between equal elements");
  return failure(
      failed(verifyIndexCount(*this, getMemref(), getIndices())) ||
      failed(verifyIndexCount(*this, getSource(), getSourceIndices())));
}

LogicalResult WaitOp::verify() {
  auto isLoad = [](Value token) { return token.getDefiningOp<TensorLoadOp>(); };
  if (getPending()
          ? getTokens().size() == 1 && getTokens()[0].getDefiningOp<CommitOp>()
          : !getTokens().empty() && llvm::all_of(getTokens(), isLoad))
    return success();
  return emitOpError("takes a tir.commit with `pending`, or tir.tensor_loads");
}

LogicalResult TensorMapOp::verify() {
  size_t rank = getExtents().size();
  if (rank < 1 || rank > 5 || getBox().size() != rank ||
      getStrides().size() != rank - 1 ||
      llvm::any_of(getBox(), [](int64_t n) { return n < 1 || n > 256; }))
    return emitOpError("needs 1 to 5 axes, each with 1 to 256 elements in the "
                       "box, and with a stride unless it is the last");
  if (!llvm::is_contained({0U, 32U, 64U, 128U}, getSwizzle()))
    return emitOpError("needs a swizzle of 0, 32, 64 or 128 bytes");
  return verifyIndexCount(*this, getMemref(), getIndices());
}

template <typename Op>
static LogicalResult verifyTensorCopy(Op op) {
  auto map = op.getMap().template getDefiningOp<TensorMapOp>();
  if (!map || map.getExtents().size() != op.getCoordinates().size())
    return op.emitOpError("needs a tir.tensor_map, and a coordinate for each "
                          "of its axes");
  return verifyIndexCount(op, op.getMemref(), op.getIndices());
}

LogicalResult TensorLoadOp::verify() { return verifyTensorCopy(*this); }
LogicalResult TensorStoreOp::verify() { return verifyTensorCopy(*this); }
