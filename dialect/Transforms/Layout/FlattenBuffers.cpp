// Accesses every buffer through one index, or one between each two separators.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Layout/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_FLATTENBUFFERSPASS
#include "Transforms/Layout/Passes.h.inc"

namespace {

Value number(OpBuilder &builder, Location loc, int64_t value) {
  return arith::ConstantIndexOp::create(builder, loc, value);
}

Value add(OpBuilder &builder, Location loc, Value lhs, Value rhs) {
  return builder.createOrFold<arith::AddIOp>(loc, lhs, rhs);
}

Value multiply(OpBuilder &builder, Location loc, Value lhs, Value rhs) {
  return builder.createOrFold<arith::MulIOp>(loc, lhs, rhs);
}

/// The consecutive axes that become one.
struct AxisGroup {
  /// Horner's form, in which the quotient and remainder of a fused loop meet.
  static AxisGroup dense(OpBuilder &builder, Location loc, ValueRange sizes) {
    Value count = number(builder, loc, 1);
    for (Value size : sizes)
      count = multiply(builder, loc, count, size);
    return {sizes, {}, nullptr, count};
  }

  /// It reaches from the start of the memory to the last element.
  static AxisGroup strided(OpBuilder &builder, Location loc, ValueRange sizes,
                           ValueRange strides, Value offset) {
    Value count = add(builder, loc, offset, number(builder, loc, 1));
    for (auto [size, stride] : llvm::zip(sizes, strides)) {
      Value last = add(builder, loc, size, number(builder, loc, -1));
      count = add(builder, loc, count, multiply(builder, loc, last, stride));
    }
    if (llvm::any_of(sizes, [](Value size) { return isZeroInteger(size); }))
      count = number(builder, loc, 0);
    return {sizes, strides, offset, count};
  }

  Value linearize(OpBuilder &builder, Location loc, ValueRange indices) const {
    Value flat = offset ? offset : number(builder, loc, 0);
    for (auto [axis, index] : llvm::enumerate(indices))
      flat = offset ? add(builder, loc, flat,
                          multiply(builder, loc, index, strides[axis]))
                    : add(builder, loc,
                          multiply(builder, loc, flat, sizes[axis]), index);
    return flat;
  }

  SmallVector<Value> sizes, strides;
  /// Null if the group is dense.
  Value offset;
  Value count;
};

/// The first axis of each group, and then the rank.
SmallVector<int64_t> getCuts(Attribute separators, int64_t rank) {
  SmallVector<int64_t> cuts{0};
  if (auto axes = dyn_cast_or_null<DenseI64ArrayAttr>(separators))
    llvm::append_range(cuts, axes.asArrayRef());
  cuts.push_back(rank);
  return cuts;
}

bool isFlat(MemRefType type, ArrayRef<int64_t> cuts) {
  return type.getLayout().isIdentity() &&
         type.getRank() + 1 == static_cast<int64_t>(cuts.size());
}

/// Whether the constants of the type are strides that do not run backwards, and
/// the size in bytes stays far from overflow.
bool isCountable(MemRefType type) {
  uint64_t count = 1;
  for (int64_t size : type.getShape())
    if (ShapedType::isStatic(size))
      count = llvm::SaturatingMultiply<uint64_t>(count, size);
  auto layout = dyn_cast<StridedLayoutAttr>(type.getLayout());
  auto reach = [&](int64_t size, int64_t step) {
    if (ShapedType::isStatic(step))
      count = llvm::SaturatingMultiplyAdd<uint64_t>(std::max<int64_t>(size, 1),
                                                    step, count);
  };
  if (layout) {
    reach(1, layout.getOffset());
    for (auto [size, stride] : llvm::zip(type.getShape(), layout.getStrides()))
      reach(size, stride);
  }
  return count < uint64_t(1) << 56 && (layout || type.getLayout().isIdentity());
}

bool isAccessed(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [](Operation *user) {
    return getAccessIndices(user).has_value();
  });
}

/// The type with an axis for each group, and its dynamic sizes.
std::pair<MemRefType, SmallVector<Value>>
getFlatType(MemRefType type, ArrayRef<AxisGroup> groups) {
  SmallVector<int64_t> shape;
  SmallVector<Value> dynamicSizes;
  for (const AxisGroup &group : groups) {
    int64_t count = getConstantIntValue(group.count).value_or(-1);
    shape.push_back(count >= 0 ? count : ShapedType::kDynamic);
    if (count < 0)
      dynamicSizes.push_back(group.count);
  }
  return {MemRefType::get(shape, type.getElementType(), AffineMap(),
                          type.getMemorySpace()),
          dynamicSizes};
}

/// Redirects the loads and stores of `buffer` to `flat`.
void redirectAccesses(PatternRewriter &rewriter, Value buffer, Value flat,
                      ArrayRef<AxisGroup> groups) {
  for (Operation *user : llvm::to_vector(buffer.getUsers())) {
    std::optional<MutableOperandRange> given = getAccessIndices(user);
    if (!given)
      continue;
    rewriter.setInsertionPoint(user);
    ValueRange rest = given->getAsOperandRange();
    SmallVector<Value> indices;
    for (const AxisGroup &group : groups) {
      indices.push_back(group.linearize(rewriter, user->getLoc(),
                                        rest.take_front(group.sizes.size())));
      rest = rest.drop_front(group.sizes.size());
    }
    rewriter.modifyOpInPlace(user, [&] {
      user->replaceUsesOfWith(buffer, flat);
      given->assign(indices);
    });
  }
}

/// Redirects the accesses of `buffer` to a dense view of all of `memory`.
void accessThroughView(PatternRewriter &rewriter, Value buffer, Value memory,
                       ArrayRef<AxisGroup> groups) {
  Location loc = buffer.getLoc();
  auto [type, dynamicSizes] =
      getFlatType(cast<MemRefType>(buffer.getType()), groups);
  SmallVector<OpFoldResult> strides(groups.size());
  Value stride = number(rewriter, loc, 1);
  for (size_t axis = groups.size(); axis-- > 0;) {
    strides[axis] = getAsOpFoldResult(stride);
    stride = multiply(rewriter, loc, stride, groups[axis].count);
  }
  Value flat = memref::ReinterpretCastOp::create(
      rewriter, loc, type, memory, rewriter.getIndexAttr(0),
      getMixedValues(type.getShape(), dynamicSizes, rewriter), strides);
  redirectAccesses(rewriter, buffer, flat, groups);
}

struct FlattenScratch : OpRewritePattern<AllocOp> {
  FlattenScratch(MLIRContext *context, bool keepGlobal, bool ignoreSeparators)
      : OpRewritePattern(context), keepGlobal(keepGlobal),
        ignoreSeparators(ignoreSeparators) {}

  LogicalResult matchAndRewrite(AllocOp alloc,
                                PatternRewriter &rewriter) const override {
    MemRefType type = alloc.getType();
    auto layout = dyn_cast<StridedLayoutAttr>(type.getLayout());
    SmallVector<int64_t> cuts =
        getCuts(ignoreSeparators ? nullptr : alloc->getAttr(kSeparatorsAttr),
                type.getRank());
    if (isFlat(type, cuts) || !(layout || isOnlyAccessed(alloc)) ||
        !isCountable(type) || alloc->hasAttr(kLayoutAttr) ||
        (keepGlobal && getMemory(alloc) == Memory::Global))
      return rewriter.notifyMatchFailure(alloc, "flat, or its shape is needed");

    Location loc = alloc.getLoc();
    auto toValues = [&](ArrayRef<OpFoldResult> mixed) {
      return getValueOrCreateConstantIndexOp(rewriter, loc, mixed);
    };
    SmallVector<Value> sizes = toValues(alloc.getMixedSizes());
    SmallVector<AxisGroup, 1> groups;
    SmallVector<int64_t> align;
    for (auto [first, end] : llvm::zip(cuts, llvm::drop_begin(cuts))) {
      ValueRange own = ArrayRef(sizes).slice(first, end - first);
      // The stride of a group's last axis is the next flattening's to pad.
      if (ArrayRef<int64_t> rule = getAlignment(alloc, end - 1); !rule.empty())
        align.append({static_cast<int64_t>(groups.size()), rule[0], rule[1]});
      if (layout)
        groups.push_back(AxisGroup::strided(
            rewriter, loc, own,
            toValues(getAsIndexOpFoldResult(getContext(), layout.getStrides())),
            number(rewriter, loc, layout.getOffset())));
      else if (alloc.getAlign())
        groups.push_back(padStrides(rewriter, alloc, own, first));
      else
        groups.push_back(AxisGroup::dense(rewriter, loc, own));
    }

    auto [flatType, dynamicSizes] = getFlatType(type, groups);
    auto flat = AllocOp::create(
        rewriter, loc, flatType, dynamicSizes, alloc.getBufferNameAttr(),
        alloc.getIsUnsignedAttr(),
        align.empty() ? nullptr : rewriter.getDenseI64ArrayAttr(align));
    flat->setDiscardableAttrs(alloc->getDiscardableAttrDictionary());
    flat->removeAttr(kSeparatorsAttr);
    if (groups.size() > 1)
      flat->setAttr(kSeparatorsAttr,
                    rewriter.getDenseI64ArrayAttr(llvm::to_vector(
                        llvm::seq<int64_t>(1, flatType.getRank()))));
    if (type.getMemorySpace() && type.hasStaticShape() && !alloc.getAlign() &&
        !layout && !flat->hasAttr(kShapeAttr))
      flat->setAttr(kShapeAttr, rewriter.getDenseI64ArrayAttr(type.getShape()));
    redirectAccesses(rewriter, alloc, flat, groups);
    if (alloc->use_empty()) {
      rewriter.eraseOp(alloc);
      return success();
    }
    // Upstream cannot allocate with strides, so other users get a view.
    rewriter.setInsertionPoint(alloc);
    rewriter.replaceOpWithNewOp<memref::ReinterpretCastOp>(
        alloc, type, flat, layout.getOffset(), type.getShape(),
        layout.getStrides());
    return success();
  }

  /// The factor and the offset for the stride of `axis`, or nothing.
  static ArrayRef<int64_t> getAlignment(AllocOp alloc, int64_t axis) {
    ArrayRef<int64_t> align = alloc.getAlign().value_or(ArrayRef<int64_t>());
    for (; !align.empty(); align = align.drop_front(3))
      if (align[0] == axis)
        return align.slice(1, 2);
    return {};
  }

  /// Gives the axes from `first` the least strides that the allocation allows.
  static AxisGroup padStrides(OpBuilder &builder, AllocOp alloc,
                              ValueRange sizes, int64_t first) {
    Location loc = alloc.getLoc();
    SmallVector<Value> strides(sizes.size());
    Value count = number(builder, loc, 1);
    for (size_t at = sizes.size(); at-- > 0;) {
      ArrayRef<int64_t> rule = getAlignment(alloc, first + at);
      if (!rule.empty() && at + 1 < sizes.size()) {
        Value gap = builder.createOrFold<arith::SubIOp>(
            loc, number(builder, loc, rule[1]), count);
        count = add(builder, loc, count,
                    builder.createOrFold<FloorModOp>(
                        loc, gap, number(builder, loc, rule[0])));
      }
      strides[at] = count;
      count = multiply(builder, loc, sizes[at], count);
    }
    return {sizes, strides, number(builder, loc, 0), count};
  }

  bool keepGlobal, ignoreSeparators;
};

struct FlattenParameters : OpRewritePattern<func::FuncOp> {
  FlattenParameters(MLIRContext *context, bool ignoreSeparators)
      : OpRewritePattern(context), ignoreSeparators(ignoreSeparators) {}

  LogicalResult matchAndRewrite(func::FuncOp function,
                                PatternRewriter &rewriter) const override {
    if (function.isExternal())
      return rewriter.notifyMatchFailure(function, "it has no body");
    bool changed = false;
    for (auto [at, parameter] : llvm::enumerate(function.getArguments())) {
      auto type = dyn_cast<MemRefType>(parameter.getType());
      if (!type || !isCountable(type) || !isAccessed(parameter) ||
          function.getArgAttr(at, kLayoutAttr))
        continue;
      SmallVector<int64_t> cuts = getCuts(
          ignoreSeparators ? nullptr : function.getArgAttr(at, kSeparatorsAttr),
          type.getRank());
      if (isFlat(type, cuts))
        continue;
      flatten(rewriter, parameter, type, cuts);
      changed = true;
    }
    return success(changed);
  }

  /// The `tir.match_shape` of `parameter`, if it precedes every access.
  static MatchShapeOp getEarlyMatch(Value parameter) {
    MatchShapeOp match = getMatch(parameter);
    auto comesLater = [&](Operation *other) {
      Operation *top = match->getBlock()->findAncestorOpInBlock(*other);
      return !getAccessIndices(other) || !top || match->isBeforeInBlock(top);
    };
    return match && llvm::all_of(parameter.getUsers(), comesLater) ? match
                                                                   : nullptr;
  }

  /// Prefers the numbers that `tir.match_shape` gives, since loops use those.
  static void flatten(PatternRewriter &rewriter, Value parameter,
                      MemRefType type, ArrayRef<int64_t> cuts) {
    Location loc = parameter.getLoc();
    auto toValues = [&](ArrayRef<OpFoldResult> mixed) {
      return getValueOrCreateConstantIndexOp(rewriter, loc, mixed);
    };
    auto layout = dyn_cast<StridedLayoutAttr>(type.getLayout());
    if (layout)
      readSizesFirst(rewriter, parameter);
    rewriter.setInsertionPointToStart(parameter.getParentBlock());
    MatchShapeOp match = getEarlyMatch(parameter);
    ValueRange tied;
    if (match) {
      rewriter.setInsertionPointAfter(match);
      tied = match.getSizes();
    }
    size_t dynamic = type.getNumDynamicDims();
    SmallVector<Value> sizes =
        toValues(match ? getMixedValues(type.getShape(),
                                        tied.take_front(dynamic), rewriter)
                       : memref::getMixedSizes(rewriter, loc, parameter));

    SmallVector<AxisGroup, 1> groups;
    if (layout) {
      auto given =
          memref::ExtractStridedMetadataOp::create(rewriter, loc, parameter);
      SmallVector<Value> strides =
          toValues(tied.size() > dynamic
                       ? getMixedValues(layout.getStrides(),
                                        tied.drop_front(dynamic), rewriter)
                       : given.getConstifiedMixedStrides());
      groups.push_back(AxisGroup::strided(
          rewriter, loc, sizes, strides,
          toValues(given.getConstifiedMixedOffset()).front()));
    } else {
      for (auto [first, end] : llvm::zip(cuts, llvm::drop_begin(cuts)))
        groups.push_back(AxisGroup::dense(
            rewriter, loc, ArrayRef(sizes).slice(first, end - first)));
    }
    accessThroughView(rewriter, parameter, parameter, groups);
  }

  /// A GPU kernel can be given a flat view and sizes, but no strided buffer.
  static void readSizesFirst(PatternRewriter &rewriter, Value parameter) {
    Block *entry = parameter.getParentBlock();
    for (Operation *user : llvm::to_vector(parameter.getUsers())) {
      auto size = dyn_cast<memref::DimOp>(user);
      if (!size || size->getBlock() == entry || !isSpeculatable(size))
        continue;
      rewriter.setInsertionPointToStart(entry);
      rewriter.replaceOpWithNewOp<memref::DimOp>(size, parameter,
                                                 *size.getConstantIndex());
    }
  }

  bool ignoreSeparators;
};

struct FlattenConstant : OpRewritePattern<memref::GetGlobalOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(memref::GetGlobalOp read,
                                PatternRewriter &rewriter) const override {
    MemRefType type = read.getType();
    if (type.getRank() == 1 || !type.getLayout().isIdentity() ||
        !isCountable(type) || !isAccessed(read) || !isConstantBuffer(read))
      return rewriter.notifyMatchFailure(read, "no dense constant to flatten");
    Location loc = read.getLoc();
    rewriter.setInsertionPointAfter(read);
    SmallVector<Value> sizes =
        llvm::map_to_vector(type.getShape(), [&](int64_t size) {
          return number(rewriter, loc, size);
        });
    accessThroughView(rewriter, read, read,
                      AxisGroup::dense(rewriter, loc, sizes));
    return success();
  }
};

/// Finishes a view that an earlier run left with several axes.
struct FlattenView : OpRewritePattern<memref::ReinterpretCastOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(memref::ReinterpretCastOp view,
                                PatternRewriter &rewriter) const override {
    MemRefType type = view.getType();
    if (type.getRank() == 1 || !type.getLayout().isIdentity() ||
        !isCountable(type) || !isAccessed(view))
      return rewriter.notifyMatchFailure(view, "flat, strided or not accessed");
    Location loc = view.getLoc();
    AxisGroup all = AxisGroup::dense(
        rewriter, loc,
        getValueOrCreateConstantIndexOp(rewriter, loc, view.getMixedSizes()));
    accessThroughView(rewriter, view, view.getSource(), all);
    return success();
  }
};

struct FlattenBuffers : impl::FlattenBuffersPassBase<FlattenBuffers> {
  using FlattenBuffersPassBase::FlattenBuffersPassBase;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<FlattenScratch>(&getContext(), keepGlobal, ignoreSeparators);
    if (!keepGlobal) {
      patterns.add<FlattenParameters>(&getContext(), ignoreSeparators);
      patterns.add<FlattenConstant>(&getContext());
    }
    if (!keepGlobal && ignoreSeparators)
      patterns.add<FlattenView>(&getContext());
    if (failed(applyPatterns(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
