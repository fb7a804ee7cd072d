// Sizes and indices through views, since the analysis knows only whole buffers.

#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Conversion/LinalgToTir/Polynomials.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"

namespace mlir::tir::from_linalg {

static Value materialize(OpBuilder &builder, Location loc, OpFoldResult size) {
  if (auto value = dyn_cast<Value>(size))
    return value;
  return arith::ConstantIndexOp::create(builder, loc,
                                        *getConstantIntValue(size));
}

/// The axes of a subview's source that its result keeps.
static SmallVector<unsigned> getKeptAxes(memref::SubViewOp view) {
  llvm::SmallBitVector dropped = view.getDroppedDims();
  return llvm::filter_to_vector(llvm::seq<unsigned>(dropped.size()),
                                [&](unsigned axis) { return !dropped[axis]; });
}

Value getSize(Value buffer, int64_t axis) {
  auto type = cast<MemRefType>(buffer.getType());
  Operation *op = buffer.getDefiningOp();
  OpBuilder builder(buffer.getContext());
  Location loc = buffer.getLoc();
  if (op)
    builder.setInsertionPoint(op);
  else
    builder.setInsertionPointToStart(buffer.getParentBlock());
  if (!type.isDynamicDim(axis))
    return arith::ConstantIndexOp::create(builder, loc, type.getDimSize(axis));

  unsigned position = type.getDynamicDimIndex(axis);
  if (isa_and_nonnull<memref::AllocOp, memref::AllocaOp, AllocOp>(op))
    return op->getOperand(position);
  if (auto view = dyn_cast_or_null<memref::SubViewOp>(op))
    return materialize(builder, loc,
                       view.getMixedSizes()[getKeptAxes(view)[axis]]);
  if (auto view = dyn_cast_or_null<memref::ExpandShapeOp>(op))
    return materialize(builder, loc, view.getMixedOutputShape()[axis]);
  if (auto view = dyn_cast_or_null<memref::ReinterpretCastOp>(op))
    return materialize(builder, loc, view.getMixedSizes()[axis]);
  if (auto view = dyn_cast_or_null<memref::ReshapeOp>(op))
    return getReshapedSize(view, axis);
  if (auto view = dyn_cast_or_null<memref::TransposeOp>(op))
    return getSize(view.getIn(), view.getPermutation().getDimPosition(axis));
  if (auto view = dyn_cast_or_null<memref::CastOp>(op))
    return getSize(view.getSource(), axis);
  if (auto view = dyn_cast_or_null<memref::CollapseShapeOp>(op)) {
    Value product = arith::ConstantIndexOp::create(builder, loc, 1);
    SmallVector<ReassociationIndices> groups = view.getReassociationIndices();
    for (int64_t part : groups[axis])
      product = builder.createOrFold<arith::MulIOp>(
          loc, product, getSize(view.getSrc(), part));
    return product;
  }
  for (Operation *user : buffer.getUsers())
    if (auto match = dyn_cast<MatchShapeOp>(user))
      return match.getSizes()[position];
  if (op)
    builder.setInsertionPointAfter(op);
  return memref::DimOp::create(builder, loc, buffer, axis);
}

Value expand(OpBuilder &builder, Location loc, AffineExpr expr, ValueRange dims,
             ValueRange symbols) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return arith::ConstantIndexOp::create(builder, loc, constant.getValue());
  auto binary = cast<AffineBinaryOpExpr>(expr);
  AffineExpr left = binary.getLHS(), right = binary.getRHS();
  if (expr.getKind() == AffineExprKind::CeilDiv)
    left = left + right - 1;
  Value a = expand(builder, loc, left, dims, symbols);
  Value b = expand(builder, loc, right, dims, symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return builder.createOrFold<arith::AddIOp>(loc, a, b);
  case AffineExprKind::Mul:
    return builder.createOrFold<arith::MulIOp>(loc, a, b);
  case AffineExprKind::Mod:
    return builder.createOrFold<FloorModOp>(loc, a, b);
  default:
    return builder.createOrFold<FloorDivOp>(loc, a, b);
  }
}

void expandIndices(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    rewriter.setInsertionPoint(op);
    Location loc = op->getLoc();
    // A size is never negative, so every division rounds it down.
    if (isa<arith::DivSIOp, arith::DivUIOp>(op) &&
        op->getOperand(0).getDefiningOp<memref::DimOp>() &&
        getConstantIntValue(op->getOperand(1)).value_or(0) > 0)
      rewriter.replaceOpWithNewOp<FloorDivOp>(op, op->getOperand(0),
                                              op->getOperand(1));
    else if (isa<affine::AffineApplyOp, affine::AffineMinOp,
                 affine::AffineMaxOp>(op)) {
      AffineMap map =
          cast<AffineMapAttr>(*op->getInherentAttr("map")).getValue();
      ValueRange operands = op->getOperands();
      Value all;
      for (AffineExpr expr : map.getResults()) {
        Value next =
            expand(rewriter, loc, expr, operands.take_front(map.getNumDims()),
                   operands.drop_front(map.getNumDims()));
        all = !all ? next
              : isa<affine::AffineMinOp>(op)
                  ? rewriter.createOrFold<arith::MinSIOp>(loc, all, next)
                  : rewriter.createOrFold<arith::MaxSIOp>(loc, all, next);
      }
      rewriter.replaceOp(op, all);
    }
  });
}

namespace {

/// An element of a buffer, which steps from a view to the view's source.
struct ViewElement {
  OpBuilder builder;
  Location loc;
  Value buffer;
  SmallVector<Value> indices;

  Value zero() { return arith::ConstantIndexOp::create(builder, loc, 0); }

  Value multiplyAdd(Value a, Value b, Value c) {
    return builder.createOrFold<arith::AddIOp>(
        loc, builder.createOrFold<arith::MulIOp>(loc, a, b), c);
  }

  Value join(ArrayRef<int64_t> axes) {
    Value flat = zero();
    for (int64_t axis : axes)
      flat = multiplyAdd(flat, getSize(buffer, axis), indices[axis]);
    return flat;
  }

  void split(Value flat, Value source, ArrayRef<int64_t> axes,
             MutableArrayRef<Value> parts) {
    auto type = cast<MemRefType>(source.getType());
    axes =
        axes.drop_while([&](int64_t at) { return type.getDimSize(at) == 1; });
    for (int64_t axis : llvm::reverse(axes)) {
      Value size = getSize(source, axis);
      parts[axis] = axis == axes.front()
                        ? flat
                        : builder.createOrFold<FloorModOp>(loc, flat, size);
      flat = builder.createOrFold<FloorDivOp>(loc, flat, size);
    }
  }

  /// Only axes that the reshape mixes share a flat index. It mixes none across
  /// a cut that has as many elements before it, or after it, in both shapes.
  void regroup(Value source, MutableArrayRef<Value> outer) {
    SizeAlgebra sizes;
    auto countSides = [&](Value of, size_t rank) {
      Polynomial one =
          sizes.read(arith::ConstantIndexOp::create(builder, loc, 1));
      SmallVector<std::pair<Polynomial, Polynomial>> sides(rank + 1,
                                                           {one, one});
      for (size_t axis = 0; axis < rank; ++axis) {
        Polynomial size = sizes.read(getSize(of, static_cast<int64_t>(axis)));
        for (auto [cut, both] : llvm::enumerate(sides)) {
          Polynomial &side = axis < cut ? both.first : both.second;
          side = multiply(side, size);
        }
      }
      return sides;
    };
    auto own = countSides(buffer, indices.size()),
         given = countSides(source, outer.size());
    size_t start = 0, first = 0;
    auto cutAt = [&](size_t end, size_t last) {
      split(join(llvm::to_vector(llvm::seq<int64_t>(start, end))), source,
            llvm::to_vector(llvm::seq<int64_t>(first, last)), outer);
      start = end;
      first = last;
    };
    for (size_t end = 1; end < indices.size(); ++end)
      for (size_t last = first; last < outer.size() && start < end; ++last)
        if (own[end].first == given[last].first ||
            own[end].second == given[last].second)
          cutAt(end, last);
    cutAt(indices.size(), outer.size());
  }

  bool stepToSource() {
    Operation *op = buffer.getDefiningOp();
    if (!isa_and_nonnull<memref::SubViewOp, memref::ExpandShapeOp,
                         memref::CollapseShapeOp, memref::TransposeOp,
                         memref::CastOp, memref::ReshapeOp>(op))
      return false;
    Value source = op->getOperand(0);
    // A reshape needs only the order of the elements, which these keep.
    while (isa<memref::ReshapeOp>(op) &&
           isa_and_nonnull<memref::ExpandShapeOp, memref::CollapseShapeOp,
                           memref::ReshapeOp>(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    SmallVector<Value> outer(cast<MemRefType>(source.getType()).getRank(),
                             zero());
    if (auto view = dyn_cast<memref::SubViewOp>(op)) {
      for (auto [axis, index] : llvm::zip(getKeptAxes(view), indices))
        outer[axis] = index;
      for (auto [index, stride, offset] :
           llvm::zip(outer, view.getMixedStrides(), view.getMixedOffsets()))
        index = multiplyAdd(index, materialize(builder, loc, stride),
                            materialize(builder, loc, offset));
    } else if (auto view = dyn_cast<memref::ExpandShapeOp>(op)) {
      for (auto [index, axes] :
           llvm::zip(outer, view.getReassociationIndices()))
        index = join(axes);
    } else if (auto view = dyn_cast<memref::CollapseShapeOp>(op)) {
      for (auto [index, axes] :
           llvm::zip(indices, view.getReassociationIndices()))
        split(index, source, axes, outer);
    } else if (auto view = dyn_cast<memref::TransposeOp>(op)) {
      for (auto [axis, index] : llvm::enumerate(indices))
        outer[view.getPermutation().getDimPosition(axis)] = index;
    } else if (isa<memref::ReshapeOp>(op)) {
      regroup(source, outer);
    } else {
      outer = indices;
    }
    buffer = source;
    indices = outer;
    return true;
  }
};

} // namespace

template <typename Access>
static void fold(Access access) {
  ViewElement element{OpBuilder(access), access.getLoc(), access.getMemref(),
                      access.getIndices()};
  while (element.stepToSource())
    ;
  access.getMemrefMutable().set(element.buffer);
  access.getIndicesMutable().assign(element.indices);
}

ElementsAttr getConstantElements(Value buffer) {
  auto read = buffer.getDefiningOp<memref::GetGlobalOp>();
  if (!read)
    return nullptr;
  auto global = SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(
      read, read.getNameAttr());
  return global.getConstantInitValue();
}

/// The value of every element of a constant, if they are all the same.
static TypedAttr getSplat(Value buffer) {
  auto splat = dyn_cast_or_null<SplatElementsAttr>(getConstantElements(buffer));
  return splat ? dyn_cast<TypedAttr>(splat.getSplatValue<Attribute>())
               : nullptr;
}

void foldViews(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  function.walk([](memref::StoreOp store) { fold(store); });
  function.walk([&](memref::LoadOp load) {
    fold(load);
    rewriter.setInsertionPoint(load);
    if (TypedAttr splat = getSplat(load.getMemref()))
      rewriter.replaceOpWithNewOp<arith::ConstantOp>(load, splat);
  });
}

} // namespace mlir::tir::from_linalg
