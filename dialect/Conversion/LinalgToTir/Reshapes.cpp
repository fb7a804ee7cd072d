// The sizes of a reshape, and the checks that they agree with its source's.

#include "Conversion/LinalgToTir/LinalgToTir.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Iterators.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir::from_linalg {
namespace {

class ReshapeChecker {
public:
  explicit ReshapeChecker(Operation *op)
      : builder(op->getLoc(), op), source(op->getOperand(0)) {}

  template <typename Op>
  void checkExpansion(Op op) {
    if (op.getResultType().hasStaticShape())
      return;
    SmallVector<Value> sizes = getValueOrCreateConstantIndexOp(
        builder, op.getLoc(), op.getMixedOutputShape());
    for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices()))
      requireCount(ArrayRef(sizes).slice(group.front(), group.size()),
                   getSourceSize(axis));
  }

  void checkReshape(Operation *op) {
    auto type = cast<ShapedType>(op->getResultTypes()[0]);
    SmallVector<Value> sizes, given;
    for (auto [axis, stated] : llvm::enumerate(type.getShape())) {
      Value shape = op->getOperand(1), at = constant(axis);
      Value size = isa<TensorType>(shape.getType())
                       ? builder.createOrFold<tensor::ExtractOp>(shape, at)
                       : builder.createOrFold<memref::LoadOp>(shape, at);
      sizes.push_back(getValueOrCreateCastToIndexLike(
          builder, op->getLoc(), builder.getIndexType(), size));
      if (ShapedType::isStatic(stated))
        require(Predicate::eq, sizes.back(), constant(stated),
                "the shape and the type of a reshape differ in size");
    }
    for (int64_t axis : llvm::seq(cast<ShapedType>(source.getType()).getRank()))
      given.push_back(getSourceSize(axis));
    requireCount(sizes, count(given));
  }

private:
  using Predicate = arith::CmpIPredicate;

  Value constant(int64_t number) {
    return arith::ConstantIndexOp::create(builder, number);
  }

  Value getSourceSize(int64_t axis) {
    return linalg::createOrFoldDimOp(builder, builder.getLoc(), source, axis);
  }

  Value count(ValueRange sizes) {
    Value product = constant(1);
    for (Value size : sizes)
      product = builder.createOrFold<arith::MulIOp>(product, size);
    return product;
  }

  void require(Predicate predicate, Value lhs, Value rhs, StringRef message) {
    cf::AssertOp::create(
        builder, builder.createOrFold<arith::CmpIOp>(predicate, lhs, rhs),
        message);
  }

  void requireCount(ValueRange sizes, Value given) {
    for (Value size : sizes)
      require(Predicate::sge, size, constant(0),
              "a reshape has a negative size");
    require(Predicate::eq, count(sizes), given,
            "the source and the result of a reshape differ in size");
  }

  ImplicitLocOpBuilder builder;
  Value source;
};

/// Whether `buffer` is scratch that only holds the shape of reshapes.
bool isShapeBuffer(Value buffer) {
  Operation *op = buffer.getDefiningOp();
  return isa_and_nonnull<memref::AllocOp, memref::AllocaOp, AllocOp>(op) &&
         llvm::all_of(buffer.getUses(), [&](OpOperand &use) {
           auto store = dyn_cast<memref::StoreOp>(use.getOwner());
           if (store)
             return store->getBlock() == op->getBlock() &&
                    store.getIndices().size() == 1 &&
                    getConstantIntValue(store.getIndices()[0]).has_value();
           return isa<memref::LoadOp, memref::DeallocOp>(use.getOwner()) ||
                  (isa<memref::ReshapeOp>(use.getOwner()) &&
                   use.getOperandNumber() == 1);
         });
}

/// The element of `shape` that `user` would load, if a store before it says.
Value findStoredSize(Value shape, int64_t axis, Operation *user) {
  if (!isShapeBuffer(shape))
    return nullptr;
  user = shape.getParentBlock()->findAncestorOpInBlock(*user);
  memref::StoreOp last;
  for (Operation *op : shape.getUsers())
    if (auto store = dyn_cast<memref::StoreOp>(op))
      if (getConstantIntValue(store.getIndices()[0]) == axis &&
          store->isBeforeInBlock(user) &&
          (!last || last->isBeforeInBlock(store)))
        last = store;
  return last ? last.getValue() : nullptr;
}

} // namespace

void checkReshapes(func::FuncOp function) {
  function.walk([](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<tensor::ExpandShapeOp, memref::ExpandShapeOp>(
            [](auto view) { ReshapeChecker(view).checkExpansion(view); })
        .Case<tensor::ReshapeOp, memref::ReshapeOp>(
            [](auto view) { ReshapeChecker(view).checkReshape(view); });
  });
}

Value getReshapedSize(memref::ReshapeOp op, int64_t axis) {
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value size = findStoredSize(op.getShape(), axis, op);
  if (auto numbers = dyn_cast_or_null<DenseIntElementsAttr>(
          getConstantElements(op.getShape())))
    return arith::ConstantIndexOp::create(
        builder, numbers.getValues<APInt>()[axis].getSExtValue());
  if (!size) {
    Value at = arith::ConstantIndexOp::create(builder, axis);
    size = builder.createOrFold<memref::LoadOp>(op.getShape(), at);
  }
  auto widening = size.getDefiningOp<arith::IndexCastOp>();
  if (widening && size.getType().isInteger(64))
    return widening.getIn();
  Type index = builder.getIndexType();
  return size.getType() == index
             ? size
             : builder.createOrFold<arith::IndexCastOp>(index, size);
}

Value createReshape(OpBuilder &builder, Location loc, MemRefType type,
                    Value source, ArrayRef<OpFoldResult> sizes) {
  Value shape = memref::AllocaOp::create(
      builder, loc, MemRefType::get({type.getRank()}, builder.getIndexType()));
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    Value at = arith::ConstantIndexOp::create(builder, loc, axis);
    memref::StoreOp::create(builder, loc,
                            getValueOrCreateConstantIndexOp(builder, loc, size),
                            shape, at);
  }
  return memref::ReshapeOp::create(builder, loc, type, source, shape);
}

static SmallVector<Value> findShapes(func::FuncOp function) {
  SetVector<Value> shapes;
  function.walk([&](memref::ReshapeOp op) { shapes.insert(op.getShape()); });
  return llvm::filter_to_vector(shapes, isShapeBuffer);
}

void forwardShapes(func::FuncOp function) {
  for (Value shape : findShapes(function))
    for (Operation *user : llvm::to_vector(shape.getUsers()))
      if (auto load = dyn_cast<memref::LoadOp>(user))
        if (auto axis = getConstantIntValue(load.getIndices()[0]))
          if (Value size = findStoredSize(shape, *axis, load)) {
            load.replaceAllUsesWith(size);
            load.erase();
          }
}

void eraseReshapes(func::FuncOp function) {
  SmallVector<Value> shapes = findShapes(function);
  function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isa<ViewLikeOpInterface, memref::TransposeOp, memref::DimOp>(op) &&
        op->use_empty())
      op->erase();
  });
  for (Value shape : shapes)
    if (llvm::all_of(shape.getUsers(), llvm::IsaPred<memref::StoreOp>))
      for (Operation *store : llvm::to_vector(shape.getUsers()))
        store->erase();
}

} // namespace mlir::tir::from_linalg
