// Checks pipelining annotations, and chooses the buffers to fill early.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Pipelining/Passes.h"
#include "Transforms/Pipelining/PipelinePlan.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLANPIPELINESPASS
#include "Transforms/Pipelining/Passes.h.inc"

namespace {

InFlightDiagnostic complain(ForOp loop, StringRef key) {
  return emitError(loop.getLoc())
         << "`" << key << "` of loop `" << loop.getVarName() << "` ";
}

/// An annotation that must list numbers from 0 to `most`.
FailureOr<SmallVector<int64_t>> readNumbers(ForOp loop, StringRef key,
                                            int64_t most) {
  auto list = dyn_cast<ArrayAttr>(getAnnotation(loop, key));
  SmallVector<int64_t> numbers;
  for (Attribute item : list ? list.getValue() : ArrayRef<Attribute>())
    if (auto number = dyn_cast<IntegerAttr>(item);
        number && !isa<BoolAttr>(item) && !number.getValue().isNegative() &&
        number.getValue().ule(most))
      numbers.push_back(number.getValue().getZExtValue());
  if (!list || numbers.size() != list.size())
    return complain(loop, key)
           << "must be a list of integers from 0 to " << most;
  return numbers;
}

SmallVector<Operation *> getStatements(Block *body) {
  SmallVector<Operation *> statements;
  for (Operation &op : *body)
    if (op.getNumResults() == 0 && !op.hasAttr(kPreambleAttr))
      statements.push_back(&op);
  return statements;
}

/// The annotations of one loop.
struct Request {
  /// A value belongs to the statement that follows it. Elsewhere this gives 0.
  int64_t getStage(Operation *op) const {
    for (auto [statement, stage] : stages)
      if (Operation *top = statement->getBlock()->findAncestorOpInBlock(*op);
          top && !statement->isBeforeInBlock(top))
        return stage;
    return 0;
  }

  SmallVector<std::pair<Operation *, int64_t>> stages;
  std::optional<SmallVector<int64_t>> asyncStages;
};

FailureOr<Request> readRequest(ForOp loop) {
  if (!getAnnotation(loop, kStagesKey))
    return complain(loop, kStagesKey) << "is missing, but other pipelining "
                                         "annotations are there";
  FailureOr<SmallVector<int64_t>> stages =
      readNumbers(loop, kStagesKey, kLastStage);
  if (failed(stages))
    return failure();

  // A block that is the whole body only groups the statements.
  SmallVector<Operation *> statements = getStatements(loop.getBody());
  while (statements.size() == 1 && stages->size() > 1 &&
         isa<BlockOp>(statements.front()))
    statements = getStatements(cast<BlockOp>(statements.front()).getBody());

  // TVM counts a pipelined loop's prologue, body and epilogue.
  Request request;
  ArrayRef<int64_t> rest = *stages;
  for (Operation *statement : statements) {
    bool isThree = stages->size() > statements.size() &&
                   isa<ForOp>(statement) &&
                   getAnnotation(statement, kStagesKey);
    size_t count = isThree ? 3 : 1;
    if (rest.size() < count)
      break;
    request.stages.emplace_back(statement,
                                *llvm::max_element(rest.take_front(count)));
    rest = rest.drop_front(count);
  }
  if (!rest.empty() || request.stages.size() != statements.size())
    return complain(loop, kStagesKey)
           << "needs a stage for each of its " << statements.size()
           << " statements, but has " << stages->size();

  if (getAnnotation(loop, kOrderKey)) {
    auto count = static_cast<int64_t>(stages->size());
    FailureOr<SmallVector<int64_t>> order =
        readNumbers(loop, kOrderKey, std::max<int64_t>(count - 1, 0));
    if (failed(order))
      return failure();
    llvm::sort(*order);
    if (!llvm::equal(*order, llvm::seq(count)))
      return complain(loop, kOrderKey)
             << "must hold each number from 0 to " << count - 1 << " once";
  }
  if (getAnnotation(loop, kAsyncStagesKey)) {
    request.asyncStages = readNumbers(loop, kAsyncStagesKey, kLastStage);
    if (!request.asyncStages)
      return failure();
  }
  return request;
}

/// Whether two stores of one fill can never write the same element: they have
/// the same subscripts, and stand on different sides of a condition.
bool areAlternatives(memref::StoreOp first, memref::StoreOp second) {
  IndexAnalysis analysis;
  Operation *common = first->getParentOp();
  while (!common->isAncestor(second))
    common = common->getParentOp();
  auto branch = dyn_cast<scf::IfOp>(common);
  return branch &&
         branch.getThenRegion().isAncestor(first->getParentRegion()) !=
             branch.getThenRegion().isAncestor(second->getParentRegion()) &&
         llvm::equal(first.getIndices(), second.getIndices(),
                     [&](Value lhs, Value rhs) {
                       return analysis.read(lhs) == analysis.read(rhs);
                     });
}

/// Copies in flight have no order, and a pipelined fill has no barrier inside.
bool writesOnce(Operation *fill, ArrayRef<memref::StoreOp> stores) {
  for (size_t at = 0; at < stores.size(); ++at) {
    memref::StoreOp store = stores[at];
    for (memref::StoreOp earlier : stores.take_front(at))
      if (!areAlternatives(earlier, store))
        return false;
    for (Operation *op : getPath(fill, store)) {
      NestLoop loop(op);
      if (loop ? loop.getTag().empty() &&
                     !separatesIterations(loop, store.getIndices(), fill)
               : !isa<BlockOp, scf::IfOp>(op))
        return false;
    }
  }
  return true;
}

/// Whether `store` writes the same elements in every iteration of the loops
/// between `buffer` and `fill`. A read then never sees an earlier one's value.
bool rewritesSameElements(AllocOp buffer, Operation *fill,
                          memref::StoreOp store) {
  AccessedBuffers written(buffer->getParentOp());
  auto changes = [&](Value source) {
    if (isa<BaseMemRefType>(source.getType()))
      return written.mayWrite(source);
    Operation *owner = source.getParentBlock()->getParentOp();
    return isa<BlockArgument>(source) && !isa<BlockOp>(owner) &&
           (!NestLoop(owner) || NestLoop(owner).getTag().empty()) &&
           owner->isProperAncestor(fill) && !owner->isAncestor(buffer) &&
           getKernel(owner);
  };
  SmallVector<Value> deciding(store.getIndices());
  for (Operation *op : getPath(fill, store)) {
    auto block = dyn_cast<BlockOp>(op);
    llvm::append_range(deciding,
                       block ? block.getPredicateMutable().getAsOperandRange()
                             : op->getOperands());
  }
  return llvm::none_of(
      deciding, [&](Value value) { return isComputedFrom(value, changes); });
}

/// Why `fill` cannot write `buffer` ahead of the rest of `loop`, or null.
const char *findObstacle(ForOp loop, AllocOp buffer, Operation *fill) {
  if (!isOnlyAccessed(buffer) || llvm::any_of(buffer->getUsers(), isAtomic))
    return "it is used by more than loads and stores";
  SmallVector<memref::StoreOp> stores;
  for (Operation *user : buffer->getUsers()) {
    auto store = dyn_cast<memref::StoreOp>(user);
    if (!loop->isAncestor(user))
      return "it is also used outside the loop";
    if (fill->isAncestor(user) != bool(store))
      return "one statement must write it, and only others read it";
    if (store)
      stores.push_back(store);
  }
  if (!writesOnce(fill, stores))
    return "its fill may write an element twice";
  if (!loop->isAncestor(buffer) &&
      !llvm::all_of(stores, [&](memref::StoreOp store) {
        return rewritesSameElements(buffer, fill, store);
      }))
    return "it may carry values between iterations; allocate it in the loop";
  return nullptr;
}

/// Passes the annotation `tensor_copy` on to the shared buffers of its block.
void markTensorCopies(BlockOp block) {
  if (!isAnnotated(block, kTensorCopyKey))
    return;
  AccessedBuffers accessed(block);
  for (Value buffer :
       llvm::concat<const Value>(accessed.reads, accessed.writes))
    if (auto alloc = buffer.getDefiningOp<AllocOp>(); alloc && isShared(alloc))
      alloc->setAttr(accessed.writes.contains(buffer) ? kTensorLoadAttr
                                                      : kTensorStoreAttr,
                     UnitAttr::get(block.getContext()));
}

struct PlanPipeline : OpRewritePattern<ForOp> {
  PlanPipeline(MLIRContext *context, DenseMap<Operation *, Request> &requests)
      : OpRewritePattern(context), requests(requests) {}

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (!getAnnotation(loop, kStagesKey))
      return rewriter.notifyMatchFailure(loop, "it is already planned");
    NamedAttrList annotations(*loop.getAnnotations());
    for (StringRef key : {kStagesKey, kOrderKey, kAsyncStagesKey})
      annotations.erase(key);
    if (getKernel(loop) && !loop.getThread()) {
      forwardIterators(getKernel(loop));
      for (auto [statement, stage] : requests[loop].stages)
        planFill(rewriter, loop, statement, stage);
    } else {
      emitRemark(loop.getLoc(), "only a serial loop in a kernel is pipelined");
    }
    annotations.set(kPlanKey, rewriter.getUnitAttr());
    rewriter.modifyOpInPlace(loop, [&] {
      loop.setAnnotationsAttr(annotations.getDictionary(getContext()));
    });
    return success();
  }

  void planFill(PatternRewriter &rewriter, ForOp loop, Operation *fill,
                int64_t stage) const {
    const Request &request = requests[loop];
    for (Value written : AccessedBuffers(fill).writes) {
      auto buffer = written.getDefiningOp<AllocOp>();
      if (!buffer || !isShared(buffer))
        continue;
      int64_t ahead = 0;
      for (Operation *user : buffer->getUsers())
        ahead = std::max(ahead, request.getStage(user) - stage);
      if (ahead == 0)
        continue;
      if (const char *cause = findObstacle(loop, buffer, fill)) {
        explainUnpipelined(loop, buffer, cause);
        continue;
      }
      rewriter.modifyOpInPlace(buffer, [&] {
        buffer->setAttr(kSlotsAttr, rewriter.getI64IntegerAttr(ahead + 1));
        if (!request.asyncStages ||
            llvm::is_contained(*request.asyncStages, stage))
          buffer->setAttr(kAsyncAttr, rewriter.getUnitAttr());
      });
    }
  }

  DenseMap<Operation *, Request> &requests;
};

struct PlanPipelines : impl::PlanPipelinesPassBase<PlanPipelines> {
  void runOnOperation() override {
    getOperation()->walk(markTensorCopies);
    SmallVector<Operation *> loops;
    DenseMap<Operation *, Request> requests;
    WalkResult read = getOperation()->walk([&](ForOp loop) {
      if (!getAnnotation(loop, kStagesKey) && !getAnnotation(loop, kOrderKey) &&
          !getAnnotation(loop, kAsyncStagesKey))
        return WalkResult::advance();
      std::optional<Request> request = readRequest(loop);
      if (!request)
        return WalkResult::interrupt();
      // The driver would erase a dead loop, and the requests that point to it.
      if (!isOpTriviallyDead(loop))
        loops.push_back(loop);
      requests[loop] = *request;
      return WalkResult::advance();
    });
    RewritePatternSet patterns(&getContext());
    patterns.add<PlanPipeline>(&getContext(), requests);
    if (read.wasInterrupted() ||
        failed(applyToEach(getOperation(), loops, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
