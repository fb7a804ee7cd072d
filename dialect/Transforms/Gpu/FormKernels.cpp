// Puts every statement that touches a buffer in a kernel.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// Whether `op` touches memory, or uses what one of `statements` gives.
bool needsDevice(Operation *op, const SetVector<Operation *> &statements) {
  auto isLoaded = [&](Value value) {
    return statements.contains(value.getDefiningOp());
  };
  auto isOnDevice = [](Effect effect) {
    return !isHostVariable(effect.buffer);
  };
  return holdsOp(op, [&](Operation *nested) {
    return llvm::any_of(getEffects(nested), isOnDevice) || isExternal(nested) ||
           llvm::any_of(nested->getOperands(), isLoaded);
  });
}

/// Lets the ops after `kernel` load `value`, which it computes, from memory.
LogicalResult handOver(RewriterBase &rewriter, ForOp kernel, Value value) {
  Value cell;
  Location loc = value.getLoc();
  for (OpOperand &use : llvm::make_early_inc_range(value.getUses())) {
    Operation *user = use.getOwner();
    if (kernel->isAncestor(user))
      continue;
    bool isOnHost =
        !getKernel(user) &&
        (needsHost(user) ||
         (user->hasTrait<OpTrait::IsTerminator>() &&
          (needsHost(user->getParentOp()) || isa<func::ReturnOp>(user))));
    if (isOnHost || !getTag(user).empty() ||
        !value.getType().isIntOrIndexOrFloat()) {
      InFlightDiagnostic error =
          emitError(user->getLoc())
          << "this runs on the host, so it cannot depend on the contents of a "
             "buffer; pass the value as a scalar parameter";
      error.attachNote(loc) << "the value comes from here";
      return error;
    }
    if (!cell) {
      rewriter.setInsertionPoint(kernel);
      cell = AllocOp::create(rewriter, loc,
                             MemRefType::get({}, value.getType()), ValueRange(),
                             rewriter.getStringAttr("value"), nullptr, nullptr);
    }
    rewriter.setInsertionPoint(user);
    use.set(memref::LoadOp::create(rewriter, loc, cell));
  }
  if (cell) {
    rewriter.setInsertionPointToEnd(kernel.getBody());
    memref::StoreOp::create(rewriter, loc, value, cell);
  }
  return success();
}

/// Makes a kernel of the statements from `first` to the next op for the host.
FailureOr<ForOp> wrapStatements(RewriterBase &rewriter, Operation *first) {
  SetVector<Operation *> statements;
  Operation *end = first;
  for (; end && !needsHost(end) && !end->hasTrait<OpTrait::IsTerminator>();
       end = end->getNextNode())
    if (needsDevice(end, statements))
      statements.insert(end);
  rewriter.setInsertionPoint(first->getBlock(), end ? end->getIterator()
                                                    : first->getBlock()->end());
  ForOp kernel = createUnitLoop(rewriter, first->getLoc());
  kernel.setKind(ForKind::ThreadBinding);
  kernel.setThread("blockIdx.x");
  for (Operation *op : statements)
    rewriter.moveOpBefore(op, kernel.getBody(), kernel.getBody()->end());
  for (Operation *op : statements)
    for (Value result : op->getResults())
      if (failed(handOver(rewriter, kernel, result)))
        return failure();
  return kernel;
}

LogicalResult formKernels(RewriterBase &rewriter, Block &block) {
  for (Operation *op = block.empty() ? nullptr : &block.front(); op;
       op = op->getNextNode()) {
    if (!getTag(op).empty() || op->hasTrait<OpTrait::IsTerminator>())
      continue;
    if (needsHost(op)) {
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          if (failed(formKernels(rewriter, inner)))
            return failure();
    } else if (needsDevice(op, {})) {
      FailureOr<ForOp> kernel = wrapStatements(rewriter, op);
      if (failed(kernel))
        return failure();
      op = *kernel;
    }
  }
  return success();
}

WalkResult checkScope(AllocOp alloc) {
  StringRef scope = getScope(alloc);
  if (getMemory(alloc) == Memory::Global)
    return WalkResult::advance();
  if (getMemory(alloc) == Memory::Local && !scope.starts_with("local"))
    return emitError(alloc.getLoc())
           << "`" << alloc.getBufferName() << "` has the scope \"" << scope
           << "\", but a kernel has only global, shared and local memory";
  Operation *owner = nullptr;
  for (Operation *user : alloc->getUsers()) {
    Operation *kernel = getKernel(user);
    if (owner && kernel && owner != kernel) {
      InFlightDiagnostic error =
          emitError(alloc.getLoc())
          << "two kernels use `" << alloc.getBufferName() << "`, but " << scope
          << " memory does not outlive a kernel; compute its blocks under one "
             "bound loop, or make it global";
      error.attachNote(kernel->getLoc()) << "one starts here";
      error.attachNote(owner->getLoc()) << "and one here";
      return error;
    }
    owner = kernel ? kernel : owner;
  }
  return WalkResult::advance();
}

/// Records which statements shared a `threadIdx` loop.
void markIndependence(RewriterBase &rewriter, Operation *kernel) {
  DenseSet<Value> written;
  kernel->walk([&](Operation *op) {
    for (auto [buffer, isWrite] : getEffects(op))
      if (isWrite && getMemory(buffer) == Memory::Global &&
          isDefinedOutside(buffer, kernel))
        written.insert(buffer);
  });
  for (ForOp loop : getLaunchLoops(kernel)) {
    // An earlier unification may have joined loops that depend on each other.
    if (!bindsThreads(loop) ||
        (loop->hasAttr(kLaunchAttr) && !loop->hasAttr(kExplicitAttr)))
      continue;
    bool matters = false;
    loop.walk([&](Operation *op) {
      for (Effect effect : getEffects(op))
        matters |= written.contains(effect.buffer);
    });
    if (matters)
      wrapBody(rewriter, loop,
               rewriter.getDictionaryAttr(rewriter.getNamedAttr(
                   kIndependentTagKey, loop.getThreadAttr())));
  }
}

struct FormKernels : impl::FormKernelsPassBase<FormKernels> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    WalkResult formed = getOperation()->walk([&](func::FuncOp function) {
      if (!function->hasAttr(kHostAttr))
        for (Block &block : function.getBody())
          if (failed(formKernels(rewriter, block)))
            return WalkResult::interrupt();
      return WalkResult::advance();
    });
    if (formed.wasInterrupted() ||
        getOperation()->walk(checkScope).wasInterrupted())
      return signalPassFailure();
    for (Operation *kernel : getKernels(getOperation())) {
      for (ForOp loop : getLaunchLoops(kernel))
        if (getConstantIntValue(loop.getExtent()) == 1)
          rewriter.replaceAllUsesWith(loop.getInductionVar(), loop.getMin());
      markIndependence(rewriter, kernel);
    }
  }
};

} // namespace
} // namespace mlir::tir
