// Fills shared buffers some iterations ahead of their readers.

#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Pipelining/Passes.h"
#include "Transforms/Pipelining/PipelinePlan.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PIPELINELOOPSPASS
#include "Transforms/Pipelining/Passes.h.inc"

namespace {

/// Slots start at multiples of this many bytes, so that all are aligned alike.
constexpr int64_t kSlotAlignment = 16;

/// How many loaded values a thread may hold for one fill.
constexpr uint64_t kMostHeld = 32;

/// A buffer that is filled early.
struct PipelinedBuffer {
  AllocOp buffer;
  int64_t ahead;
  bool isAsync;
  /// The ops of the loop's body that make up the fill, in order.
  SmallVector<Operation *> fill = {};
};

/// The writers of `buffer`, the values that they use, and whatever works on the
/// private scratch that they use.
SmallVector<Operation *> collectFill(ForOp loop, AllocOp buffer) {
  Block *body = loop.getBody();
  SetVector<Operation *> fill;
  for (Operation *user : buffer->getUsers())
    if (isa<memref::StoreOp>(user))
      fill.insert(body->findAncestorOpInBlock(*user));
  for (size_t at = 0; at < fill.size(); ++at) {
    if (isa<AllocOp>(fill[at]))
      for (Operation *user : fill[at]->getUsers())
        fill.insert(body->findAncestorOpInBlock(*user));
    for (Value input : getInputs(fill[at])) {
      Operation *source = input.getDefiningOp();
      if (source && source->getBlock() == body &&
          (!isa<AllocOp>(source) || isLocal(input)))
        fill.insert(source);
    }
  }
  SmallVector<Operation *> ordered = fill.takeVector();
  llvm::sort(ordered, [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  });
  return ordered;
}

/// Why the fill of `buffer` cannot run early, or null.
const char *findObstacle(ForOp loop, AllocOp buffer) {
  SmallVector<Operation *> fill = collectFill(loop, buffer);
  auto isInFill = [&](Operation *op) {
    return llvm::is_contained(fill, loop.getBody()->findAncestorOpInBlock(*op));
  };
  auto isPrivate = [&](Value memory) {
    return isLocal(memory) && memory.getDefiningOp() &&
           isInFill(memory.getDefiningOp());
  };
  AccessedBuffers all(loop);
  for (Operation *op : fill) {
    AccessedBuffers own(op);
    if (own.isOpaque || llvm::any_of(own.reads, [&](Value memory) {
          return !isPrivate(memory) && all.mayWrite(memory);
        }))
      return "its fill reads memory that the loop writes";
    if (isConvergent(op) || llvm::any_of(own.writes, [&](Value memory) {
          return memory != buffer && !isPrivate(memory);
        }))
      return "its fill also does other work";
    if (op->getNumResults() > 0 && !own.writes.empty())
      return "its fill also computes a value";
  }
  // The rest of the body keeps the fill's values, but not the stores behind
  // them.
  DenseSet<Operation *> stale;
  for (Operation *op : fill) {
    if (llvm::none_of(getInputs(op), [&](Value input) {
          return (isa<BaseMemRefType>(input.getType()) && isPrivate(input)) ||
                 stale.contains(input.getDefiningOp());
        }))
      continue;
    stale.insert(op);
    if (!llvm::all_of(op->getUsers(), isInFill))
      return "other statements use the scratch of its fill";
  }
  for (Operation *user : buffer->getUsers())
    if (!isInFill(user) &&
        loop.getBody()->findAncestorOpInBlock(*user)->isBeforeInBlock(
            fill.back()))
      return "it is read before it is filled";
  return nullptr;
}

/// Takes the plans of the buffers that `loop` is the innermost to hold. Inner
/// loops have taken theirs.
SmallVector<PipelinedBuffer> takeStages(ForOp loop, bool hasAsync) {
  SetVector<Operation *> buffers;
  loop.walk([&](memref::StoreOp store) {
    if (auto buffer = store.getMemRef().getDefiningOp<AllocOp>())
      buffers.insert(buffer);
  });
  Operation *kernel = getKernel(loop);
  bool isTogether = kernel && !splitsThreads(loop) &&
                    llvm::none_of(getPath(kernel, loop), splitsThreads);

  SmallVector<PipelinedBuffer> stages;
  for (auto buffer : llvm::map_range(buffers, llvm::CastTo<AllocOp>)) {
    auto slots = buffer->getAttrOfType<IntegerAttr>(kSlotsAttr);
    if (!slots || llvm::any_of(buffer->getUsers(), [&](Operation *user) {
          return !loop->isAncestor(user);
        }))
      continue;
    buffer->removeAttr(kSlotsAttr);
    bool isAsync = buffer->removeAttr(kAsyncAttr) && hasAsync;
    if (slots.getValue().ule(1) || slots.getValue().ugt(kLastStage + 1) ||
        !isShared(buffer))
      continue;
    // With no reader, it has shrunk to one element, which each copy would
    // write.
    if (llvm::all_of(buffer->getUsers(), llvm::IsaPred<memref::StoreOp>))
      continue;
    PipelinedBuffer stage{buffer, slots.getValue().getSExtValue() - 1, isAsync};
    MemRefType type = buffer.getType();
    const char *cause = nullptr;
    if (!isTogether)
      cause = "the threads do not all run the loop equally often";
    else if (type.getRank() != 1 || !type.hasStaticShape() ||
             type.getNumElements() > INT32_MAX)
      cause = "it is not flat, with a small constant size";
    else if (!loop.isNormalized() || !isOnlyAccessed(buffer))
      cause = "it needs a normalized loop, and nothing but loads and stores";
    else
      cause = findObstacle(loop, buffer);
    if (cause)
      explainUnpipelined(loop, buffer, cause);
    else
      stages.push_back(stage);
  }
  return stages;
}

/// Whether `value` is, or on some side of a condition is, a plain load.
bool isLoaded(Value value) {
  if (auto branch = value.getDefiningOp<scf::IfOp>()) {
    unsigned at = cast<OpResult>(value).getResultNumber();
    return isLoaded(branch.thenYield().getOperand(at)) ||
           isLoaded(branch.elseYield().getOperand(at));
  }
  auto load = value.getDefiningOp<memref::LoadOp>();
  return load && getMemory(load.getMemRef()) == Memory::Global;
}

/// A fill's load from global memory, whose values wait in registers.
struct HeldLoad {
  memref::LoadOp load;
  SmallVector<NestLoop> loops;
  uint64_t count;
  Value registers;
};

/// Nothing if the fill may become asynchronous copies, or loads too much.
SmallVector<HeldLoad> findLoadsToHold(const PipelinedBuffer &stage) {
  if (stage.isAsync &&
      llvm::any_of(stage.buffer->getUsers(), [](Operation *user) {
        return isa<memref::StoreOp>(user) && isLoaded(user->getOperand(0));
      }))
    return {};
  SmallVector<HeldLoad> loads;
  uint64_t total = 0;
  for (Operation *top : stage.fill)
    top->walk([&](memref::LoadOp load) {
      if (getMemory(load.getMemRef()) != Memory::Global)
        return;
      HeldLoad held{load, {}, 1, nullptr};
      for (Operation *op : getPath(top, load)) {
        if (isa<scf::IfOp>(op))
          continue;
        NestLoop loop = held.loops.emplace_back(op);
        held.count = llvm::SaturatingMultiply<uint64_t>(
            held.count, loop ? loop.getCount().value_or(INT64_MAX) : INT64_MAX);
      }
      total = llvm::SaturatingAdd(total, held.count);
      if (held.count > 0)
        loads.push_back(held);
    });
  return total <= kMostHeld ? loads : SmallVector<HeldLoad>();
}

/// Rewrites one loop.
class Pipeliner {
public:
  Pipeliner(RewriterBase &rewriter, ForOp loop,
            MutableArrayRef<PipelinedBuffer> stages)
      : rewriter(rewriter), loc(loop.getLoc()), loop(loop), stages(stages) {
    for (const PipelinedBuffer &stage : stages) {
      depth = std::max(depth, stage.ahead);
      if (stage.isAsync)
        inFlight = std::min(inFlight.value_or(kLastStage), stage.ahead - 1);
    }
  }

  void run() {
    for (PipelinedBuffer &stage : stages)
      addSlots(stage);

    rewriter.setInsertionPoint(loop);
    // The last run of the loop may still be reading the first slots.
    if (llvm::any_of(getPath(getKernel(loop), loop), mayRepeat))
      gpu::BarrierOp::create(rewriter, loc);
    Value group;
    for (int64_t iteration = 0; iteration < depth; ++iteration) {
      for (const PipelinedBuffer &stage : stages)
        if (iteration < stage.ahead)
          emitFill(stage, number(iteration));
      group = commit();
    }
    wait(group);

    // The barrier publishes this iteration's slot, and frees the last one's.
    rewriter.setInsertionPointToStart(loop.getBody());
    gpu::BarrierOp::create(rewriter, loc);
    for (const PipelinedBuffer &stage : stages)
      emitFillAhead(stage);
    group = commit();
    rewriter.setInsertionPointToEnd(loop.getBody());
    wait(group);

    for (const PipelinedBuffer &stage : stages)
      for (Operation *op : llvm::reverse(stage.fill))
        if (op->getNumResults() == 0)
          rewriter.eraseOp(op);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
      if (isOpTriviallyDead(&op))
        rewriter.eraseOp(&op);
  }

private:
  static bool mayRepeat(Operation *op) {
    if (NestLoop outer{op})
      return outer.isSequential() && outer.getCount() != 1;
    return !isa<scf::IfOp, BlockOp>(op);
  }

  Value number(int64_t value) {
    return arith::ConstantIndexOp::create(rewriter, loc, value);
  }

  /// Makes each access use the slot of the iteration that it is in.
  void addSlots(PipelinedBuffer &stage) {
    AllocOp buffer = stage.buffer;
    MemRefType type = buffer.getType();
    auto slotSize = static_cast<int64_t>(
        llvm::alignTo(type.getNumElements(),
                      llvm::divideCeil(kSlotAlignment, getElementBytes(type))));
    if (loop->isAncestor(buffer))
      rewriter.moveOpBefore(buffer, loop);
    rewriter.modifyOpInPlace(buffer, [&] {
      buffer.getBuffer().setType(type.clone({slotSize * (stage.ahead + 1)}));
      buffer->setAttr(kSynchronizedAttr, rewriter.getUnitAttr());
      if (stage.isAsync)
        buffer->setAttr(kAsyncAttr, rewriter.getUnitAttr());
    });

    rewriter.setInsertionPointToStart(loop.getBody());
    Value slot = FloorModOp::create(rewriter, loc, loop.getInductionVar(),
                                    number(stage.ahead + 1));
    Value start = arith::MulIOp::create(rewriter, loc, slot, number(slotSize));
    for (Operation *user : buffer->getUsers()) {
      OpOperand &index = (*getAccessIndices(user))[0];
      rewriter.setInsertionPoint(user);
      Value shifted =
          arith::AddIOp::create(rewriter, user->getLoc(), start, index.get());
      rewriter.modifyOpInPlace(user, [&] { index.set(shifted); });
    }
    stage.fill = collectFill(loop, buffer);
  }

  /// A thread stalls when it first uses what it loaded. So a fill that goes
  /// through registers loads here, and does the rest at the end of the body.
  void emitFillAhead(const PipelinedBuffer &stage) {
    Value iteration = arith::AddIOp::create(
        rewriter, loc, loop.getInductionVar(), number(stage.ahead));
    SmallVector<HeldLoad> loads = findLoadsToHold(stage);
    for (HeldLoad &held : loads)
      held.registers = createScratch(
          rewriter, loc, getDisplayName(held.load.getMemRef()) + "_next",
          "local", held.count, held.load.getType());
    IRMapping early = emitFill(stage, iteration);
    if (loads.empty())
      return;

    OpBuilder::InsertionGuard guard(rewriter);
    rewriter.setInsertionPointToEnd(loop.getBody());
    IRMapping late = emitFill(stage, iteration);
    for (HeldLoad &held : loads) {
      Operation *load = early.lookup(held.load.getOperation());
      rewriter.setInsertionPointAfter(load);
      memref::StoreOp::create(
          rewriter, load->getLoc(), load->getResult(0), held.registers,
          emitFlatPosition(rewriter, loc, held.loops, early));
      load = late.lookup(held.load.getOperation());
      rewriter.setInsertionPoint(load);
      rewriter.replaceOpWithNewOp<memref::LoadOp>(
          load, held.registers,
          emitFlatPosition(rewriter, loc, held.loops, late));
    }
    for (Operation *top : stage.fill)
      early.lookup(top)->walk([&](memref::StoreOp store) {
        if (store.getMemRef() == stage.buffer->getResult(0))
          rewriter.eraseOp(store);
      });
  }

  IRMapping emitFill(const PipelinedBuffer &stage, Value iteration) {
    OpBuilder::InsertionGuard guard(rewriter);
    enterBranch(
        rewriter, loc,
        rewriter.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::slt,
                                             iteration, loop.getExtent()));
    IRMapping mapping;
    mapping.map(loop.getInductionVar(), iteration);
    for (Operation *op : stage.fill)
      rewriter.clone(*op, mapping);
    return mapping;
  }

  /// Closes a group even if it is empty, since waiting goes by counting them.
  Value commit() {
    return inFlight ? CommitOp::create(rewriter, loc) : Value();
  }

  /// Waits for the copies that the next iteration reads.
  void wait(Value newest) {
    if (inFlight)
      WaitOp::create(rewriter, loc, newest,
                     rewriter.getI64IntegerAttr(*inFlight));
  }

  RewriterBase &rewriter;
  Location loc;
  ForOp loop;
  MutableArrayRef<PipelinedBuffer> stages;
  int64_t depth = 0;
  /// How many groups may be unfinished between iterations, if there are any.
  std::optional<int64_t> inFlight;
};

struct PipelineLoops : impl::PipelineLoopsPassBase<PipelineLoops> {
  using PipelineLoopsPassBase::PipelineLoopsPassBase;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    getOperation()->walk([&](ForOp loop) {
      NamedAttrList annotations(loop.getAnnotationsAttr());
      if (!annotations.erase(kPlanKey))
        return;
      loop.setAnnotationsAttr(annotations.empty()
                                  ? nullptr
                                  : annotations.getDictionary(&getContext()));
      SmallVector<PipelinedBuffer> stages = takeStages(loop, async);
      if (!stages.empty())
        Pipeliner(rewriter, loop, stages).run();
    });
  }
};

} // namespace
} // namespace mlir::tir
