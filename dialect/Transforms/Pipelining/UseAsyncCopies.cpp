// Turns the plain copies of a pipelined fill into cp.async.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Pipelining/Passes.h"
#include "Transforms/Pipelining/PipelinePlan.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tir {
#define GEN_PASS_DEF_USEASYNCCOPIESPASS
#include "Transforms/Pipelining/Passes.h.inc"

namespace {

/// A load or store that one `cp.async` could be an end of.
struct Transfer {
  Value buffer;
  ValueRange indices;
  int64_t elements, bytes;
};

template <typename Op>
std::optional<Transfer> readTransfer(Op op, Value buffer, Type type) {
  auto vector = dyn_cast<VectorType>(type);
  auto memory = cast<MemRefType>(buffer.getType());
  if (!memory.getElementType().isIntOrFloat() || memory.getRank() == 0 ||
      !memory.isLastDimUnitStride() || (vector && vector.getRank() != 1))
    return std::nullopt;
  int64_t size = getElementBits(memory) / 8;
  int64_t elements = vector ? vector.getNumElements() : 1;
  int64_t bytes = elements * size;
  if (!llvm::is_contained({4, 8, 16}, bytes) ||
      op.getAlignment().value_or(size) % bytes != 0)
    return std::nullopt;
  return Transfer{buffer, op.getIndices(), elements, bytes};
}

std::optional<Transfer> readTransfer(Operation *op) {
  if (auto load = dyn_cast_or_null<memref::LoadOp>(op))
    return readTransfer(load, load.getMemRef(), load.getType());
  if (auto store = dyn_cast_or_null<memref::StoreOp>(op))
    return readTransfer(store, store.getMemRef(), store.getValue().getType());
  if (auto load = dyn_cast_or_null<vector::LoadOp>(op))
    return readTransfer(load, load.getBase(), load.getVectorType());
  if (auto store = dyn_cast_or_null<vector::StoreOp>(op))
    return readTransfer(store, store.getBase(), store.getVectorType());
  return std::nullopt;
}

/// Whether `value` is, or on some side of a condition is, loaded from global
/// memory.
bool isFetched(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto branch = dyn_cast_or_null<scf::IfOp>(op))
    return op->getNumResults() == 1 &&
           (isFetched(branch.thenYield().getOperand(0)) ||
            isFetched(branch.elseYield().getOperand(0)));
  std::optional<Transfer> load = readTransfer(op);
  Operation *kernel = load ? getKernel(op) : nullptr;
  // Local scratch that had to move there is rewritten by the next fill.
  auto isRewrite = [&](Operation *user) {
    return isa<memref::StoreOp, vector::StoreOp>(user) &&
           kernel->isAncestor(user);
  };
  return kernel && getMemory(load->buffer) == Memory::Global &&
         isDefinedOutside(getRootBuffer(load->buffer), kernel) &&
         llvm::none_of(load->buffer.getUsers(), isRewrite);
}

bool isCommitted(Value buffer) {
  Operation *alloc = buffer.getDefiningOp();
  return alloc && alloc->hasAttr(kAsyncAttr) &&
         alloc->hasAttr(kSynchronizedAttr);
}

/// The op that fetches what `store` writes to a pipelined buffer, if it could
/// as well run where `store` does.
Operation *getFetch(Operation *store) {
  std::optional<Transfer> target = readTransfer(store);
  if (!target || !isCommitted(target->buffer) ||
      !isFetched(store->getOperand(0)))
    return nullptr;
  Operation *fetch = store->getOperand(0).getDefiningOp();
  AccessedBuffers own(fetch);
  if (fetch->getBlock() != store->getBlock() || own.isOpaque ||
      !own.writes.empty())
    return nullptr;
  for (Operation *op = fetch; op != store; op = op->getNextNode()) {
    AccessedBuffers between(op);
    if (isa<gpu::BarrierOp>(op) || llvm::any_of(own.reads, [&](Value read) {
          return between.mayWrite(read);
        }))
      return nullptr;
  }
  return fetch;
}

/// Several narrow copies keep the thread going, and one wide store would not.
struct StoreEachElement : OpRewritePattern<vector::StoreOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::StoreOp store,
                                PatternRewriter &rewriter) const override {
    auto gathered =
        store.getValueToStore().getDefiningOp<vector::FromElementsOp>();
    if (!gathered || !gathered->hasOneUse() || !isCommitted(store.getBase()) ||
        store.getIndices().size() != 1 ||
        !llvm::all_of(gathered.getElements(), isFetched))
      return rewriter.notifyMatchFailure(store, "not a vector of copies");
    Location loc = store.getLoc();
    for (auto [lane, element] : llvm::enumerate(gathered.getElements())) {
      Value offset = arith::ConstantIndexOp::create(rewriter, loc, lane);
      Value index =
          arith::AddIOp::create(rewriter, loc, store.getIndices()[0], offset);
      memref::StoreOp::create(rewriter, loc, element, store.getBase(), index);
    }
    rewriter.eraseOp(store);
    rewriter.eraseOp(gathered);
    return success();
  }
};

/// The vector whose elements these are, in their order, or null.
Value findWhole(VectorType type, ValueRange elements) {
  auto first = elements.front().getDefiningOp<vector::ExtractOp>();
  if (!first || first.getSource().getType() != type || type.getRank() != 1)
    return nullptr;
  for (auto [at, element] : llvm::enumerate(elements)) {
    auto part = element.getDefiningOp<vector::ExtractOp>();
    if (!part || part.getSource() != first.getSource() ||
        part.getStaticPosition().front() != static_cast<int64_t>(at))
      return nullptr;
  }
  return first.getSource();
}

/// A condition that was decided late leaves a vector in pieces.
LogicalResult rejoinVector(vector::FromElementsOp gathered,
                           PatternRewriter &rewriter) {
  Value whole = findWhole(gathered.getType(), gathered.getElements());
  if (whole)
    rewriter.replaceOp(gathered, whole);
  return success(bool(whole));
}

/// Makes a condition that chooses all the elements choose the vector.
struct GatherInBranches : OpRewritePattern<vector::StoreOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::StoreOp store,
                                PatternRewriter &rewriter) const override {
    auto gathered =
        store.getValueToStore().getDefiningOp<vector::FromElementsOp>();
    auto choice = gathered && isCommitted(store.getBase())
                      ? gathered.getElements()[0].getDefiningOp<scf::IfOp>()
                      : nullptr;
    if (!choice || store.getVectorType().getRank() != 1 ||
        !llvm::equal(gathered.getElements(), choice.getResults()) ||
        !llvm::all_equal(choice->getUsers()))
      return rewriter.notifyMatchFailure(store, "not one choice of elements");
    VectorType type = store.getVectorType();
    rewriter.setInsertionPoint(choice);
    auto branch = scf::IfOp::create(rewriter, choice.getLoc(), TypeRange(type),
                                    choice.getCondition(), false, false);
    for (auto [from, to] :
         llvm::zip(choice->getRegions(), branch->getRegions())) {
      rewriter.inlineRegionBefore(from, to, to.end());
      Operation *yield = to.front().getTerminator();
      rewriter.setInsertionPoint(yield);
      Value whole = findWhole(type, yield->getOperands());
      if (!whole)
        whole = vector::FromElementsOp::create(rewriter, yield->getLoc(), type,
                                               yield->getOperands());
      rewriter.replaceOpWithNewOp<scf::YieldOp>(yield, whole);
    }
    rewriter.replaceOp(gathered, branch);
    rewriter.eraseOp(choice);
    return success();
  }
};

/// Stores on each side of the condition that chooses the value.
template <typename StoreOp>
struct StoreInBranches : OpRewritePattern<StoreOp> {
  using OpRewritePattern<StoreOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(StoreOp store,
                                PatternRewriter &rewriter) const override {
    auto choice = dyn_cast_or_null<scf::IfOp>(getFetch(store));
    if (!choice || !choice->hasOneUse())
      return rewriter.notifyMatchFailure(store, "not a choice of a copy");
    auto branch = scf::IfOp::create(rewriter, choice.getLoc(),
                                    choice.getCondition(), true);
    for (auto [from, to] :
         llvm::zip(choice->getRegions(), branch->getRegions())) {
      Operation *yield = from.front().getTerminator();
      rewriter.setInsertionPoint(yield);
      rewriter.clone(*store)->setOperand(0, yield->getOperand(0));
      rewriter.eraseOp(yield);
      rewriter.inlineBlockBefore(&from.front(), to.front().getTerminator());
    }
    rewriter.eraseOp(store);
    rewriter.eraseOp(choice);
    return success();
  }
};

template <typename StoreOp>
struct CopyAsynchronously : OpRewritePattern<StoreOp> {
  using OpRewritePattern<StoreOp>::OpRewritePattern;

  LogicalResult matchAndRewrite(StoreOp store,
                                PatternRewriter &rewriter) const override {
    std::optional<Transfer> from = readTransfer(getFetch(store));
    if (!from)
      return rewriter.notifyMatchFailure(store, "not a plain aligned copy");
    Transfer to = *readTransfer(store);
    AsyncCopyOp::create(rewriter, store.getLoc(), to.buffer, to.indices,
                        from->buffer, from->indices, to.elements);
    rewriter.eraseOp(store);
    return success();
  }
};

struct UseAsyncCopies : impl::UseAsyncCopiesPassBase<UseAsyncCopies> {
  void runOnOperation() override {
    SetVector<Operation *> functions;
    getOperation()->walk([&](AllocOp alloc) {
      if (alloc->hasAttr(kAsyncAttr))
        functions.insert(
            alloc->getParentWithTrait<OpTrait::IsIsolatedFromAbove>());
    });
    RewritePatternSet patterns(&getContext());
    patterns.add<
        StoreEachElement, GatherInBranches, StoreInBranches<memref::StoreOp>,
        StoreInBranches<vector::StoreOp>, CopyAsynchronously<memref::StoreOp>,
        CopyAsynchronously<vector::StoreOp>>(&getContext());
    patterns.add(rejoinVector);
    FrozenRewritePatternSet frozen(std::move(patterns));
    GreedyRewriteConfig config;
    config.setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled);
    for (Operation *function : functions)
      if (failed(applyPatternsGreedily(function, frozen, config)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
