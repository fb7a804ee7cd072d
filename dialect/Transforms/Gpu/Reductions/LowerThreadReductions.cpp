// Reduces across threads with shuffles and shared memory.

#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Gpu/Reductions/AllReduce.h"
#include "Transforms/Gpu/Reductions/Convergence.h"
#include "Transforms/Gpu/Reductions/PartialSums.h"
#include "Transforms/Gpu/Words.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/Iterators.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERTHREADREDUCTIONSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

using Predicate = arith::CmpIPredicate;

/// Builds the loops and conditions around one statement of `root` again, with
/// the `pinned` loops at their first iteration.
class NestCloner {
public:
  /// Unless `isForAll`, only index 0 of the pinned threads runs the copy.
  NestCloner(OpBuilder &builder, Operation *root, ArrayRef<NestLoop> pinned,
             bool isForAll)
      : builder(builder), guard(builder), loc(root->getLoc()), root(root),
        pinned(pinned), isForAll(isForAll) {
    for (NestLoop loop : pinned) {
      if (!loop->isProperAncestor(root))
        continue;
      mapping.map(loop.getVariable(), getFirst(loop));
      if (!isForAll)
        enterIf(Predicate::eq, loop.getVariable(), getFirst(loop));
    }
  }

  /// Moves the builder to where `statement` belongs in the copy.
  void descend(Operation *statement, bool keepsConditions) {
    for (Operation *op : getPath(root, statement)) {
      if (NestLoop loop{op}; loop && llvm::is_contained(pinned, loop)) {
        Value extent = keepsConditions ? get(loop.getExtent()) : nullptr;
        if (extent)
          enterIf(Predicate::sgt, extent, getZero(extent.getType()));
        mapping.map(loop.getVariable(),
                    keepsConditions ? getFirst(loop)
                                    : getZero(loop.getExtent().getType()));
      } else if (loop) {
        for (Value bound : loop->getOperands())
          get(bound);
        loop.enterCopy(builder, mapping);
      } else if (!keepsConditions) {
        continue;
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        Value condition = get(branch.getCondition());
        if (branch.getThenRegion().isAncestor(statement->getParentRegion()))
          enterBranch(builder, loc, condition);
        else
          enterIf(Predicate::eq, condition, getZero(condition.getType()));
      } else if (Value predicate = cast<BlockOp>(op).getPredicate()) {
        enterBranch(builder, loc, get(predicate));
      }
    }
  }

  void enterIf(Predicate predicate, Value lhs, Value rhs) {
    enterBranch(builder, loc,
                builder.createOrFold<arith::CmpIOp>(loc, predicate, lhs, rhs));
  }

  /// What `value` is in the copy.
  Value get(Value value) {
    Operation *op = value.getDefiningOp();
    if (!op || mapping.contains(value))
      return mapping.lookupOrDefault(value);
    if (!root->isAncestor(op) && (!isForAll || !followsPinned(value)))
      return value;
    // Each thread repeats what index 0 computed, so it must see the same data.
    if (isForAll && !isMemoryEffectFree(op) && followsPinned(value)) {
      AccessedBuffers kernel(getKernel(root));
      for (Value buffer : AccessedBuffers(op).reads)
        if (isLocal(buffer) ||
            (!root->isAncestor(op) && kernel.mayWrite(buffer)))
          unseen = op;
    }
    copy(op);
    return mapping.lookup(value);
  }

  Operation *copy(Operation *op) {
    for (Value input : getInputs(op))
      if (!isa<BaseMemRefType>(input.getType()) ||
          !isDefinedOutside(input, root))
        get(input);
    return builder.clone(*op, mapping);
  }

  const IRMapping &getMapping() const { return mapping; }

  /// A load that the other threads cannot repeat, or null.
  Operation *unseen = nullptr;

private:
  bool followsPinned(Value value) {
    return !isa<BaseMemRefType>(value.getType()) &&
           isComputedFrom(value, [&](Value source) {
             return llvm::any_of(pinned, [&](NestLoop loop) {
               return loop.getThreadAxis() && loop.getVariable() == source;
             });
           });
  }
  Value getZero(Type type) {
    return arith::ConstantOp::create(builder, loc, builder.getZeroAttr(type));
  }
  Value getFirst(NestLoop loop) {
    auto first = dyn_cast<Value>(loop.getMin());
    return first ? get(first) : getZero(loop.getVariable().getType());
  }

  OpBuilder &builder;
  OpBuilder::InsertionGuard guard;
  Location loc;
  Operation *root;
  SmallVector<NestLoop> pinned;
  bool isForAll;
  IRMapping mapping;
};

/// Emits one reduction, whose `root` all threads reach together.
class ReductionLowering {
public:
  ReductionLowering(RewriterBase &rewriter, const ThreadReduction &reduction,
                    Operation *root)
      : rewriter(rewriter), reduction(reduction), root(root) {}

  LogicalResult run() {
    // The copies of the nest are read from the original, so they come first.
    SmallVector<Partials> partials;
    for (const ThreadUpdate &update : reduction.updates)
      partials.push_back(emitPartials(update));
    rewriter.setInsertionPointAfter(root);
    for (InitOp init : reduction.inits) {
      emitInit(init, /*isForAll=*/false);
      emitInit(init, /*isForAll=*/true);
    }
    for (auto [update, parts] : llvm::zip(reduction.updates, partials))
      emitTotal(update, parts.buffer);
    if (unseen)
      return refuse("every thread needs the `local` result, but only one can "
                    "read this",
                    unseen);
    rewriter.setInsertionPointAfter(root);
    emitAllReduce(rewriter, BlockOp(reduction.block).getLoc(), partials);

    for (auto [update, parts] : llvm::zip(reduction.updates, partials))
      redirect(update, parts.buffer);
    for (InitOp init : reduction.inits)
      rewriter.eraseOp(init);
    return success();
  }

  LogicalResult refuse(const char *cause, Operation *culprit) {
    ThreadUpdate update = reduction.updates.front();
    InFlightDiagnostic error = emitError(update.store.getLoc())
                               << "cannot reduce `"
                               << getDisplayName(update.getBuffer())
                               << "` across threads: " << cause;
    if (culprit != update.store)
      error.attachNote(culprit->getLoc()) << "here";
    return error;
  }

private:
  /// Whether each thread of the reduction has its own `buffer`.
  bool isOwn(Value buffer) const {
    auto alloc = getRootBuffer(buffer).getDefiningOp<AllocOp>();
    bool isAcrossLanes = llvm::all_of(reduction.across, [](NestLoop loop) {
      return loop.getThreadAxis() == 0U;
    });
    return isLocal(buffer) &&
           !(isAcrossLanes && getScope(alloc).starts_with("warp"));
  }

  /// The `threadIdx` loops around `statement` of which one index should write:
  /// those `across`, and those that only repeat a reduction into shared memory.
  SmallVector<NestLoop> getWriters(Operation *statement,
                                   ArrayRef<NestLoop> across) {
    std::array<NestLoop, 3> innermost;
    for (Operation *op : getPath(getKernel(root), statement))
      if (std::optional<unsigned> axis = NestLoop(op).getThreadAxis())
        innermost[*axis] = NestLoop(op);
    SmallVector<NestLoop> writers;
    for (NestLoop loop : innermost) {
      auto isRepeated = [&](const ThreadUpdate &update) {
        return isShared(update.getBuffer()) &&
               isDefinedOutside(getRootBuffer(update.getBuffer()), loop);
      };
      if (loop && (llvm::is_contained(across, loop) ||
                   (llvm::all_of(reduction.updates, isRepeated) &&
                    !variesWith(root, loop))))
        writers.push_back(loop);
    }
    return writers;
  }

  Partials emitPartials(ThreadUpdate update) {
    Location loc = update.store.getLoc();
    int64_t count = 1;
    for (NestLoop axis : reduction.getAxes(update, root))
      count *= std::max<int64_t>(*axis.getCount(), 1);
    Type element = update.store.getValue().getType();
    rewriter.setInsertionPoint(root);
    AllocOp buffer = createScratch(rewriter, loc,
                                   getDisplayName(update.getBuffer()) + "_part",
                                   "local", count, element);
    buffer->setAttr(kPartialAttr, rewriter.getUnitAttr());
    Value identity = emitIdentity(rewriter, loc, update.reducer, element);
    Value index = enterElements(rewriter, loc, buffer);
    memref::StoreOp::create(rewriter, loc, identity, buffer, index);

    Partials partials{buffer, update.reducer, {}, isOwn(update.getBuffer())};
    for (NestLoop loop : update.across)
      partials.isAcross[*loop.getThreadAxis()] = true;
    return partials;
  }

  /// The stores of `init` to `local` memory, or else the rest.
  void emitInit(InitOp init, bool isForAll) {
    auto isWanted = [&](Value buffer) { return isOwn(buffer) == isForAll; };
    if (llvm::none_of(AccessedBuffers(init).writes, [&](Value buffer) {
          return isWanted(buffer) && isDefinedOutside(buffer, init);
        }))
      return;
    SmallVector<NestLoop> pinned = getWriters(init, reduction.across);
    for (Operation *op : getPath(root, init))
      if (NestLoop(op).isSequential() &&
          reduction.runsFirst(init, NestLoop(op)))
        pinned.emplace_back(op);

    NestCloner cloner(rewriter, root, pinned, isForAll);
    cloner.descend(init, /*keepsConditions=*/true);
    BlockOp block = init.getParentOp();
    for (auto [at, binding] : llvm::enumerate(block.getBindings())) {
      if (block.getIterKind(at) != IterKind::Reduce)
        continue;
      Value value = cloner.get(binding);
      cloner.enterIf(Predicate::eq, value, cloner.get(block.getMins()[at]));
    }
    auto copy = cast<InitOp>(cloner.copy(init));
    copy.getBody()->walk<WalkOrder::PostOrder, ReverseIterator>(
        [&](Operation *op) {
          auto store = dyn_cast<memref::StoreOp>(op);
          if (store ? !isWanted(store.getMemRef()) &&
                          isDefinedOutside(store.getMemRef(), copy)
                    : isOpTriviallyDead(op))
            rewriter.eraseOp(op);
        });
    rewriter.inlineBlockBefore(copy.getBody(), copy);
    rewriter.eraseOp(copy);
    unseen = unseen ? unseen : cloner.unseen;
  }

  /// Updates each element once, by its total.
  void emitTotal(ThreadUpdate update, AllocOp parts) {
    SmallVector<NestLoop> pinned = getWriters(update.store, update.across);
    for (Operation *op : getPath(root, update.store))
      if (NestLoop(op).isSequential() && !update.movesWith(NestLoop(op)))
        pinned.emplace_back(op);
    bool isExact = reduction.runsFirst(update, pinned, root);

    Location loc = update.store.getLoc();
    NestCloner cloner(rewriter, root, pinned, isOwn(update.getBuffer()));
    cloner.descend(update.store, isExact);
    Value index = emitFlatPosition(
        rewriter, loc, reduction.getAxes(update, root), cloner.getMapping());
    Value total = memref::LoadOp::create(rewriter, loc, parts, index);
    // An element that no thread reached may not exist. Its total is the
    // identity, and skipping that changes no other element either.
    if (!isExact) {
      Value identity =
          emitIdentity(rewriter, loc, update.reducer, total.getType());
      identity = emitBits(rewriter, loc, identity);
      cloner.enterIf(Predicate::ne, emitBits(rewriter, loc, total), identity);
    }
    Value buffer = cloner.get(update.getBuffer());
    SmallVector<Value> indices = llvm::map_to_vector(
        update.store.getIndices(), [&](Value at) { return cloner.get(at); });
    if (update.store->hasAttr(kAtomicAttr)) {
      memref::AtomicRMWOp::create(rewriter, loc, update.reducer, total, buffer,
                                  indices);
    } else {
      Value old = memref::LoadOp::create(rewriter, loc, buffer, indices);
      memref::StoreOp::create(
          rewriter, loc,
          arith::getReductionOp(update.reducer, rewriter, loc, old, total),
          buffer, indices);
    }
    unseen = unseen ? unseen : cloner.unseen;
  }

  void redirect(ThreadUpdate update, AllocOp parts) {
    SmallVector<NestLoop> axes = reduction.getAxes(update, root);
    auto indexBefore = [&](Operation *access) {
      rewriter.setInsertionPoint(access);
      return emitFlatPosition(rewriter, access->getLoc(), axes);
    };
    rewriter.replaceOpWithNewOp<memref::LoadOp>(update.load, parts,
                                                indexBefore(update.load));
    rewriter.replaceOpWithNewOp<memref::StoreOp>(update.store,
                                                 update.store.getValue(), parts,
                                                 indexBefore(update.store));
  }

  RewriterBase &rewriter;
  const ThreadReduction &reduction;
  Operation *root;
  Operation *unseen = nullptr;
};

struct ReduceAcrossThreads : OpRewritePattern<BlockOp> {
  ReduceAcrossThreads(MLIRContext *context, bool &hasFailed)
      : OpRewritePattern(context), hasFailed(hasFailed) {}

  LogicalResult matchAndRewrite(BlockOp block,
                                PatternRewriter &rewriter) const override {
    if (hasFailed)
      return rewriter.notifyMatchFailure(block, "an error has been reported");
    ThreadReduction reduction(block);
    if (reduction.updates.empty())
      return rewriter.notifyMatchFailure(block, "threads share no element");

    Operation *root = makeConvergent(rewriter, reduction.chooseRoot());
    if (!root) {
      hasFailed = true;
      return success();
    }
    ReductionLowering lowering(rewriter, reduction, root);
    auto [cause, culprit] = reduction.findObstacle(root);
    hasFailed =
        failed(cause ? lowering.refuse(cause, culprit) : lowering.run());
    return success();
  }

  bool &hasFailed;
};

/// The threads of every tag take part in an exchange. So where `block` lies
/// beside the loops of a tag, those get an iteration even if it does nothing.
void keepThreadsAlive(BlockOp block) {
  SmallVector<ForOp> loops;
  getKernel(block)->walk([&](ForOp loop) {
    if (NestLoop(loop).getThreadAxis())
      loops.push_back(loop);
  });
  SmallVector<ForOp> empty = llvm::filter_to_vector(loops, [&](ForOp loop) {
    IndexAnalysis analysis;
    return !analysis.isNonNegative(analysis.read(loop.getExtent()) - 1) &&
           llvm::none_of(loops, [&](ForOp other) {
             return getTag(other) == getTag(loop) && other->isAncestor(block);
           });
  });
  for (ForOp loop : empty) {
    OpBuilder builder(loop);
    Location loc = loop.getLoc();
    Value extent = loop.getExtent(),
          one = createInteger(builder, loc, extent.getType(), 1);
    loop.getExtentMutable().set(
        arith::MaxSIOp::create(builder, loc, extent, one));
    Value runs =
        arith::CmpIOp::create(builder, loc, Predicate::sge, extent, one);
    Block *body = loop.getBody(),
          *guarded = scf::IfOp::create(builder, loc, runs).thenBlock();
    guarded->getOperations().splice(guarded->begin(), body->getOperations());
    guarded->getParentOp()->moveBefore(body, body->end());
  }
}

LogicalResult lowerAllReduce(RewriterBase &rewriter, AllReduceOp op) {
  Location loc = op.getLoc();
  Partials partials{nullptr, op.getKind(), {}, /*isForAll=*/true};
  for (StringRef tag : op.getAcross().getAsValueRange<StringAttr>())
    partials.isAcross[tag.back() - 'x'] = true;
  rewriter.setInsertionPoint(getKernel(op));
  Value own = partials.buffer =
      createScratch(rewriter, loc, "part", "local", 1, op.getType());
  Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
  Value identity = emitIdentity(rewriter, loc, op.getKind(), op.getType());
  rewriter.setInsertionPoint(op);
  auto share = memref::StoreOp::create(rewriter, loc, op.getValue(), own, zero);
  rewriter.replaceOpWithNewOp<memref::LoadOp>(op, own, zero);
  Operation *statement = makeConvergent(rewriter, share);
  if (!statement)
    return failure();
  rewriter.setInsertionPoint(statement);
  memref::StoreOp::create(rewriter, loc, identity, own, zero);
  rewriter.setInsertionPointAfter(statement);
  emitAllReduce(rewriter, loc, partials);
  return success();
}

struct LowerThreadReductions
    : impl::LowerThreadReductionsPassBase<LowerThreadReductions> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    SmallVector<AllReduceOp> written;
    getOperation()->walk([&](AllReduceOp op) { written.push_back(op); });
    for (AllReduceOp op : written) {
      forwardIterators(getKernel(op));
      if (failed(lowerAllReduce(rewriter, op)))
        return signalPassFailure();
    }

    SmallVector<Operation *> blocks;
    SetVector<Operation *> kernels;
    getOperation()->walk([&](BlockOp block) {
      for (Operation *op = block; op; op = op->getParentOp()) {
        if (NestLoop(op).getThreadAxis() && reducesOver(block, NestLoop(op))) {
          blocks.push_back(block);
          kernels.insert(getKernel(block));
          return;
        }
      }
    });
    llvm::for_each(kernels, forwardIterators);
    for (Operation *block : blocks)
      keepThreadsAlive(cast<BlockOp>(block));

    bool hasFailed = false;
    RewritePatternSet patterns(&getContext());
    patterns.add<ReduceAcrossThreads>(&getContext(), hasFailed);
    if (failed(applyToEach(getOperation(), blocks, std::move(patterns))) ||
        hasFailed)
      return signalPassFailure();
    getOperation()->walk([&](memref::StoreOp store) {
      if (!store->hasAttr(kAtomicAttr))
        return;
      emitError(store.getLoc(), "this is no longer a reduction across threads");
      signalPassFailure();
    });
  }
};

} // namespace
} // namespace mlir::tir
