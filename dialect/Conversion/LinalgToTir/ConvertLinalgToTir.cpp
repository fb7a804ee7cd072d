// Takes functions of upstream linalg, on tensors or buffers, to tir.

#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Conversion/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CONVERTLINALGTOTIRPASS
#include "Conversion/Passes.h.inc"

using namespace from_linalg;

namespace {

// No CSE before bufferization: it would make stages share their destinations.
constexpr StringLiteral kSimplify = "convert-elementwise-to-linalg,"
                                    "resolve-ranked-shaped-type-result-dims,"
                                    "canonicalize";
constexpr StringLiteral kBufferize =
    "resolve-ranked-shaped-type-result-dims,canonicalize,"
    "eliminate-empty-tensors,one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map},"
    "canonicalize,cse,canonicalize,scf-forall-to-for";
constexpr StringLiteral kInline = "inline,symbol-dce";
constexpr StringLiteral kLowerAffine = "lower-affine";
constexpr StringLiteral kTidy = "cse,symbol-dce";

OpPassManager parse(StringRef pipeline) {
  OpPassManager passes(ModuleOp::getOperationName(),
                       OpPassManager::Nesting::Implicit);
  if (failed(parsePassPipeline(pipeline, passes)))
    llvm::reportFatalUsageError("upstream's passes are not registered");
  return passes;
}

bool isOf(Operation *op, StringRef dialect) {
  return op->getName().getDialectNamespace() == dialect;
}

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

/// Scratch ends with its region, and an access must name its buffer.
WalkResult checkBuffersAreKnown(Operation *op) {
  if ((op->getNumRegions() > 0 || isa<arith::SelectOp>(op)) &&
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<MemRefType>))
    return emitError(op->getLoc())
           << "`" << op->getName()
           << "` chooses an array at run time, which is not supported";
  return WalkResult::advance();
}

void eraseDeadOps(func::FuncOp function) {
  function.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op->getNumResults() > 0 && isOpTriviallyDead(op))
      op->erase();
  });
}

LogicalResult convert(func::FuncOp function) {
  if (function.walk(checkBuffersAreKnown).wasInterrupted())
    return failure();
  for (unsigned at = 0; at < function.getNumArguments(); ++at)
    function.removeArgAttr(at, "bufferization.writable");
  expandIndices(function);
  forwardShapes(function);
  FailureOr<SmallVector<Output>> outputs = moveResultsToParameters(function);
  if (failed(outputs))
    return failure();
  IRRewriter rewriter(function.getContext());
  function.walk([&](memref::CopyOp copy) {
    rewriter.setInsertionPoint(copy);
    rewriter.replaceOpWithNewOp<linalg::CopyOp>(copy, copy.getSource(),
                                                copy.getTarget());
  });
  if (failed(tieSizes(function, *outputs)))
    return failure();
  checkSlices(function);
  buildBlocks(function);
  simplifySizes(function);
  dropIdleBroadcasts(function);
  eraseProvedChecks(function);
  foldViews(function);
  eraseReshapes(function);
  simplifySizes(function);
  eraseDeadOps(function);
  refineTypes(function);
  eraseDeadOps(function);
  return success();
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

struct ConvertLinalgToTir
    : impl::ConvertLinalgToTirPassBase<ConvertLinalgToTir> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<TirDialect, cf::ControlFlowDialect, linalg::LinalgDialect,
                    memref::MemRefDialect, scf::SCFDialect>();
    for (StringRef pipeline : {kSimplify, kBufferize, kLowerAffine})
      parse(pipeline).getDependentDialects(registry);
  }

  LogicalResult run(StringRef pipeline) {
    OpPassManager passes = parse(pipeline);
    return runPipeline(passes, getOperation());
  }

  LogicalResult
  forEachFunction(function_ref<LogicalResult(func::FuncOp)> step) {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && failed(step(function)))
        return failure();
    return success();
  }

  LogicalResult convertModule() {
    ModuleOp module = getOperation();
    if (module.walk(checkSupported).wasInterrupted())
      return failure();
    module.walk(widenLoop);
    module.walk(checkReshapes);
    if (holdsOp(module, llvm::IsaPred<func::CallOp>) && failed(run(kInline)))
      return failure();
    if (failed(forEachFunction(decomposeOps)) || failed(run(kSimplify)) ||
        failed(forEachFunction(dropDeadResults)))
      return failure();
    for (auto function : module.getOps<func::FuncOp>())
      if (!function.isExternal())
        prepareTensors(function);
    if (failed(run(kBufferize)))
      return failure();
    // These accept only indices that affine ops computed.
    bool hasAffineStatements = holdsOp(module, [](Operation *op) {
      return isOf(op, "affine") &&
             (op->getNumRegions() > 0 || !isMemoryEffectFree(op));
    });
    if (hasAffineStatements && failed(run(kLowerAffine)))
      return failure();
    return failed(forEachFunction(convert)) ? failure() : run(kTidy);
  }

  void runOnOperation() override {
    auto has = [&](StringRef dialect) {
      return holdsOp(getOperation(),
                     [&](Operation *op) { return isOf(op, dialect); });
    };
    bool isConverted = has("tir") && !has("linalg") && !has("tensor");
    if (!isConverted && failed(convertModule()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
