// Adds a barrier wherever threads hand each other memory.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Gpu/TileLayout.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_INSERTBARRIERSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// After this many pairs in a kernel, every further pair gets its barrier.
constexpr int kMostQuestions = 2000;

struct SharedAccess {
  Operation *op;
  Effect effect;
};

/// What the neighbours of a statement need to know about it.
struct Summary {
  /// The accesses that no barrier separates from its start, and from its end.
  SmallVector<SharedAccess> leading, trailing;
  /// Whether every way through it passes a barrier.
  bool synchronizes = false;

  void append(const Summary &next) {
    if (!synchronizes)
      leading.append(next.leading);
    if (next.synchronizes)
      trailing.clear();
    trailing.append(next.trailing);
    synchronizes |= next.synchronizes;
  }
};

/// Consecutive statements.
using Sequence = SmallVector<std::pair<Operation *, Summary>, 0>;

Summary summarize(const Sequence &sequence) {
  Summary all;
  for (const Summary &part : llvm::make_second_range(sequence))
    all.append(part);
  return all;
}

StringAttr getIndependentTag(Operation *op) {
  return getAnnotation<StringAttr>(op, kIndependentTagKey);
}

/// Where a barrier is needed depends on those before it, so this is one walk
/// in program order, inner statements first.
class BarrierPlanner {
public:
  explicit BarrierPlanner(Operation *kernel)
      : dependences(kernel->getParentWithTrait<OpTrait::IsIsolatedFromAbove>()),
        perThread(getThreadVariance(kernel)) {
    for (ForOp loop : getLaunchLoops(kernel))
      if (bindsThreads(loop) && getConstantIntValue(loop.getExtent()) != 1)
        threads.push_back(loop);
    kernel->walk([&](Operation *op) {
      for (auto [buffer, isWrite] : getEffects(op)) {
        if (isWrite)
          written.insert(buffer);
        hasAliases |= !isDistinctBuffer(buffer);
      }
    });
  }

  Summary visit(Operation *op) {
    Summary summary;
    if (isa<gpu::BarrierOp>(op)) {
      summary.synchronizes = true;
    } else if (isa<LoopLikeOpInterface>(op)) {
      summary = visitLoop(op);
    } else if (op->getNumRegions() > 0) {
      summary.synchronizes = isa<scf::IfOp>(op);
      for (Region &region : op->getRegions()) {
        Summary arm = summarize(visitRegions(region));
        summary.leading.append(arm.leading);
        summary.trailing.append(arm.trailing);
        summary.synchronizes &= arm.synchronizes;
      }
    } else {
      // The instruction that takes a tile is what reads it.
      SmallVector<Operation *> accesses;
      if (!isa<TileOp>(op))
        accesses.push_back(op);
      for (Value operand : op->getOperands())
        if (auto tile = operand.getDefiningOp<TileOp>())
          accesses.push_back(tile);
      for (Operation *access : accesses)
        for (Effect effect : getEffects(access))
          if (isContended(effect.buffer))
            summary.leading.push_back({access, effect});
      summary.trailing = summary.leading;
    }
    return summary;
  }

private:
  bool isContended(Value buffer) const {
    Operation *alloc = buffer.getDefiningOp();
    return getMemory(buffer) != Memory::Local &&
           (hasAliases || written.contains(buffer)) &&
           !(alloc && alloc->hasAttr(kSynchronizedAttr));
  }

  static std::pair<Operation *, Summary> addBarrier(Operation *next) {
    OpBuilder builder(next);
    Operation *barrier = gpu::BarrierOp::create(builder, next->getLoc());
    insertBeforeReader(next, barrier);
    return {barrier, {{}, {}, true}};
  }

  /// The regions run one after the other.
  Sequence visitRegions(MutableArrayRef<Region> regions) {
    Sequence sequence;
    Summary before;
    for (Region &region : regions) {
      for (Operation &op : region.getOps()) {
        Summary next = visit(&op);
        if (conflicts(before.trailing, next.leading, &op, nullptr))
          before.append(sequence.emplace_back(addBarrier(&op)).second);
        before.append(next);
        sequence.emplace_back(&op, std::move(next));
      }
    }
    return sequence;
  }

  Summary visitLoop(Operation *op) {
    Sequence body = visitRegions(op->getRegions());
    Summary summary = summarize(body);
    auto loop = dyn_cast<ForOp>(op);
    if (loop && loop.getThread())
      return summary;

    if (!loop || getConstantIntValue(loop.getExtent()) != 1) {
      for (auto *at = body.begin(); at != body.end(); ++at) {
        if (conflicts(summary.trailing, at->second.leading, op, op)) {
          body.insert(at, addBarrier(at->first));
          summary = summarize(body);
          break;
        }
        if (at->second.synchronizes)
          break;
      }
    }
    // A `while` leaves from its middle.
    if (auto repeat = dyn_cast<scf::WhileOp>(op))
      for (auto &[statement, part] : body)
        if (statement->getBlock() == repeat.getBeforeBody())
          summary.trailing.append(part.trailing);
    IndexAnalysis analysis(op);
    summary.synchronizes &=
        loop && analysis.isNonNegative(analysis.read(loop.getExtent()) - 1);
    return summary;
  }

  /// Whether an access in `later` may need one in `earlier` to be done. Both
  /// are in the block of `place`: in different iterations of `loop` if there is
  /// one, and otherwise in the same iteration of every loop around.
  bool conflicts(ArrayRef<SharedAccess> earlier, ArrayRef<SharedAccess> later,
                 Operation *place, Operation *loop) {
    for (const SharedAccess &first : earlier)
      for (const SharedAccess &second : later)
        if ((first.effect.isWrite || second.effect.isWrite) &&
            !commute(first.op, second.op) &&
            mayOverlap(first.effect.buffer, second.effect.buffer) &&
            collide(first, second, place, loop))
          return true;
    return false;
  }

  static bool commute(Operation *first, Operation *second) {
    auto lhs = dyn_cast<memref::AtomicRMWOp>(first);
    auto rhs = dyn_cast<memref::AtomicRMWOp>(second);
    return lhs && rhs && lhs.getKind() == rhs.getKind() &&
           (lhs.getKind() != arith::AtomicRMWKind::assign ||
            (lhs.getValue() == rhs.getValue() &&
             lhs.getValue().getDefiningOp<arith::ConstantOp>()));
  }

  static bool mayOverlap(Value first, Value second) {
    return first == second || !isDistinctBuffer(first) ||
           !isDistinctBuffer(second);
  }

  /// Whether the threads of a SIMT kernel all read one element, and then all
  /// write it or the reverse. An update in one expression stays a race.
  bool isRepeated(Operation *first, Operation *second, ForOp thread) const {
    if (!thread->getParentOfType<func::FuncOp>()->hasAttr(kSimtAttr) ||
        !isa<memref::LoadOp, memref::StoreOp>(first) ||
        !isa<memref::LoadOp, memref::StoreOp>(second) ||
        first->getName() == second->getName())
      return false;
    VarianceAnalysis varying(thread, thread.getInductionVar(), isLocal);
    Operation *load = isa<memref::LoadOp>(first) ? first : second;
    Operation *store = load == first ? second : first;
    auto varies = [&](Value value) { return varying.contains(value); };
    return llvm::none_of(*getSubscripts(load), varies) &&
           !varying.affects(store) &&
           !VarianceAnalysis(thread, load->getResult(0), [](Value) {
              return false;
            }).affects(store);
  }

  bool collide(const SharedAccess &first, const SharedAccess &second,
               Operation *place, Operation *loop) {
    Unknowns &unknowns = dependences.unknowns;
    StatementInstance a(unknowns, dependences, place, 1),
        b(unknowns, dependences, place, 2);
    auto isUniform = [&](Value load) {
      return !perThread.contains(load) && isDefinedOutside(load, place);
    };
    b.shareLoads(a, isUniform);
    Formula isApart = Formula::of(false);
    for (ForOp thread : threads) {
      bool isTrusted = false;
      if (getMemory(first.effect.buffer) == Memory::Global)
        for (Operation *up = place->getParentOp(); up; up = up->getParentOp())
          isTrusted |= getIndependentTag(up) == thread.getThreadAttr();
      if (isTrusted && !isRepeated(first.op, second.op, thread))
        continue;
      Linear own = a.getCounter(thread);
      b.setCounter(thread, unknowns.create(unknowns.getRange(own)));
      isApart = isApart | !equal(own, b.getCounter(thread));
    }
    if (isApart.is(false))
      return false;
    if (++questions > kMostQuestions)
      return true;
    if (loop)
      isApart = isApart & less(a.getCounter(loop), b.getCounter(loop));
    Formula goal = meetInStorage(unknowns, first.op, a, second.op, b) &
                   isApart & a.reaches(first.op->getBlock()) &
                   b.reaches(second.op->getBlock());
    return unknowns.ask(goal).isPossible;
  }

  Dependences dependences;
  VarianceAnalysis perThread;
  SmallVector<ForOp> threads;
  DenseSet<Value> written;
  bool hasAliases = false;
  int questions = 0;
};

struct DropIndependence : OpRewritePattern<ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (!getIndependentTag(loop) || getConstantIntValue(loop.getExtent()) != 1)
      return rewriter.notifyMatchFailure(loop, "it stands for no bound loop");
    rewriter.inlineBlockBefore(loop.getBody(), loop, loop.getMin());
    rewriter.eraseOp(loop);
    return success();
  }
};

struct InsertBarriers : impl::InsertBarriersPassBase<InsertBarriers> {
  void runOnOperation() override {
    for (Operation *kernel : getKernels(getOperation()))
      BarrierPlanner(kernel).visit(kernel);
    if (failed(applyPatterns<DropIndependence>(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
