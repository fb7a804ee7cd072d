// Sizes each kernel's memory before it starts.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_HOISTSCRATCHPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// How much of each memory the lowering uses for scratch that did not ask.
constexpr int64_t kMostPromotedBytes = 32 << 10;

Value atLeastZero(OpBuilder &builder, Location loc, Value value) {
  return builder.createOrFold<arith::MaxSIOp>(
      loc, value, arith::ConstantIndexOp::create(builder, loc, 0));
}

/// Computes an upper bound of `size` in front of `kernel`. Null if none is
/// known.
Value emitBound(OpBuilder &builder, Operation *kernel, Value size) {
  Location loc = size.getLoc();
  IndexAnalysis analysis;
  IndexExpr expr = analysis.read(size);
  if (std::optional<int64_t> most = analysis.maximum(expr))
    return analysis.emit(builder, loc, std::max<int64_t>(*most, 0));
  SmallVector<IndexExpr> bounds = analysis.upperBounds(
      expr, [&](Value value) { return isDefinedOutside(value, kernel); });
  if (!bounds.empty())
    return atLeastZero(builder, loc,
                       analysis.emit(builder, loc, bounds.front()));
  auto product = size.getDefiningOp<arith::MulIOp>();
  Value lhs = product ? emitBound(builder, kernel, product.getLhs()) : nullptr;
  Value rhs = lhs ? emitBound(builder, kernel, product.getRhs()) : nullptr;
  return rhs ? builder.createOrFold<arith::MulIOp>(loc, lhs, rhs) : nullptr;
}

void resize(AllocOp alloc, Value size) {
  std::optional<int64_t> constant = getConstantIntValue(size);
  alloc.getSizesMutable().assign(constant ? ValueRange() : ValueRange(size));
  alloc.getBuffer().setType(
      alloc.getType().clone({constant.value_or(ShapedType::kDynamic)}));
}

/// Gives each owner of `alloc` `size` elements of one global buffer. Threads
/// get every so-manyth element, so that a warp's accesses are adjacent.
void spill(RewriterBase &rewriter, Operation *kernel, AllocOp alloc,
           Value size) {
  Location loc = alloc.getLoc();
  bool isLocal = getMemory(alloc) == Memory::Local;
  SmallVector<ForOp> loops = getLaunchLoops(kernel);
  llvm::erase_if(loops,
                 [&](ForOp loop) { return bindsThreads(loop) && !isLocal; });
  llvm::sort(loops, [](ForOp lhs, ForOp rhs) {
    return std::pair(bindsThreads(lhs), getTag(rhs)) <
           std::pair(bindsThreads(rhs), getTag(lhs));
  });
  auto multiply = [&](Value lhs, Value rhs) {
    return rewriter.createOrFold<arith::MulIOp>(loc, lhs, rhs);
  };
  auto add = [&](Value lhs, Value rhs) {
    return rewriter.createOrFold<arith::AddIOp>(loc, lhs, rhs);
  };

  Value owners = arith::ConstantIndexOp::create(rewriter, loc, 1);
  for (ForOp loop : loops)
    owners = multiply(owners, atLeastZero(rewriter, loc, loop.getExtent()));
  resize(alloc, multiply(owners, size));
  setMemorySpace(alloc, nullptr);
  alloc->removeAttr(kShapeAttr);
  for (Operation *user : alloc->getUsers()) {
    rewriter.setInsertionPoint(user);
    Value owner = arith::ConstantIndexOp::create(rewriter, loc, 0);
    for (ForOp loop : loops)
      owner = add(multiply(owner, loop.getExtent()), loop.getInductionVar());
    OpOperand &index = (*getAccessIndices(user))[0];
    index.set(isLocal ? add(multiply(index.get(), owners), owner)
                      : add(multiply(owner, size), index.get()));
  }
}

/// `promoted` counts the bytes of shared memory that the lowering has chosen.
LogicalResult hoist(RewriterBase &rewriter, Operation *kernel, AllocOp alloc,
                    int64_t &promoted) {
  rewriter.setInsertionPoint(kernel);
  bool isPlain = alloc.getType().getRank() == 1 && isOnlyAccessed(alloc);
  Value size;
  if (isPlain)
    size = emitBound(rewriter, kernel,
                     getValueOrCreateConstantIndexOp(rewriter, alloc.getLoc(),
                                                     alloc.getMixedSizes()[0]));
  if (!size && !alloc.getSizes().empty())
    return emitError(alloc.getLoc())
           << "the size of `" << alloc.getBufferName()
           << "` must have a bound that is known before its kernel starts";

  bool isLocal = getMemory(alloc) == Memory::Local;
  bool spills = false;
  if (size) {
    resize(alloc, size);
    std::optional<int64_t> count = getConstantIntValue(size);
    int64_t element = getElementBytes(alloc.getType());
    int64_t room = kMostPromotedBytes - (isLocal ? 0 : promoted);
    bool isPromoted = getScope(alloc).ends_with(kPromotedSuffix);
    spills =
        count ? isPromoted && *count > room / element : isPromoted || isLocal;
    if (isPromoted && !isLocal && !spills)
      promoted += *count * element;
  }
  if (isLocal && !spills)
    return success();

  // Interleaved iterations would share what was each one's own.
  for (Operation *up = alloc; up != kernel; up = up->getParentOp())
    if (auto loop = dyn_cast<ForOp>(up);
        loop && loop.getKind() == ForKind::Vectorized)
      loop.setKind(ForKind::Serial);
  if (spills)
    spill(rewriter, kernel, alloc, size);
  rewriter.moveOpBefore(alloc, kernel);
  return success();
}

struct HoistScratch : impl::HoistScratchPassBase<HoistScratch> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *kernel : getKernels(getOperation())) {
      int64_t promoted = 0;
      WalkResult hoisted = kernel->walk([&](AllocOp alloc) -> WalkResult {
        return hoist(rewriter, kernel, alloc, promoted);
      });
      if (hoisted.wasInterrupted())
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::tir
