// Moves the elements of each buffer to where its layout says.

#include "Analysis/Buffers.h"
#include "IR/Tensorized.h"
#include "Transforms/Layout/MapProofs.h"
#include "Transforms/Layout/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::tir {
#define GEN_PASS_DEF_APPLYLAYOUTTRANSFORMSPASS
#include "Transforms/Layout/Passes.h.inc"

namespace {

/// Builds `expr` from the ops that the script would use for it.
Value emitIndex(OpBuilder &builder, Location loc, AffineExpr expr,
                ValueRange values) {
  auto emit = [&](AffineExpr part) {
    return emitIndex(builder, loc, part, values);
  };
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return arith::ConstantIndexOp::create(builder, loc, constant.getValue());
  if (auto index = dyn_cast<AffineDimExpr>(expr))
    return values[index.getPosition()];
  AffineExpr lhs = cast<AffineBinaryOpExpr>(expr).getLHS();
  AffineExpr rhs = cast<AffineBinaryOpExpr>(expr).getRHS();
  auto isNegative = [](AffineExpr term) {
    if (term.getKind() == AffineExprKind::Mul)
      term = cast<AffineBinaryOpExpr>(term).getRHS();
    auto constant = dyn_cast<AffineConstantExpr>(term);
    return constant && constant.getValue() < 0;
  };
  AffineExprKind kind = expr.getKind();
  if (kind == AffineExprKind::Add && isNegative(lhs))
    std::swap(lhs, rhs);
  bool subtracts = kind == AffineExprKind::Add && isNegative(rhs);
  Value left = emit(kind == AffineExprKind::CeilDiv ? lhs + rhs - 1 : lhs);
  Value right = emit(subtracts ? -rhs : rhs);
  if (subtracts)
    return arith::SubIOp::create(builder, loc, left, right);
  if (kind == AffineExprKind::Add)
    return arith::AddIOp::create(builder, loc, left, right);
  if (kind == AffineExprKind::Mul)
    return arith::MulIOp::create(builder, loc, left, right);
  if (kind == AffineExprKind::Mod)
    return FloorModOp::create(builder, loc, left, right);
  return FloorDivOp::create(builder, loc, left, right);
}

/// The axis of `buffer` whose size `value` is.
std::optional<int64_t> getAxisRead(Value value, Value buffer) {
  auto dim = value.getDefiningOp<memref::DimOp>();
  if (!dim || dim.getSource() != buffer)
    return std::nullopt;
  std::optional<int64_t> axis = dim.getConstantIndex();
  int64_t rank = cast<MemRefType>(buffer.getType()).getRank();
  return axis && *axis >= 0 && *axis < rank ? axis : std::nullopt;
}

/// The change of one buffer's layout.
class Relayout {
public:
  Relayout(Value buffer, IndexMapAttr layout, Location loc)
      : buffer(buffer), type(cast<MemRefType>(buffer.getType())),
        map(layout.getMap()), loc(loc), builder(loc.getContext()),
        users(buffer.getUsers()), sizes(type.getRank()),
        isSought(type.getRank()) {}

  LogicalResult applyToScratch(AllocOp alloc) {
    if (failed(check()))
      return failure();
    builder.setInsertionPoint(alloc);
    sizes =
        getValueOrCreateConstantIndexOp(builder, loc, alloc.getMixedSizes());
    alloc.getSizesMutable().assign(rewrite());
    // It numbered the old axes.
    alloc.removeAlignAttr();
    return success();
  }

  LogicalResult applyToParameter(func::FuncOp function) {
    if (failed(check()))
      return failure();
    if (!SymbolTable::symbolKnownUseEmpty(function, function->getParentOp()))
      return refuse() << "`" << function.getSymName() << "` has callers";
    // What is built goes in front of a mark, since other ops move or go.
    builder.setInsertionPointToStart(&function.front());
    Operation *mark = arith::ConstantIndexOp::create(builder, loc, 0);
    builder.setInsertionPoint(mark);
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      if (!findSize(axis))
        return refuse() << "a call could no longer tell the size of its axis "
                        << axis << "; some parameter must keep that size";
    MatchShapeOp match = getMatch(buffer);
    SmallVector<Value> dynamic = rewrite();
    if (match)
      match.erase();
    if (!dynamic.empty())
      MatchShapeOp::create(builder, loc, buffer, dynamic);
    mark->erase();
    function.setType(builder.getFunctionType(
        function.front().getArgumentTypes(), function.getResultTypes()));
    return success();
  }

private:
  InFlightDiagnostic refuse() {
    return emitError(loc) << "cannot lay out `" << getDisplayName(buffer)
                          << "`: ";
  }

  LogicalResult check() {
    for (Operation *user : users) {
      for (Operation *up = user; up; up = up->getParentOp())
        if (up->hasAttr(kTensorizedAttr))
          return refuse() << "a tensorized block relies on its present layout";
      if (isa<memref::DimOp>(user)
              ? getAxisRead(user->getResult(0), buffer).has_value()
              : isa<memref::LoadOp, memref::StoreOp, affine::AffineLoadOp,
                    affine::AffineStoreOp, MatchShapeOp>(user))
        continue;
      InFlightDiagnostic error = refuse();
      error << "only loads and stores can follow a layout";
      error.attachNote(user->getLoc())
          << "this `" << user->getName().getStringRef() << "` also uses it";
      return error;
    }
    auto mapped = mapShape(map, type.getShape(), [&] { return refuse(); });
    extents = mapped.value_or(SmallVector<AffineExpr>());
    return mapped;
  }

  /// The size that `axis` of the parameter had, from what a call still passes.
  Value findSize(int64_t axis) {
    if (sizes[axis] || std::exchange(isSought[axis], true))
      return sizes[axis];
    if (!type.isDynamicDim(axis))
      return sizes[axis] = arith::ConstantIndexOp::create(
                 builder, loc, type.getDimSize(axis));
    if (MatchShapeOp match = getMatch(buffer))
      sizes[axis] = recompute(match.getSizes()[type.getDynamicDimIndex(axis)]);
    if (!sizes[axis])
      sizes[axis] = readSize(buffer, axis);
    for (auto match : buffer.getParentBlock()->getOps<MatchShapeOp>()) {
      MemRefType other = match.getBuffer().getType();
      for (int64_t at = 0; at < other.getRank() && !sizes[axis]; ++at)
        if (other.isDynamicDim(at) &&
            getAxisRead(match.getSizes()[other.getDynamicDimIndex(at)],
                        buffer) == axis)
          sizes[axis] = readSize(match.getBuffer(), at);
    }
    isSought[axis] = false;
    return sizes[axis];
  }

  /// Reads `axis` of `parameter`, wherever the map has put it. Null if it is
  /// no longer an axis.
  Value readSize(Value parameter, int64_t axis) {
    std::optional<unsigned> position = axis;
    if (parameter == buffer)
      position = map.getResultPosition(builder.getAffineDimExpr(axis));
    if (!position)
      return nullptr;
    Value size = memref::DimOp::create(builder, loc, parameter, *position);
    made.insert(size);
    return size;
  }

  /// `value` at the start of the function, or null.
  Value recompute(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || made.contains(value))
      return value;
    if (std::optional<int64_t> axis = getAxisRead(value, buffer))
      return findSize(*axis);
    if (!isMemoryEffectFree(op) || op->getNumRegions() > 0)
      return nullptr;
    for (Value operand : op->getOperands()) {
      Value early = recompute(operand);
      if (!early)
        return nullptr;
      op->replaceUsesOfWith(operand, early);
    }
    op->moveBefore(&*builder.getInsertionPoint());
    made.insert(value);
    return value;
  }

  /// A size grows with the old ones, but a skew's `n + m - 1` starts below 0.
  Value emitSize(AffineExpr extent) {
    Value size = emitIndex(builder, loc, extent, sizes);
    SmallVector<AffineExpr> zeros(sizes.size(),
                                  builder.getAffineConstantExpr(0));
    if (cast<AffineConstantExpr>(extent.replaceDims(zeros)).getValue() >= 0)
      return size;
    return arith::MaxSIOp::create(builder, loc, size,
                                  emitIndex(builder, loc, zeros[0], {}));
  }

  /// Changes the type and the users. Returns the new dynamic sizes.
  SmallVector<Value> rewrite() {
    SmallVector<int64_t> shape;
    SmallVector<Value> dynamic;
    for (AffineExpr extent : extents) {
      auto constant = dyn_cast<AffineConstantExpr>(extent);
      shape.push_back(constant ? constant.getValue() : ShapedType::kDynamic);
      if (!constant)
        dynamic.push_back(emitSize(extent));
    }
    for (Operation *user : users)
      follow(user);
    buffer.setType(MemRefType::get(shape, type.getElementType(), AffineMap(),
                                   type.getMemorySpace()));
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (!type.isDynamicDim(axis) && size.use_empty() &&
          !llvm::is_contained(dynamic, size))
        size.getDefiningOp()->erase();
    return dynamic;
  }

  void follow(Operation *user) {
    if (auto dim = dyn_cast<memref::DimOp>(user)) {
      Value size = sizes[*dim.getConstantIndex()];
      Attribute name = dim->getAttr(kNameAttr);
      if (name && made.contains(size))
        size.getDefiningOp()->setAttr(kNameAttr, name);
      dim.replaceAllUsesWith(size);
      dim.erase();
    } else if (auto load = dyn_cast<affine::AffineLoadOp>(user)) {
      load.setMap(map.compose(load.getMap()));
    } else if (auto store = dyn_cast<affine::AffineStoreOp>(user)) {
      store.setMap(map.compose(store.getMap()));
    } else if (auto indices = getAccessIndices(user)) {
      OpBuilder here(user);
      SmallVector<Value> old(indices->getAsOperandRange());
      indices->assign(llvm::map_to_vector(map.getResults(), [&](AffineExpr at) {
        return emitIndex(here, user->getLoc(), at, old);
      }));
    }
  }

  Value buffer;
  MemRefType type;
  AffineMap map;
  Location loc;
  OpBuilder builder;
  SmallVector<Operation *> users;
  /// The old sizes, and the new ones in terms of them.
  SmallVector<Value> sizes;
  SmallVector<AffineExpr> extents;
  SmallVector<bool> isSought;
  /// What has been put at the start of the function.
  DenseSet<Value> made;
};

/// Replaces `tir.layout` among a buffer's attributes by what is left of it.
void retire(NamedAttrList &attributes, IndexMapAttr layout) {
  attributes.erase(kLayoutAttr);
  attributes.erase(kSeparatorsAttr);
  if (!layout.getSeparators().empty())
    attributes.set(
        kSeparatorsAttr,
        DenseI64ArrayAttr::get(layout.getContext(), layout.getSeparators()));
}

LogicalResult applyToParameter(func::FuncOp function, BlockArgument parameter) {
  NamedAttrList attributes(function.getArgAttrDict(parameter.getArgNumber()));
  auto layout = cast_or_null<IndexMapAttr>(attributes.get(kLayoutAttr));
  if (!layout)
    return success();
  SmallVector<int64_t> shape(cast<MemRefType>(parameter.getType()).getShape());
  llvm::replace(shape, ShapedType::kDynamic, int64_t(-1));
  if (failed(Relayout(parameter, layout, function.getLoc())
                 .applyToParameter(function)))
    return failure();

  Builder builder(function);
  SmallVector<Attribute> records;
  if (auto earlier = cast_or_null<ArrayAttr>(attributes.get(kPackedAttr)))
    llvm::append_range(records, earlier);
  records.push_back(builder.getDictionaryAttr(
      {{"map", layout}, {"shape", builder.getDenseI64ArrayAttr(shape)}}));
  attributes.set(kPackedAttr, builder.getArrayAttr(records));
  retire(attributes, layout);
  function.setArgAttrs(parameter.getArgNumber(), attributes);
  return success();
}

LogicalResult applyToScratch(AllocOp alloc) {
  auto layout = alloc->getAttrOfType<IndexMapAttr>(kLayoutAttr);
  if (failed(Relayout(alloc, layout, alloc.getLoc()).applyToScratch(alloc)))
    return failure();
  NamedAttrList attributes(alloc->getDiscardableAttrDictionary());
  retire(attributes, layout);
  alloc->setDiscardableAttrs(attributes);
  return success();
}

struct ApplyLayoutTransforms
    : impl::ApplyLayoutTransformsPassBase<ApplyLayoutTransforms> {
  // Not patterns: a refusal must stop the pass, and types change in place.
  void runOnOperation() override {
    SmallVector<AllocOp> allocs;
    getOperation().walk([&](AllocOp alloc) {
      if (alloc->hasAttr(kLayoutAttr))
        allocs.push_back(alloc);
    });
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (BlockArgument parameter : function.getArguments())
        if (failed(applyToParameter(function, parameter)))
          return signalPassFailure();
    for (AllocOp alloc : allocs)
      if (failed(applyToScratch(alloc)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
