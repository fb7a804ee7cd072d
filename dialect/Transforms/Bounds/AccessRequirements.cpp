// What a load or a store needs in order to stay inside its buffer.

#include "Transforms/Bounds/Requirements.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
namespace {

struct AccessCollector : RequirementBuilder {
  SmallVector<Requirement> collect() {
    TypeSwitch<Operation *>(op)
        .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp,
              memref::GenericAtomicRMWOp, AtomicCasOp>([&](auto access) {
          addElement(access.getMemref(), access.getIndices());
        })
        .Case<vector::LoadOp, vector::StoreOp>([&](auto access) {
          addVector(access.getBase(), access.getIndices(),
                    access.getVectorType());
        })
        .Case([&](TileOp tile) {
          addElement(tile.getMemref(), tile.getIndices());
          for (auto [axis, index] : llvm::enumerate(tile.getIndices()))
            if (int64_t extent = getAccessExtent(tile, axis); extent > 1)
              requireIndex(tile.getMemref(), axis,
                           plus(index, constant(extent - 1)));
        })
        .Case<vector::MaskedLoadOp, vector::MaskedStoreOp>([&](auto access) {
          addMasked(access.getBase(), access.getIndices(), access.getMask());
        })
        .Case<vector::GatherOp, vector::ScatterOp>([&](auto access) {
          addMasked(access.getBase(), access.getOffsets(), access.getMask(),
                    access.getIndices());
        })
        .Case<vector::ExpandLoadOp, vector::CompressStoreOp>([&](auto access) {
          addMasked(access.getBase(), access.getIndices(),
                    compress(access.getMask()));
        })
        .Case([&](VectorTransferOpInterface transfer) { add(transfer); });
    return std::move(needs);
  }

private:
  void addElement(Value buffer, ValueRange indices, Value when = nullptr) {
    for (auto [axis, index] : llvm::enumerate(indices))
      requireIndex(buffer, axis, index, when);
    if (int64_t lead = getLead(buffer))
      require(buffer, plus(indices[0], constant(-lead)),
              plus(toValue(getSize(buffer, 0)), constant(-lead)),
              "is out of bounds", when);
  }

  void addVector(Value buffer, ValueRange first, VectorType vector) {
    auto type = cast<MemRefType>(buffer.getType());
    addElement(buffer, first);
    if (isa<VectorType>(type.getElementType()) || vector.getNumElements() == 1)
      return;
    if (vector.getRank() > type.getRank())
      return require(buffer, constant(vector.getNumElements() - 1),
                     builder.getIndexAttr(1), "is out of bounds");
    if (vector.getRank() == 1)
      return addElement(buffer,
                        locateLane(builder, op->getLoc(), type, first, vector,
                                   vector.getNumElements() - 1));
    size_t axis = first.size() - vector.getRank();
    for (int64_t length : vector.getShape()) {
      requireIndex(buffer, axis, plus(first[axis], constant(length - 1)));
      ++axis;
    }
  }

  Value reduce(vector::CombiningKind kind, Value lanes) {
    auto type = cast<VectorType>(lanes.getType());
    return vector::ReductionOp::create(
        builder, kind,
        builder.createOrFold<vector::ShapeCastOp>(
            VectorType::get(type.getNumElements(), type.getElementType()),
            lanes));
  }

  /// The position of each lane along one axis of `mask`.
  Value getPositions(Value mask, unsigned axis) {
    auto type = cast<VectorType>(mask.getType()).clone(builder.getIndexType());
    int64_t inner =
        ShapedType::getNumElements(type.getShape().drop_front(axis + 1));
    SmallVector<APInt> positions;
    for (int64_t lane = 0; lane < type.getNumElements(); ++lane)
      positions.emplace_back(64, lane / inner % type.getDimSize(axis));
    return arith::ConstantOp::create(builder,
                                     DenseElementsAttr::get(type, positions));
  }

  /// The largest of `first + offsets` where `mask` is on, or else 0. A negative
  /// index counts as larger than any other.
  Value getFarthest(Value first, Value offsets, Value mask) {
    auto type = cast<VectorType>(mask.getType()).clone(builder.getI64Type());
    auto widen = [&](Value value, Type to) {
      if (getElementTypeOrSelf(value).isIndex())
        return builder.createOrFold<arith::IndexCastOp>(to, value);
      return value.getType() == to
                 ? value
                 : builder.createOrFold<arith::ExtSIOp>(to, value);
    };
    Value all = plus(vector::BroadcastOp::create(
                         builder, type, widen(first, type.getElementType())),
                     widen(offsets, type));
    Value zero = arith::ConstantOp::create(builder, builder.getZeroAttr(type));
    return arith::IndexCastOp::create(
        builder, builder.getIndexType(),
        reduce(vector::CombiningKind::MAXUI,
               arith::SelectOp::create(builder, mask, all, zero)));
  }

  /// As many of the first lanes as `mask` has on.
  Value compress(Value mask) {
    auto type = cast<VectorType>(mask.getType());
    Value ones =
        arith::ExtUIOp::create(builder, type.clone(builder.getI32Type()), mask);
    Value total =
        arith::IndexCastOp::create(builder, builder.getIndexType(),
                                   reduce(vector::CombiningKind::ADD, ones));
    return vector::CreateMaskOp::create(builder, type, total);
  }

  /// The `offsets` of a gather count elements, and may run on into later rows.
  void addMasked(Value buffer, ValueRange first, Value mask,
                 Value offsets = nullptr) {
    auto type = dyn_cast<MemRefType>(buffer.getType());
    if (!type)
      return;
    Value any = reduce(vector::CombiningKind::OR, mask);
    SmallVector<Value> sizes = getSizes(buffer);
    int64_t rank = cast<VectorType>(mask.getType()).getRank();
    if (first.empty() || (offsets && type.getLayout().isIdentity())) {
      Value flat = constant(0);
      for (auto [index, size] : llvm::zip(first, sizes))
        flat = plus(times(flat, size), index);
      return require(
          buffer,
          getFarthest(flat, offsets ? offsets : getPositions(mask, 0), mask),
          count(sizes), "is out of bounds", any);
    }
    SmallVector<Value> indices(first);
    if (offsets)
      indices.back() = getFarthest(first.back(), offsets, mask);
    for (int64_t back = 1; !offsets && back <= std::min(rank, type.getRank());
         ++back) {
      Value &index = indices[indices.size() - back];
      index = getFarthest(index, getPositions(mask, rank - back), mask);
    }
    addElement(buffer, indices, any);
  }

  /// An axis that is not `in_bounds` is cut off at its end, but not at 0.
  void add(VectorTransferOpInterface transfer) {
    Value buffer = transfer.getBase(), mask = transfer.getMask();
    if (!isa<MemRefType>(buffer.getType()))
      return;
    Value any = mask ? reduce(vector::CombiningKind::OR, mask) : nullptr;
    AffineMap map = transfer.getPermutationMap();
    unsigned maskAxis = 0;
    for (auto [axis, first] : llvm::enumerate(transfer.getIndices())) {
      std::optional<unsigned> along =
          map.getResultPosition(builder.getAffineDimExpr(axis));
      if (!along) {
        requireIndex(buffer, axis, first, any);
        continue;
      }
      int64_t length = transfer.getVectorType().getDimSize(*along);
      Value start =
          mask ? getFarthest(first, getPositions(mask, maskAxis++), mask)
               : first;
      if (!transfer.isDimInBounds(*along)) {
        requireIndex(buffer, axis, start,
                     builder.createOrFold<arith::CmpIOp>(Predicate::slt, start,
                                                         constant(0)));
        continue;
      }
      requireIndex(buffer, axis, start, any);
      if (!mask)
        requireIndex(buffer, axis, plus(first, constant(length - 1)));
    }
  }
};

} // namespace

SmallVector<Requirement> getAccessRequirements(const RequirementBuilder &base) {
  return AccessCollector{base}.collect();
}

} // namespace mlir::tir
