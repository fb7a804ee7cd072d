// Takes functions of upstream linalg, on tensors or buffers, to tir.

#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Conversion/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/IR/Iterators.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CONVERTLINALGTOTIRPASS
#include "Conversion/Passes.h.inc"

using namespace from_linalg;

namespace {

constexpr StringLiteral kDecompose = "tir-decompose-linalg";
// No CSE before bufferization: it would make stages share their destinations.
constexpr StringLiteral kSimplify = "convert-elementwise-to-linalg,"
                                    "resolve-ranked-shaped-type-result-dims,"
                                    "canonicalize";
constexpr StringLiteral kBufferize =
    "resolve-ranked-shaped-type-result-dims,canonicalize,"
    "eliminate-empty-tensors,one-shot-bufferize{bufferize-function-boundaries "
    "function-boundary-type-conversion=identity-layout-map},"
    "canonicalize,cse,canonicalize,scf-forall-to-for";
constexpr StringLiteral kLowerAffine = "lower-affine";
constexpr StringLiteral kTidy = "cse,symbol-dce";

bool isOf(Operation *op, StringRef dialect) {
  return op->getName().getDialectNamespace() == dialect;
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

struct ConvertLinalgToTir
    : impl::ConvertLinalgToTirPassBase<ConvertLinalgToTir> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<TirDialect, cf::ControlFlowDialect, linalg::LinalgDialect,
                    memref::MemRefDialect, scf::SCFDialect>();
    for (StringRef pipeline : {kDecompose, kSimplify, kBufferize, kLowerAffine})
      parseModulePipeline(pipeline).getDependentDialects(registry);
  }

  LogicalResult run(StringRef pipeline) {
    OpPassManager passes = parseModulePipeline(pipeline);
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
    if (failed(run(kDecompose)) || failed(run(kSimplify)) ||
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
