// Gives each task of a parallel loop its own copy of a small histogram.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Analysis/Dependence/Reductions.h"
#include "Transforms/Common/IndexBuilder.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PRIVATIZEATOMICSPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

constexpr int64_t kMostCopiedElements = 1 << 20;
constexpr int64_t kFewestTasks = 4, kMostTasks = 64;
/// For each element of a copy, a task needs this many updates to pay for it.
/// Beyond the fewest tasks, it gets the second number.
constexpr int64_t kLeastUpdates = 2, kAmpleUpdates = 64;

using Histograms = llvm::MapVector<Value, SmallVector<memref::AtomicRMWOp>>;

/// The buffers that `loop` only updates, by one reducer each.
Histograms findHistograms(ForOp loop) {
  Accesses accesses(loop);
  Histograms found;
  for (Value buffer : accesses.getWritten(loop)) {
    SmallVector<memref::AtomicRMWOp> updates;
    auto isUpdate = [&](const BufferAccess *access) {
      auto atomic = dyn_cast<memref::AtomicRMWOp>(access->op);
      updates.push_back(atomic);
      return atomic && atomic.use_empty() && access->view == buffer &&
             atomic.getKind() == updates.front().getKind() &&
             llvm::is_contained(llvm::make_second_range(kReducers),
                                atomic.getKind());
    };
    if (isDefinedOutside(buffer, loop) &&
        llvm::all_of(accesses.find(buffer, loop), isUpdate))
      found[buffer] = updates;
  }
  return found;
}

class Privatizer : IndexBuilder {
public:
  Privatizer(ForOp loop, RewriterBase &rewriter)
      : IndexBuilder(rewriter, loop.getLoc()), loop(loop), rewriter(rewriter) {}

  void run(const Histograms &histograms) {
    rewriter.setInsertionPoint(loop);
    Value elements = number(0), updates = number(0);
    for (auto &[buffer, atomics] : histograms) {
      Value size = number(1);
      for (Value extent : getExtents(buffer))
        size = mul(size, extent);
      elements = add(elements, size);
      for (Operation *atomic : atomics)
        updates = add(updates, estimateRuns(atomic));
    }
    Value each = fold<FloorDivOp>(updates, elements);
    Value pays =
        fold<arith::AndIOp>(atMost(elements, number(kMostCopiedElements)),
                            atMost(number(kFewestTasks * kLeastUpdates), each));
    if (isZeroInteger(pays))
      return;
    Value tasks = fold<FloorDivOp>(each, number(kAmpleUpdates));
    tasks = fold<arith::MaxSIOp>(tasks, number(kFewestTasks));
    tasks = min(tasks, number(kMostTasks));
    tasks = min(tasks, loop.getExtent());
    if (!getConstantIntValue(pays)) {
      auto versions = scf::IfOp::create(rewriter, loc, pays, true);
      versions.getElseBodyBuilder().clone(*loop);
      rewriter.moveOpBefore(loop, versions.thenYield());
      rewriter.setInsertionPoint(loop);
    }
    divideAmong(tasks);
    for (auto &[buffer, atomics] : histograms)
      privatize(buffer, atomics);
  }

private:
  SmallVector<Value> getExtents(Value buffer) {
    return getValueOrCreateConstantIndexOp(
        rewriter, loc, memref::getMixedSizes(rewriter, loc, buffer));
  }

  /// A loop whose extent varies counts once.
  Value estimateRuns(Operation *op) {
    Value runs = number(1);
    while (op != loop)
      if (auto outer = dyn_cast<ForOp>(op = op->getParentOp());
          outer && outer.isNormalized() &&
          isDefinedOutside(outer.getExtent(), loop))
        runs = mul(runs, outer.getExtent());
    return runs;
  }

  Value enterLoop(Value extent, ForKind kind, StringRef name) {
    auto inner = ForOp::create(rewriter, loc, number(0), extent, number(1),
                               kind, name, nullptr, nullptr);
    return rewriter.createBlock(&inner.getRegion(), {}, extent.getType(), loc)
        ->getArgument(0);
  }

  void divideAmong(Value tasks) {
    Value extent = loop.getExtent();
    Value share = fold<FloorDivOp>(sub(add(extent, tasks), number(1)), tasks);
    Value task = enterLoop(tasks, ForKind::Parallel, "task");
    Value first = mul(task, share);
    Value count = min(share, sub(extent, first));
    Block *body = rewriter.getInsertionBlock();
    rewriter.moveOpBefore(loop, body, body->end());
    loop.setKind(ForKind::Serial);
    setLoopRange(rewriter, loop, first, count);
  }

  SmallVector<Value> enterElements(ArrayRef<Value> extents) {
    return llvm::map_to_vector(extents, [&](Value extent) {
      return enterLoop(extent, ForKind::Serial, "bin");
    });
  }

  void privatize(Value buffer, MutableArrayRef<memref::AtomicRMWOp> atomics,
                 Reducer reducer) {
    auto type = cast<MemRefType>(buffer.getType());
    rewriter.setInsertionPoint(loop);
    SmallVector<Value> extents = getExtents(buffer), dynamic;
    for (auto [size, extent] : llvm::zip(type.getShape(), extents))
      if (ShapedType::isDynamic(size))
        dynamic.push_back(extent);
    Value copy = AllocOp::create(
        rewriter, loc, MemRefType::get(type.getShape(), type.getElementType()),
        dynamic, rewriter.getStringAttr(getDisplayName(buffer) + "_own"),
        nullptr, nullptr);
    Value identity =
        emitIdentity(rewriter, loc, reducer, type.getElementType());
    SmallVector<Value> bin = enterElements(extents);
    memref::StoreOp::create(rewriter, loc, identity, copy, bin);

    for (memref::AtomicRMWOp atomic : atomics) {
      rewriter.setInsertionPoint(atomic);
      Location own = atomic.getLoc();
      Value old =
          memref::LoadOp::create(rewriter, own, copy, atomic.getIndices());
      memref::StoreOp::create(
          rewriter, own,
          arith::getReductionOp(reducer, rewriter, own, old, atomic.getValue()),
          copy, atomic.getIndices());
      rewriter.eraseOp(atomic);
    }

    rewriter.setInsertionPointAfter(loop);
    bin = enterElements(extents);
    memref::AtomicRMWOp::create(
        rewriter, loc, reducer,
        memref::LoadOp::create(rewriter, loc, copy, bin), buffer, bin);
  }

  void privatize(Value buffer, SmallVector<memref::AtomicRMWOp> atomics) {
    privatize(buffer, atomics, atomics.front().getKind());
  }

  ForOp loop;
  RewriterBase &rewriter;
};

struct PrivatizeAtomics : impl::PrivatizeAtomicsPassBase<PrivatizeAtomics> {
  void runOnOperation() override {
    SmallVector<ForOp> loops;
    getOperation()->walk<WalkOrder::PreOrder>([&](ForOp loop) {
      if (loop.getKind() != ForKind::Parallel)
        return WalkResult::advance();
      if (loop.isNormalized() && holdsOp(loop, isAtomic))
        loops.push_back(loop);
      return WalkResult::skip();
    });
    IRRewriter rewriter(&getContext());
    for (ForOp loop : loops)
      if (Histograms histograms = findHistograms(loop); !histograms.empty())
        Privatizer(loop, rewriter).run(histograms);
  }
};

} // namespace
} // namespace mlir::tir
