// Structured ops on buffers become loops around named blocks.

#include "Analysis/Buffers.h"
#include "Conversion/LinalgToTir/LinalgToTir.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringSet.h"

namespace mlir::tir::from_linalg {
namespace {

class Names {
public:
  void reserve(StringRef name) { taken.insert(name); }

  std::string take(StringRef base) {
    std::string name = base.str();
    for (unsigned &count = counts[base]; !taken.insert(name).second;)
      name = (base + "_" + Twine(++count)).str();
    return name;
  }

private:
  llvm::StringSet<> taken;
  llvm::StringMap<unsigned> counts;
};

/// The scalar that `op` writes to all of its one output, or null.
Value getFillValue(linalg::LinalgOp op) {
  if (op.getNumDpsInits() != 1 || op.getBlock()->getOperations().size() != 1 ||
      !op.getMatchingIndexingMap(op.getDpsInitOperand(0)).isPermutation())
    return nullptr;
  Value value = op.getBlock()->getTerminator()->getOperand(0);
  if (value.getParentBlock() == op.getBlock())
    value = op.getMatchingOpOperand(cast<BlockArgument>(value))->get();
  return isa<ShapedType>(value.getType()) ? nullptr : value;
}

StringRef getBaseName(linalg::LinalgOp op) {
  if (auto name = op->getAttrOfType<StringAttr>(kNameAttr))
    return name;
  // Bufferization writes padding with a map.
  if (isa<linalg::MapOp>(op) && getFillValue(op))
    return "fill";
  return op->getName().stripDialect();
}

/// Schedules take the sizes of parameters to be positive, and can move an init
/// only if they know its loops to run.
bool isPositive(Value size) {
  if (auto product = size.getDefiningOp<arith::MulIOp>())
    return isPositive(product.getLhs()) && isPositive(product.getRhs());
  auto dim = size.getDefiningOp<memref::DimOp>();
  return dim ? isa<BlockArgument>(dim.getSource())
             : getConstantIntValue(size).value_or(0) > 0;
}

/// How many operands of `op`, and of the ops in it, are views of `root`.
unsigned countUses(Operation *op, Value root) {
  unsigned count = 0;
  op->walk([&](Operation *nested) {
    if (!isMemoryEffectFree(nested))
      for (Value operand : nested->getOperands())
        count += getRootBuffer(operand) == root;
  });
  return count;
}

/// The fill that can wait until `op` first reaches each element of `output`.
linalg::LinalgOp findInit(linalg::LinalgOp op, OpOperand &output) {
  AffineMap map = op.getMatchingIndexingMap(&output);
  Value root = getRootBuffer(output.get());
  if (op.getNumReductionLoops() == 0 ||
      !map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      countUses(op, root) != 1)
    return nullptr;
  // A reduction may keep its axis, as one of a single element.
  for (auto [index, size] : llvm::zip(map.getResults(), op.getShape(&output)))
    if (!isa<AffineDimExpr>(index) && size != 1)
      return nullptr;
  SmallVector<Value> extents = getExtents(op);
  for (auto [loop, kind] : llvm::enumerate(op.getIteratorTypesArray())) {
    bool reduces = kind == utils::IteratorType::reduction;
    if (reduces == map.isFunctionOfDim(loop) ||
        (reduces && !isPositive(extents[loop])))
      return nullptr;
  }
  Operation *last = op->getPrevNode();
  while (last && countUses(last, root) == 0)
    last = last->getPrevNode();
  auto fill = dyn_cast_or_null<linalg::LinalgOp>(last);
  return fill && getFillValue(fill) && fill.getDpsInits()[0] == output.get()
             ? fill
             : nullptr;
}

/// Opens a serial loop, and moves `builder` into it.
Value openLoop(OpBuilder &builder, Location loc, Value min, Value extent,
               Value step, StringRef name) {
  auto loop = ForOp::create(builder, loc, min, extent, step, ForKind::Serial,
                            name, nullptr, nullptr);
  return builder.createBlock(&loop.getRegion(), {}, min.getType(), loc)
      ->getArgument(0);
}

/// `inits` has the first value of each output, or null.
void buildBlock(linalg::LinalgOp op, StringRef name, ArrayRef<Value> inits) {
  OpBuilder builder(op);
  Location loc = op.getLoc();
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  Value one = arith::ConstantIndexOp::create(builder, loc, 1);
  SmallVector<Value> extents = getExtents(op), counters;
  SmallVector<Attribute> kinds, names;
  unsigned spatial = 0, reducing = 0;
  for (auto [extent, type] : llvm::zip(extents, op.getIteratorTypesArray())) {
    bool reduces = type == utils::IteratorType::reduction;
    std::string loop = reduces ? "k" + std::to_string(reducing++)
                               : "i" + std::to_string(spatial++);
    counters.push_back(openLoop(builder, loc, zero, extent, one, loop));
    kinds.push_back(builder.getAttr<IterKindAttr>(reduces ? IterKind::Reduce
                                                          : IterKind::Spatial));
    names.push_back(builder.getStringAttr("v" + loop));
  }
  auto block = BlockOp::create(
      builder, loc, SmallVector<Value>(extents.size(), zero), extents, counters,
      Value(), name, builder.getArrayAttr(kinds), builder.getArrayAttr(names),
      DictionaryAttr());
  Block *body = builder.createBlock(
      &block.getRegion(), {}, ValueRange(counters).getTypes(),
      SmallVector<Location>(counters.size(), loc));
  auto locate = [&](OpOperand &operand) {
    return llvm::map_to_vector(op.getMatchingIndexingMap(&operand).getResults(),
                               [&](AffineExpr index) {
                                 return expand(builder, loc, index,
                                               body->getArguments());
                               });
  };
  auto store = [&](ValueRange values) {
    for (auto [value, output] : llvm::zip(values, op.getDpsInitsMutable()))
      if (value)
        memref::StoreOp::create(builder, loc, value, output.get(),
                                locate(output));
  };

  if (llvm::any_of(inits, [](Value init) { return bool(init); })) {
    builder.createBlock(&InitOp::create(builder, loc).getRegion());
    store(inits);
    builder.setInsertionPointToEnd(body);
  }
  IRMapping mapping;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    BlockArgument argument = op.getMatchingBlockArgument(operand);
    Value value = operand->get();
    if (isa<MemRefType>(value.getType()) && !argument.use_empty())
      value = memref::LoadOp::create(builder, loc, value, locate(*operand));
    mapping.map(argument, value);
  }
  for (Operation &each : op.getBlock()->without_terminator())
    builder.clone(each, mapping);
  store(llvm::map_to_vector(
      op.getBlock()->getTerminator()->getOperands(),
      [&](Value value) { return mapping.lookupOrDefault(value); }));
  block.walk([&](linalg::IndexOp index) {
    index.replaceAllUsesWith(body->getArgument(index.getDim()));
    index.erase();
  });
}

void replaceLoop(scf::ForOp loop) {
  if (loop.getNumResults() > 0 || loop.getUnsignedCmp())
    return;
  OpBuilder builder(loop);
  Value extent = builder.createOrFold<arith::SubIOp>(
      loop.getLoc(), loop.getUpperBound(), loop.getLowerBound());
  loop.getInductionVar().replaceAllUsesWith(
      openLoop(builder, loop.getLoc(), loop.getLowerBound(), extent,
               loop.getStep(), "t"));
  loop.getBody()->getTerminator()->erase();
  Block *body = builder.getBlock();
  body->getOperations().splice(body->end(), loop.getBody()->getOperations());
  loop.erase();
}

} // namespace

SmallVector<Value> getExtents(linalg::LinalgOp op) {
  SmallVector<Value> extents(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [axis, index] : llvm::enumerate(map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (loop && !extents[loop.getPosition()])
        extents[loop.getPosition()] = getSize(operand.get(), axis);
    }
  }
  return extents;
}

void buildBlocks(func::FuncOp function) {
  Names blocks, buffers;
  SmallVector<linalg::LinalgOp> ops;
  function.walk([&](BlockOp block) { blocks.reserve(block.getBlockName()); });
  function.walk([&](linalg::LinalgOp op) { ops.push_back(op); });

  DenseMap<Operation *, SmallVector<Value>> inits;
  DenseSet<Operation *> absorbed;
  for (linalg::LinalgOp op : ops)
    for (OpOperand &output : op.getDpsInitsMutable()) {
      linalg::LinalgOp fill = findInit(op, output);
      inits[op].push_back(fill ? getFillValue(fill) : Value());
      if (fill)
        absorbed.insert(fill);
    }

  // Scratch is named after the last block that writes it.
  DenseMap<Value, std::string> writers;
  for (linalg::LinalgOp op : ops) {
    if (absorbed.contains(op))
      continue;
    std::string name = blocks.take(getBaseName(op));
    for (Value output : op.getDpsInits())
      writers[getRootBuffer(output)] = name;
    buildBlock(op, name, inits[op]);
  }
  for (linalg::LinalgOp op : ops)
    op->erase();

  IRRewriter rewriter(function.getContext());
  function.walk([&](Operation *op) {
    if (isa<memref::DeallocOp>(op))
      return op->erase();
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return replaceLoop(loop);
    if (!isa<memref::AllocOp, memref::AllocaOp>(op))
      return;
    Value buffer = op->getResult(0);
    std::string name = writers.lookup(buffer);
    rewriter.setInsertionPoint(op);
    rewriter.replaceOpWithNewOp<AllocOp>(
        op, buffer.getType(), op->getOperands(),
        buffers.take(name.empty() ? "buffer" : name), false,
        DenseI64ArrayAttr());
  });
}

} // namespace mlir::tir::from_linalg
