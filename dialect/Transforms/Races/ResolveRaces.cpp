// Makes parallel, vectorized and bound loops keep their serial result.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Preconditions.h"
#include "Transforms/Common/InlineCalls.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Races/Passes.h"
#include "Transforms/Races/Resolver.h"

#include "mlir/Conversion/AffineToStandard/AffineToStandard.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::tir {
#define GEN_PASS_DEF_RESOLVERACESPASS
#include "Transforms/Races/Passes.h.inc"

void Resolver::allocateIn(AllocOp alloc, ForOp loop) {
  auto isInside = [&](OpOperand &use) {
    return loop->isAncestor(use.getOwner());
  };
  if (llvm::all_of(alloc->getUses(), isInside))
    alloc->moveBefore(loop.getBody(), loop.getBody()->begin());
  else
    alloc->replaceUsesWithIf(
        OpBuilder::atBlockBegin(loop.getBody()).clone(*alloc), isInside);
  dependences.emplace(function);
}

/// Whether `loop` reaches `alloc` through nothing that is made outside it.
static bool isDirect(AllocOp alloc, ForOp loop) {
  return llvm::all_of(alloc->getUsers(), [&](Operation *user) {
    return loop->isProperAncestor(user) ||
           llvm::none_of(user->getResultTypes(), llvm::IsaPred<BaseMemRefType>);
  });
}

bool Resolver::privatize(Value buffer, ForOp loop) {
  auto alloc = buffer.getDefiningOp<AllocOp>();
  if (!alloc || loop->isAncestor(alloc) || !isDirect(alloc, loop) ||
      !dependences->isPrivate(buffer, loop))
    return false;
  allocateIn(alloc, loop);
  return true;
}

Value Resolver::emitAtEntry(const Formula &precondition, Location loc) {
  auto builder =
      ImplicitLocOpBuilder::atBlockBegin(loc, &function->getRegion(0).front());
  return emitFormula(builder, dependences->unknowns, precondition);
}

void Resolver::addSerialVersion(ForOp loop, Value isSafe) {
  OpBuilder builder(loop);
  auto versions = scf::IfOp::create(builder, loop.getLoc(), isSafe,
                                    /*withElseRegion=*/true);
  loop->moveBefore(versions.thenYield());
  versions.getElseBodyBuilder().clone(*loop)->walk([](ForOp copy) {
    if (copy.getKind() == ForKind::Parallel ||
        copy.getKind() == ForKind::Vectorized)
      copy.setKind(ForKind::Serial);
  });
}

void Resolver::resolveLoop(ForOp loop) {
  Value isSafe;
  for (Value buffer : dependences->getWritten(loop)) {
    if (isVouched(loop) && !buffer.getDefiningOp<AllocOp>())
      continue;
    std::optional<Conflict> race =
        dependences->findRace(loop, dependences->find(buffer, loop));
    if (!race || privatize(buffer, loop) || isVouched(loop))
      continue;
    if (std::optional<Formula> precondition =
            isGpu ? std::nullopt
                  : dependences->findPrecondition(
                        loop, dependences->find(buffer, loop))) {
      Value own = emitAtEntry(*precondition, loop.getLoc());
      OpBuilder builder(loop);
      isSafe = isSafe
                   ? arith::AndIOp::create(builder, loop.getLoc(), isSafe, own)
                   : own;
      dependences.emplace(function);
      continue;
    }
    InFlightDiagnostic warning = emitWarning(loop.getLoc())
                                 << "loop `" << loop.getVarName() << "` is not "
                                 << stringifyForKind(loop.getKind())
                                 << " but runs in order, since ";
    race->explain(warning, kVouchAdvice);
    return loop.setKind(ForKind::Serial);
  }
  if (!isSafe)
    return;
  addSerialVersion(loop, isSafe);
  dependences.emplace(function);
}

namespace {

/// A callee alone does not show which of its parameters overlap, nor a call
/// which elements it touches.
bool hidesRaces(func::CallOp call, func::FuncOp callee) {
  // In a loop, it would take more of the stack with each iteration.
  if (holdsOp(callee, llvm::IsaPred<memref::AllocaOp>))
    return false;
  for (Operation *op = call; op; op = op->getParentOp())
    if (isConcurrent(op))
      return true;
  return holdsOp(callee, [](Operation *op) {
    return isConcurrent(op) || isa<func::CallOp>(op);
  });
}

struct ResolveRaces : impl::ResolveRacesPassBase<ResolveRaces> {
  using ResolveRacesPassBase::ResolveRacesPassBase;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(lowerAffineOps()))
      return signalPassFailure();
    if (isGpu || holdsOp(module, isConcurrent))
      inlineCalls(module, [&](func::CallOp call, func::FuncOp callee) {
        return isGpu || hidesRaces(call, callee);
      });
    // An instruction's implementation is the word of whoever registered it.
    DenseSet<Attribute> instructions;
    module.walk([&](BlockOp block) {
      if (auto how = block->getAttrOfType<DictionaryAttr>(kTensorizedAttr))
        instructions.insert_range(ArrayRef{how.get("desc"), how.get("impl")});
    });
    for (func::FuncOp function : module.getOps<func::FuncOp>())
      if (!instructions.contains(FlatSymbolRefAttr::get(function)) &&
          failed(resolve(function)))
        return signalPassFailure();
  }

  /// The driver folds what is not legal, so everything else must be.
  LogicalResult lowerAffineOps() {
    RewritePatternSet patterns(&getContext());
    populateAffineToStdConversionPatterns(patterns);
    populateAffineToVectorConversionPatterns(patterns);
    ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](Operation *op) {
      bool isAffine = op->getName().getDialectNamespace() == "affine";
      return isAffine ? std::nullopt : std::optional(true);
    });
    return applyPartialConversion(getOperation(), target, std::move(patterns));
  }

  LogicalResult resolve(func::FuncOp function) {
    SmallVector<ForOp> loops;
    function.walk<WalkOrder::PreOrder>([&](ForOp loop) {
      if (loop.getKind() == ForKind::Vectorized &&
          (holdsOp(loop, isAtomic) || holdsOp(loop, keepsItsOrder)))
        loop.setKind(ForKind::Serial);
      if (loop.getKind() == ForKind::Vectorized
              ? !holdsBinding(loop)
              : loop.getKind() == ForKind::Parallel && !isGpu)
        loops.push_back(loop);
    });
    bool hasKernels = isGpu && !function->hasAttr(kHostAttr);
    if (hasKernels)
      chooseMeanings(function);
    dropIdleBarriers(function);
    if (loops.empty() && !hasKernels)
      return success();
    Resolver resolver(function, isGpu, isSimulated);
    for (ForOp loop : loops)
      resolver.resolveLoop(loop);
    if (!hasKernels)
      return success();
    for (Operation *kernel : getKernels(function))
      if (failed(resolver.resolveKernel(kernel)))
        return failure();
    return resolver.widenScopes();
  }
};

} // namespace
} // namespace mlir::tir
