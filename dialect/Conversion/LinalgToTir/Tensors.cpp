// What a function on tensors needs before and after upstream bufferizes it.

#include "Conversion/LinalgToTir/LinalgToTir.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tir::from_linalg {

LogicalResult dropDeadResults(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk([&](linalg::GenericOp op) {
    if (llvm::any_of(op->getResults(),
                     [](Value result) { return result.use_empty(); }))
      ops.push_back(op);
  });
  if (ops.empty())
    return success();
  RewritePatternSet patterns(function.getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  return applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig()
          .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
          .setScope(&function.getBody()));
}

/// Bufferization would copy a shared fill, and reuse a shared `tensor.empty`
/// for unrelated stages.
static void unshareDestination(OpOperand &destination) {
  Operation *source = destination.get().getDefiningOp();
  OpBuilder builder(destination.getOwner());
  SplatElementsAttr splat;
  if (matchPattern(destination.get(), m_Constant(&splat))) {
    Location loc = source->getLoc();
    auto element = dyn_cast<TypedAttr>(splat.getSplatValue<Attribute>());
    if (!element)
      return;
    Value value = arith::ConstantOp::create(builder, loc, element);
    Value empty = tensor::EmptyOp::create(
        builder, loc, splat.getType().getShape(), splat.getElementType());
    destination.set(
        linalg::FillOp::create(builder, loc, value, empty).getResult(0));
  } else if (isa_and_nonnull<linalg::FillOp, tensor::EmptyOp>(source)) {
    Operation *copy = builder.clone(*source);
    destination.set(copy->getResult(0));
    if (source->use_empty())
      source->erase();
    if (auto fill = dyn_cast<linalg::FillOp>(copy))
      unshareDestination(*fill.getDpsInitOperand(0));
  }
}

/// A stage that overwrites all of an earlier result gets a buffer of its own,
/// so that a schedule can inline either of the two.
static void dropUnreadDestinations(linalg::LinalgOp op) {
  OpBuilder builder(op);
  for (OpOperand &destination : op.getDpsInitsMutable()) {
    Value old = destination.get();
    if (isa_and_nonnull<linalg::LinalgOp, arith::ConstantOp>(
            old.getDefiningOp()) &&
        !op.payloadUsesValueFromOperand(&destination) &&
        op.getMatchingIndexingMap(&destination).isPermutation())
      destination.set(tensor::EmptyOp::create(
          builder, op.getLoc(),
          tensor::getMixedSizes(builder, op.getLoc(), old),
          getElementTypeOrSelf(old)));
  }
}

/// Bufferization needs a loop to yield the buffer that it was given, so what
/// was computed elsewhere is copied there.
static void yieldInPlace(Block &body, ValueRange carried) {
  Operation *yield = body.getTerminator();
  OpBuilder builder(yield);
  for (auto [next, given] :
       llvm::zip(yield->getOpOperands().take_back(carried.size()), carried)) {
    auto type = dyn_cast<TensorType>(given.getType());
    if (!type || !type.hasStaticShape() || type != next.get().getType())
      continue;
    Value origin = next.get();
    while (auto op = origin.getDefiningOp<DestinationStyleOpInterface>())
      origin = op.getTiedOpOperand(cast<OpResult>(origin))->get();
    if (origin.getDefiningOp<tensor::EmptyOp>() ||
        !body.getParent()->isAncestor(origin.getParentRegion()))
      next.set(bufferization::MaterializeInDestinationOp::create(
                   builder, yield->getLoc(), next.get(), given)
                   .getResult());
  }
}

void prepareTensors(func::FuncOp function) {
  for (BlockArgument parameter : function.getArguments())
    if (isa<TensorType>(parameter.getType()))
      function.setArgAttr(parameter.getArgNumber(), "bufferization.writable",
                          BoolAttr::get(function.getContext(), false));
  for (auto op : function.getOps<linalg::LinalgOp>())
    dropUnreadDestinations(op);
  // A walk may not erase what it has yet to visit, and sources come earlier.
  function.walk([](DestinationStyleOpInterface op) {
    for (OpOperand &destination : op.getDpsInitsMutable())
      if (isa<TensorType>(destination.get().getType()))
        unshareDestination(destination);
  });
  function.walk([](scf::ForOp loop) {
    yieldInPlace(*loop.getBody(), loop.getRegionIterArgs());
  });
  function.walk([](scf::WhileOp loop) {
    if (loop.getInits().getTypes() != loop.getResultTypes())
      return;
    for (Block *body : {loop.getBeforeBody(), loop.getAfterBody()})
      yieldInPlace(*body, body->getArguments());
  });
}

/// Makes `result` be `home`, if it is a whole allocation or a reshape of one.
static bool computeIn(Value result, Value home, Block &top) {
  Operation *op = result.getDefiningOp();
  if (!op || op->getBlock() != &top)
    return false;
  bool isReshaped = false;
  for (; isa_and_nonnull<memref::CastOp, memref::ExpandShapeOp,
                         memref::CollapseShapeOp, memref::ReshapeOp>(op);
       op = op->getOperand(0).getDefiningOp())
    isReshaped |= !isa<memref::CastOp>(op);
  auto alloc = dyn_cast_or_null<memref::AllocOp>(op);
  if (!alloc || !alloc.getType().getLayout().isIdentity())
    return false;

  OpBuilder builder(alloc);
  Location loc = alloc.getLoc();
  MemRefType type = alloc.getType();
  if (isReshaped)
    home = createReshape(builder, loc, type, home, alloc.getMixedSizes());
  else if (memref::CastOp::areCastCompatible(home.getType(), type))
    home = builder.createOrFold<memref::CastOp>(loc, type, home);
  else
    return false;
  alloc.replaceAllUsesWith(home);
  alloc.erase();
  return true;
}

FailureOr<SmallVector<Output>> moveResultsToParameters(func::FuncOp function) {
  SmallVector<Output> outputs;
  Block &top = function.front();
  Operation *exit = top.getTerminator();
  if (exit->getNumOperands() == 0)
    return outputs;
  if (!function.symbolKnownUseEmpty(function->getParentOp()))
    return emitError(function.getLoc())
           << "`" << function.getSymName()
           << "` returns a value, and a call of it cannot be inlined";

  // First, since the allocations that know them are about to go.
  for (Value result : exit->getOperands()) {
    Output &output = outputs.emplace_back();
    if (auto type = dyn_cast<MemRefType>(result.getType()))
      for (int64_t axis = 0; axis < type.getRank(); ++axis)
        output.sizes.push_back(getSize(result, axis));
  }
  OpBuilder builder(exit);
  Location loc = exit->getLoc();
  for (auto [at, output] : llvm::enumerate(outputs)) {
    Value result = exit->getOperand(at);
    auto buffer = dyn_cast<MemRefType>(result.getType());
    if (!buffer && !result.getType().isIntOrIndexOrFloat())
      return emitError(loc) << "cannot return " << result.getType();
    auto type =
        buffer ? MemRefType::get(buffer.getShape(), buffer.getElementType())
               : MemRefType::get({}, result.getType());
    NamedAttrList attributes;
    if (DictionaryAttr given = function.getResultAttrDict(at))
      for (NamedAttribute attribute : given)
        if (attribute.getName().strref().starts_with("tir."))
          attributes.push_back(attribute);
    if (!attributes.get(kNameAttr))
      attributes.set(kNameAttr, builder.getStringAttr(
                                    at ? "out_" + std::to_string(at) : "out"));
    if (failed(function.insertArgument(
            function.getNumArguments(), type,
            attributes.getDictionary(builder.getContext()), loc)))
      return failure();
    output.parameter = top.getArguments().back();
    if (!buffer)
      memref::StoreOp::create(builder, loc, result, output.parameter);
    else if (buffer != type || !computeIn(result, output.parameter, top))
      memref::CopyOp::create(builder, loc, result, output.parameter);
  }
  exit->setOperands({});
  function.removeResAttrsAttr();
  function.setFunctionType(builder.getFunctionType(top.getArgumentTypes(), {}));
  return outputs;
}

} // namespace mlir::tir::from_linalg
