#include "Transforms/Bounds/Requirements.h"
#include "Analysis/Buffers.h"
#include "Analysis/Locations.h"
#include "Transforms/Common/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
namespace {

/// The requirements of one op.
class Collector {
public:
  Collector(Operation *op, DominanceInfo &dominance)
      : op(op), builder(op->getLoc(), op), dominance(dominance) {}

  SmallVector<Requirement> collect() {
    TypeSwitch<Operation *>(op)
        .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp,
              memref::GenericAtomicRMWOp>([&](auto access) {
          addElement(access.getMemref(), access.getIndices());
        })
        .Case<vector::LoadOp, vector::StoreOp>([&](auto access) {
          addVector(access.getBase(), access.getIndices(),
                    access.getVectorType());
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
        .Case<VectorTransferOpInterface, memref::CopyOp, memref::CastOp,
              memref::SubViewOp, memref::ExpandShapeOp, memref::ReshapeOp,
              memref::ReinterpretCastOp, memref::ViewOp, MatchShapeOp>(
            [&](auto other) { add(other); });
    return std::move(needs);
  }

private:
  using Predicate = arith::CmpIPredicate;

  Value toValue(OpFoldResult number) {
    return getValueOrCreateConstantIndexOp(builder, op->getLoc(), number);
  }

  Value constant(int64_t number) {
    return arith::ConstantIndexOp::create(builder, number);
  }

  Value plus(Value lhs, Value rhs) {
    return builder.createOrFold<arith::AddIOp>(lhs, rhs);
  }

  Value times(Value lhs, Value rhs) {
    return builder.createOrFold<arith::MulIOp>(lhs, rhs);
  }

  Value exceeds(Value value, int64_t number) {
    return builder.createOrFold<arith::CmpIOp>(Predicate::sgt, value,
                                               constant(number));
  }

  /// Prefers the value that the program has for a size, since its loops use it.
  OpFoldResult getSize(Value buffer, unsigned axis) {
    auto type = cast<MemRefType>(buffer.getType());
    if (!type.isDynamicDim(axis))
      return builder.getIndexAttr(type.getDimSize(axis));
    Value source = buffer;
    while (auto conversion = source.getDefiningOp<memref::CastOp>())
      source = conversion.getSource();
    if (auto alloc = source.getDefiningOp<AllocOp>();
        alloc && alloc.getType().getRank() == type.getRank())
      return alloc.getMixedSizes()[axis];
    MatchShapeOp match = getMatch(buffer);
    if (match && dominance.properlyDominates(match, op))
      return match.getSizes()[type.getDynamicDimIndex(axis)];
    for (Operation *user : buffer.getUsers())
      if (auto size = dyn_cast<memref::DimOp>(user))
        if (size.getConstantIndex() == axis &&
            dominance.properlyDominates(user, op))
          return size.getResult();
    return memref::getMixedSize(builder, op->getLoc(), buffer, axis);
  }

  SmallVector<Value> getSizes(Value buffer) {
    return llvm::map_to_vector(
        llvm::seq<unsigned>(cast<MemRefType>(buffer.getType()).getRank()),
        [&](unsigned axis) { return toValue(getSize(buffer, axis)); });
  }

  Value count(ValueRange sizes) {
    Value product = constant(1);
    for (Value size : sizes)
      product = times(product, size);
    return product;
  }

  Value hasElements(ValueRange sizes) {
    Value all = arith::ConstantIntOp::create(builder, 1, 1);
    for (Value size : sizes)
      all = builder.createOrFold<arith::AndIOp>(all, exceeds(size, 0));
    return all;
  }

  /// `how` ends the message.
  void require(Value buffer, Value index, OpFoldResult extent, const Twine &how,
               Value when = nullptr) {
    std::optional<int64_t> always =
        when ? getConstantIntValue(when) : std::optional<int64_t>(1);
    if (always == 0)
      return;
    StringRef what = isMemoryEffectFree(op)  ? "view of"
                     : isa<MatchShapeOp>(op) ? "the argument for"
                     : hasEffect<MemoryEffects::Write>(op, buffer) ? "write to"
                                                                   : "read of";
    needs.push_back({op, buffer, index, extent, always ? nullptr : when,
                     (what + " `" + getDisplayName(buffer) + "`" +
                      describePlace(op->getLoc()) + " " + how)
                         .str()});
  }

  void requireIndex(Value buffer, unsigned axis, Value index,
                    Value when = nullptr) {
    require(buffer, index, getSize(buffer, axis),
            "is out of bounds on axis " + Twine(axis), when);
  }

  /// Two numbers are the same if neither reaches past the other.
  void requireSame(Value buffer, Value given, Value wanted, const Twine &what,
                   Value when = nullptr) {
    if (isEqualConstantIntOrValue(given, wanted))
      return;
    for (auto [lhs, rhs] : {std::pair(wanted, given), {given, wanted}}) {
      Value any = builder.createOrFold<arith::CmpIOp>(Predicate::ne, lhs, rhs);
      require(buffer, plus(lhs, constant(-1)), rhs, "has the wrong " + what,
              when ? builder.createOrFold<arith::AndIOp>(when, any) : any);
    }
  }

  void addElement(Value buffer, ValueRange indices, Value when = nullptr) {
    for (auto [axis, index] : llvm::enumerate(indices))
      requireIndex(buffer, axis, index, when);
    if (int64_t lead = getLead(buffer))
      require(buffer, plus(indices[0], constant(-lead)),
              plus(toValue(getSize(buffer, 0)), constant(-lead)),
              "is out of bounds", when);
  }

  /// The flat view of a parameter with an offset starts that many elements
  /// before the caller's memory. The view may, and its accesses may not.
  static int64_t getLead(Value buffer) {
    auto view = buffer.getDefiningOp<memref::ReinterpretCastOp>();
    auto source =
        view ? dyn_cast<MemRefType>(view.getSource().getType()) : MemRefType();
    if (!source || !source.isStrided() || view.getType().getRank() != 1 ||
        !view.getType().getLayout().isIdentity() ||
        !isWholeBuffer(view.getSource()) || !isOnlyAccessed(buffer))
      return 0;
    return std::max<int64_t>(source.getStridesAndOffset().second, 0);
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

  bool isRanked() {
    return llvm::none_of(op->getOperandTypes(),
                         llvm::IsaPred<UnrankedMemRefType>) &&
           llvm::none_of(op->getResultTypes(),
                         llvm::IsaPred<UnrankedMemRefType>);
  }

  void add(memref::CopyOp copy) {
    if (!isRanked())
      return;
    SmallVector<Value> wanted = getSizes(copy.getSource());
    for (auto [axis, size] : llvm::enumerate(getSizes(copy.getTarget())))
      requireSame(copy.getTarget(), size, wanted[axis],
                  "size on axis " + Twine(axis));
  }

  /// Each of `sizes` and `strides` that is not null must be that of `buffer`.
  void requireShape(Value buffer, ValueRange sizes, ValueRange strides) {
    auto type = cast<MemRefType>(buffer.getType());
    SmallVector<Value> given = getSizes(buffer);
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (size)
        requireSame(buffer, given[axis], size, "size on axis " + Twine(axis));
    if (type.getLayout().isIdentity() || !type.isStrided())
      return;
    auto layout = memref::ExtractStridedMetadataOp::create(builder, buffer);
    for (auto [axis, stride] : llvm::enumerate(strides))
      if (stride)
        requireSame(buffer, toValue(layout.getConstifiedMixedStrides()[axis]),
                    stride, "stride on axis " + Twine(axis),
                    exceeds(given[axis], 1));
  }

  /// Takes the value of each dynamic number from `ties`, while it has any.
  SmallVector<Value> resolve(ArrayRef<int64_t> numbers, ValueRange &ties) {
    return llvm::map_to_vector(numbers, [&](int64_t number) -> Value {
      if (ShapedType::isStatic(number))
        return constant(number);
      Value tie = ties.empty() ? nullptr : ties.front();
      ties = ties.drop_front(!ties.empty());
      return tie;
    });
  }

  void requireType(Value buffer, MemRefType type, ValueRange ties) {
    SmallVector<Value> sizes = resolve(type.getShape(), ties);
    requireShape(buffer, sizes,
                 type.isStrided()
                     ? resolve(type.getStridesAndOffset().first, ties)
                     : SmallVector<Value>());
  }

  void add(memref::CastOp view) {
    if (isRanked())
      requireType(view.getSource(), cast<MemRefType>(view.getType()), {});
  }

  void add(MatchShapeOp match) {
    requireType(match.getBuffer(), match.getBuffer().getType(),
                match.getSizes());
  }

  void add(memref::SubViewOp view) {
    auto sizes = getValueOrCreateConstantIndexOp(builder, op->getLoc(),
                                                 view.getMixedSizes());
    Value any = hasElements(sizes);
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      Value first = toValue(view.getMixedOffsets()[axis]);
      Value stride = toValue(view.getMixedStrides()[axis]);
      requireIndex(view.getSource(), axis, first, any);
      requireIndex(view.getSource(), axis,
                   plus(first, times(plus(size, constant(-1)), stride)), any);
    }
  }

  /// The view has `sizes`, and its source must have as many elements.
  void requireRoom(Value source, ValueRange sizes, Value room) {
    require(source, plus(count(sizes), constant(-1)), room, "is out of bounds",
            hasElements(sizes));
  }

  void add(memref::ExpandShapeOp view) {
    auto sizes = getValueOrCreateConstantIndexOp(builder, op->getLoc(),
                                                 view.getMixedOutputShape());
    for (auto [axis, group] : llvm::enumerate(view.getReassociationIndices()))
      requireRoom(view.getSrc(),
                  ArrayRef(sizes).slice(group.front(), group.size()),
                  toValue(getSize(view.getSrc(), axis)));
  }

  void add(memref::ReshapeOp view) {
    if (!isRanked())
      return;
    SmallVector<Value> sizes;
    for (int64_t size : cast<MemRefType>(view.getType()).getShape())
      sizes.push_back(
          ShapedType::isStatic(size)
              ? constant(size)
              : getValueOrCreateCastToIndexLike(
                    builder, op->getLoc(), builder.getIndexType(),
                    memref::LoadOp::create(builder, view.getShape(),
                                           constant(sizes.size()))));
    requireRoom(view.getSource(), sizes, count(getSizes(view.getSource())));
  }

  /// The least and the greatest position of the elements of a strided view.
  std::pair<Value, Value> getReach(OpFoldResult offset, ValueRange sizes,
                                   ArrayRef<OpFoldResult> strides) {
    Value least = toValue(offset), most = least;
    for (auto [size, stride] : llvm::zip(sizes, strides)) {
      Value step = times(plus(size, constant(-1)), toValue(stride));
      least =
          plus(least, builder.createOrFold<arith::MinSIOp>(step, constant(0)));
      most =
          plus(most, builder.createOrFold<arith::MaxSIOp>(step, constant(0)));
    }
    return {least, most};
  }

  /// Its offset counts from the start of the memory, whatever its source is.
  void add(memref::ReinterpretCastOp view) {
    Value root = getRootBuffer(view.getSource());
    auto type = dyn_cast<MemRefType>(root.getType());
    // What an entry point makes of a pointer has been checked by the runtime.
    if (!type || !type.isStrided() ||
        root.getDefiningOp<UnrealizedConversionCastOp>())
      return;
    SmallVector<Value> whole = getSizes(root);
    Value start = constant(0), room = count(whole);
    if (!type.getLayout().isIdentity()) {
      auto layout = memref::ExtractStridedMetadataOp::create(builder, root);
      auto [least, most] = getReach(layout.getConstifiedMixedOffset(), whole,
                                    layout.getConstifiedMixedStrides());
      start = least;
      room = builder.createOrFold<arith::SelectOp>(
          hasElements(whole),
          builder.createOrFold<arith::SubIOp>(plus(most, constant(1)), least),
          constant(0));
    }
    auto sizes = getValueOrCreateConstantIndexOp(builder, op->getLoc(),
                                                 view.getMixedSizes());
    auto [least, most] =
        getReach(view.getMixedOffsets().front(), sizes, view.getMixedStrides());
    for (Value position : {plus(least, constant(getLead(view))), most})
      require(root, builder.createOrFold<arith::SubIOp>(position, start), room,
              "is out of bounds", hasElements(sizes));
  }

  void add(memref::ViewOp view) {
    ValueRange dynamic = view.getSizes();
    SmallVector<Value> sizes = resolve(view.getType().getShape(), dynamic);
    Value any = hasElements(sizes), first = view.getByteShift();
    sizes.push_back(constant(getElementBytes(view.getType())));
    requireIndex(view.getSource(), 0, first, any);
    requireIndex(view.getSource(), 0,
                 plus(first, plus(count(sizes), constant(-1))), any);
  }

  Operation *op;
  ImplicitLocOpBuilder builder;
  DominanceInfo &dominance;
  SmallVector<Requirement> needs;
};

} // namespace

SmallVector<Requirement> getRequirements(Operation *op,
                                         DominanceInfo &dominance) {
  return Collector(op, dominance).collect();
}

Value emitIsInside(OpBuilder &builder, const Requirement &need,
                   function_ref<Value(Value)> get) {
  ImplicitLocOpBuilder at(need.op->getLoc(), builder);
  Value index = get(need.index);
  if (need.offset != 0)
    index = arith::AddIOp::create(
        at, index, arith::ConstantIndexOp::create(at, need.offset));
  auto size = dyn_cast<Value>(need.extent);
  Value extent =
      size ? get(size)
           : getValueOrCreateConstantIndexOp(at, at.getLoc(), need.extent);
  // Scratch and views may be given a negative size.
  if (IndexAnalysis analysis; !analysis.isNonNegative(analysis.read(extent)))
    extent = arith::MaxSIOp::create(at, extent,
                                    arith::ConstantIndexOp::create(at, 0));
  return arith::CmpIOp::create(at, arith::CmpIPredicate::ult, index, extent);
}

void emitCheck(OpBuilder &builder, const Requirement &need, Value inside) {
  auto loc =
      NameLoc::get(builder.getStringAttr(kBoundsCheck), need.op->getLoc());
  cf::AssertOp::create(builder, loc, inside, need.message)
      ->setAttr(kCheckedBufferAttr,
                builder.getStringAttr(getDisplayName(need.buffer)));
}

} // namespace mlir::tir
