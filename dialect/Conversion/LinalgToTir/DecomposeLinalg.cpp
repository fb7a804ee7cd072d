// Leaves a function of linalg with no calls, and only structured ops.

#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Conversion/Passes.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::tir {
#define GEN_PASS_DEF_DECOMPOSELINALGPASS
#include "Conversion/Passes.h.inc"

OpPassManager from_linalg::parseModulePipeline(StringRef pipeline) {
  OpPassManager passes(ModuleOp::getOperationName(),
                       OpPassManager::Nesting::Implicit);
  if (failed(parsePassPipeline(pipeline, passes)))
    llvm::reportFatalUsageError("upstream's passes are not registered");
  return passes;
}

namespace {

/// Upstream's passes assert on some of what this refuses.
WalkResult checkSupported(Operation *op) {
  auto refuse = [&] { return emitError(op->getLoc()); };
  if (!op->isRegistered())
    return refuse() << "`" << op->getName() << "` is of an unknown dialect";
  SmallVector<Type> types(op->getResultTypes());
  if (auto function = dyn_cast<func::FuncOp>(op)) {
    if (function.getBody().getBlocks().size() > 1)
      return refuse() << "the body of `" << function.getSymName()
                      << "` must be one block";
    llvm::append_range(types, function.getArgumentTypes());
  }
  for (Type type : types) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (isa<UnrankedTensorType, UnrankedMemRefType>(type) ||
        (tensor && tensor.getEncoding()) ||
        (isa<TensorType, MemRefType>(type) &&
         !getElementTypeOrSelf(type).isIntOrIndexOrFloat()))
      return refuse() << type << " is not supported; an array needs a rank, "
                      << "no encoding, and integers or floats";
  }
  if (!isa<linalg::LinalgOp>(op))
    return WalkResult::advance();
  if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<VectorType>))
    return refuse() << "`" << op->getName() << "` cannot take a vector";
  if (op->getParentOfType<linalg::LinalgOp>())
    return refuse() << "a structured op cannot be inside another";
  return WalkResult::advance();
}

/// The distance between two narrow bounds may not fit their type. An extent
/// would wrap, and upstream's canonicalizer takes such a loop for empty.
void widenLoop(scf::ForOp loop) {
  Value variable = loop.getInductionVar();
  Type narrow = variable.getType();
  if (narrow.isIndex() || loop.getUnsignedCmp() ||
      getConstantIntValue(loop.getLowerBound()) == 0)
    return;
  OpBuilder builder(loop);
  for (OpOperand &bound : loop->getOpOperands().take_front(3))
    bound.set(builder.createOrFold<arith::IndexCastOp>(
        loop.getLoc(), builder.getIndexType(), bound.get()));
  variable.setType(builder.getIndexType());
  builder.setInsertionPointToStart(loop.getBody());
  auto cast =
      arith::IndexCastOp::create(builder, loop.getLoc(), narrow, variable);
  variable.replaceAllUsesExcept(cast, cast);
}

LogicalResult decomposeSoftmax(RewriterBase &rewriter, linalg::SoftmaxOp op) {
  Location loc = op.getLoc();
  Value destination = op.getOutput();
  bool isOnBuffers = op->getNumResults() == 0;
  if (!isa<FloatType>(op.getInputOperandType().getElementType()) ||
      op.getInputOperandType().getElementType() !=
          op.getOutputOperandType().getElementType())
    return emitError(loc, "a softmax needs one type of float");
  // Upstream decomposes only the form on tensors.
  for (OpOperand &operand : op->getOpOperands())
    if (auto type = dyn_cast<MemRefType>(operand.get().getType()))
      operand.set(bufferization::ToTensorOp::create(
          rewriter, loc, memref::getTensorTypeFromMemRefType(type),
          operand.get(), /*restrict=*/true,
          /*writable=*/operand.getOperandNumber() == 1));
  // Or the exponentials would be kept in the result, and then overwritten.
  Value scratch = tensor::EmptyOp::create(
      rewriter, loc, tensor::getMixedSizes(rewriter, loc, op.getOutput()),
      op.getOutputOperandType().getElementType());
  Value output = op.getOutput();
  op.getOutputMutable().set(scratch);

  Operation *before = op->getPrevNode();
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (failed(results))
    return emitError(loc, "this softmax cannot be decomposed");
  SmallVector<linalg::GenericOp> stages;
  for (Operation *made = before; made != op; made = made->getNextNode())
    if (auto stage = dyn_cast<linalg::GenericOp>(made))
      stages.push_back(stage);
  StringRef names[] = {"softmax_max", "softmax_exp", "softmax_sum", "softmax"};
  for (auto [stage, name] : llvm::zip(stages, names))
    stage->setAttr(kNameAttr, rewriter.getStringAttr(name));
  stages.back().getDpsInitOperand(0)->set(output);
  // A row with a NaN gives NaNs under either maximum, and this is `T.max`.
  auto start = stages.front().getDpsInits()[0].getDefiningOp<linalg::FillOp>();
  auto element = cast<FloatType>(getElementTypeOrSelf(output));
  OpBuilder builder(start);
  start->setOperand(
      0, arith::ConstantFloatOp::create(
             builder, loc, element,
             APFloat::getInf(element.getFloatSemantics(), /*Negative=*/true)));
  stages.front().walk([&](arith::MaxNumFOp maximum) {
    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPoint(maximum);
    rewriter.replaceOpWithNewOp<arith::MaximumFOp>(maximum, maximum.getRhs(),
                                                   maximum.getLhs());
  });

  Value result = results->front();
  result.setType(output.getType());
  if (!isOnBuffers) {
    rewriter.replaceOp(op, result);
    return success();
  }
  bufferization::MaterializeInDestinationOp::create(rewriter, loc, result,
                                                    destination)
      .setWritable(true);
  rewriter.eraseOp(op);
  return success();
}

LogicalResult decomposePacking(RewriterBase &rewriter, Operation *op) {
  auto name = rewriter.getStringAttr(op->getName().stripDialect());
  auto pack = dyn_cast<linalg::PackOp>(op);
  auto unpack = dyn_cast<linalg::UnPackOp>(op);
  if (op->getNumResults() != 1 ||
      !(pack ? pack.getInnerTiles() : unpack.getInnerTiles()).empty())
    return emitError(op->getLoc())
           << "`" << op->getName() << "` needs tensors and constant tiles";
  Operation *transpose = nullptr;
  if (pack) {
    if (auto parts = linalg::lowerPack(rewriter, pack, false); succeeded(parts))
      transpose = parts->transposeOp;
  } else if (auto parts = linalg::lowerUnPack(rewriter, unpack, false);
             succeeded(parts)) {
    transpose = parts->transposeOp;
  }
  if (!transpose)
    return emitError(op->getLoc())
           << "this " << name.getValue() << " cannot be decomposed";
  transpose->setAttr(kNameAttr, name);
  return success();
}

/// The result's axes are those of the indices but the last, and then the
/// source's. A gathered axis has size 1 there, or is left out.
void decomposeGather(RewriterBase &rewriter, tensor::GatherOp op) {
  Location loc = op.getLoc();
  RankedTensorType type = op.getResultType();
  ArrayRef<int64_t> gathered = op.getGatherDims();
  int64_t leading = op.getIndicesType().getRank() - 1;
  int64_t rank = op.getSourceType().getRank();
  bool keepsAxes = type.getRank() == leading + rank;

  SmallVector<OpFoldResult> sizes;
  for (int64_t axis : llvm::seq(leading))
    sizes.push_back(tensor::getMixedSize(rewriter, loc, op.getIndices(), axis));
  SmallVector<int64_t> loopOfAxis;
  for (int64_t axis : llvm::seq(rank)) {
    loopOfAxis.push_back(static_cast<int64_t>(sizes.size()));
    if (!llvm::is_contained(gathered, axis))
      sizes.push_back(
          tensor::getMixedSize(rewriter, loc, op.getSource(), axis));
    else if (keepsAxes)
      sizes.push_back(rewriter.getIndexAttr(1));
  }

  auto buildBody = [&](OpBuilder &builder, Location, ValueRange) {
    SmallVector<Value> position, subscripts;
    for (int64_t loop : llvm::seq(leading))
      position.push_back(linalg::IndexOp::create(builder, loc, loop));
    position.emplace_back();
    for (int64_t axis : llvm::seq(rank)) {
      const int64_t *found = llvm::find(gathered, axis);
      if (found == gathered.end()) {
        subscripts.push_back(
            linalg::IndexOp::create(builder, loc, loopOfAxis[axis]));
        continue;
      }
      position.back() = arith::ConstantIndexOp::create(
          builder, loc, found - gathered.begin());
      Value index =
          tensor::ExtractOp::create(builder, loc, op.getIndices(), position);
      Type wanted = builder.getIndexType();
      if (index.getType().isInteger(1))
        index = arith::IndexCastUIOp::create(builder, loc, wanted, index);
      else if (index.getType() != wanted)
        index = arith::IndexCastOp::create(builder, loc, wanted, index);
      subscripts.push_back(index);
    }
    Value element =
        tensor::ExtractOp::create(builder, loc, op.getSource(), subscripts);
    linalg::YieldOp::create(builder, loc, element);
  };
  Value empty =
      tensor::EmptyOp::create(rewriter, loc, sizes, type.getElementType());
  auto stage = linalg::GenericOp::create(
      rewriter, loc, empty.getType(), ValueRange(), empty,
      rewriter.getMultiDimIdentityMap(type.getRank()),
      SmallVector<utils::IteratorType>(type.getRank(),
                                       utils::IteratorType::parallel),
      buildBody);
  Attribute name = op->getAttr(kNameAttr);
  stage->setAttr(kNameAttr, name ? name : rewriter.getStringAttr("gather"));
  rewriter.replaceOp(
      op, rewriter.createOrFold<tensor::CastOp>(loc, type, stage.getResult(0)));
}

LogicalResult decompose(RewriterBase &rewriter, Operation *op) {
  rewriter.setInsertionPoint(op);
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    return decomposeSoftmax(rewriter, softmax);
  if (isa<linalg::PackOp, linalg::UnPackOp>(op))
    return decomposePacking(rewriter, op);
  auto gather = dyn_cast<tensor::GatherOp>(op);
  if (!gather || op->getParentOfType<linalg::LinalgOp>())
    return emitError(op->getLoc())
           << "`" << op->getName() << "` is not supported; decompose it first";
  decomposeGather(rewriter, gather);
  return success();
}

struct DecomposeLinalg : impl::DecomposeLinalgPassBase<DecomposeLinalg> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(checkSupported).wasInterrupted())
      return signalPassFailure();
    module.walk(widenLoop);
    module.walk(from_linalg::checkReshapes);
    OpPassManager inliner =
        from_linalg::parseModulePipeline("inline,symbol-dce");
    if (holdsOp(module, llvm::IsaPred<func::CallOp>) &&
        failed(runPipeline(inliner, module)))
      return signalPassFailure();

    SmallVector<Operation *> ops;
    module.walk([&](Operation *op) {
      if (isa<tensor::GatherOp, tensor::ScatterOp>(op) ||
          (isa<linalg::LinalgDialect>(op->getDialect()) &&
           !isa<linalg::LinalgOp, linalg::YieldOp, linalg::IndexOp>(op)))
        ops.push_back(op);
    });
    IRRewriter rewriter(&getContext());
    for (Operation *op : ops)
      if (failed(decompose(rewriter, op)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
