// What a view, a copy or a stated shape needs of the buffer under it.

#include "Transforms/Bounds/Requirements.h"

#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
namespace {

struct ViewCollector : RequirementBuilder {
  SmallVector<Requirement> collect() {
    TypeSwitch<Operation *>(op)
        .Case<memref::CopyOp, memref::CastOp, memref::SubViewOp,
              memref::ExpandShapeOp, memref::ReshapeOp,
              memref::ReinterpretCastOp, memref::ViewOp, MatchShapeOp>(
            [&](auto other) { add(other); });
    return std::move(needs);
  }

private:
  Value exceeds(Value value, int64_t number) {
    return builder.createOrFold<arith::CmpIOp>(Predicate::sgt, value,
                                               constant(number));
  }

  Value hasElements(ValueRange sizes) {
    Value all = arith::ConstantIntOp::create(builder, 1, 1);
    for (Value size : sizes)
      all = builder.createOrFold<arith::AndIOp>(all, exceeds(size, 0));
    return all;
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
};

} // namespace

SmallVector<Requirement> getViewRequirements(const RequirementBuilder &base) {
  return ViewCollector{base}.collect();
}

} // namespace mlir::tir
