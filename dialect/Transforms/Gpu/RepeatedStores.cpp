#include "Transforms/Gpu/RepeatedStores.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::tir;

bool tir::isInsideTag(Operation *op, StringRef tag) {
  for (; op; op = op->getParentOp())
    if (getTag(op) == tag)
      return true;
  return false;
}

/// Whether `op` gives a value, and would write what threads share once for
/// each.
static bool mustRunOnce(Operation *op) {
  auto isSharedWrite = [](Effect effect) {
    return effect.isWrite && !isLocal(effect.buffer);
  };
  auto call = dyn_cast<CallExternOp>(op);
  auto ptx = dyn_cast<InlinePtxOp>(op);
  return (isAtomic(op) || isExternal(op)) && op->getNumResults() == 1 &&
         (llvm::any_of(getEffects(op), isSharedWrite) ||
          (call && !call.getIsPure()) || (ptx && !ptx.getIsPure()));
}

LogicalResult tir::isolateLoneWriters(Operation *kernel) {
  Bindings bindings = getBindings(kernel);
  SmallVector<Operation *> ops;
  kernel->walk([&](Operation *op) {
    if (mustRunOnce(op))
      ops.push_back(op);
  });
  for (Operation *op : ops) {
    bool isLone = false;
    for (auto &[tag, loops] : bindings) {
      if (isInsideTag(op, tag) ||
          getConstantIntValue(loops.front().getExtent()) == 1)
        continue;
      if (!op->use_empty() && tag.starts_with("blockIdx"))
        return emitError(op->getLoc())
               << "this runs once, outside the loops of " << tag
               << ", so the other thread blocks cannot have its result";
      isLone = true;
    }
    if (!isLone)
      continue;
    // The unit loop has no results, so a guard can take it in.
    OpBuilder builder(op);
    Location loc = op->getLoc();
    ForOp unit = createUnitLoop(builder, loc);
    op->moveBefore(unit.getBody(), unit.getBody()->end());
    if (op->use_empty())
      continue;
    Value result = op->getResult(0);
    if (!result.getType().isIntOrIndexOrFloat())
      return emitError(loc, "one thread runs this, and cannot share a vector");
    // Each iteration of the thread loops around it has a result of its own.
    builder.setInsertionPoint(unit);
    Value cell =
        createScratch(builder, loc, "result", "shared" + kPromotedSuffix.str(),
                      1, result.getType());
    Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
    builder.setInsertionPointAfter(unit);
    result.replaceAllUsesWith(memref::LoadOp::create(builder, loc, cell, zero));
    builder.setInsertionPointAfter(op);
    memref::StoreOp::create(builder, loc, result, cell, zero);
  }
  return success();
}

Writers tir::chooseWriters(Operation *kernel, const Bindings &bindings) {
  SmallVector<std::pair<Operation *, Memory>> writes;
  Writers writers;
  kernel->walk([&](Operation *op) {
    for (auto [buffer, isWrite] : getEffects(op))
      if (isWrite && writers.try_emplace(op, 0).second)
        writes.emplace_back(op, getMemory(buffer));
    if (isExternal(op) && hasEffect<MemoryEffects::Write>(op) &&
        writers.try_emplace(op, 0).second)
      writes.emplace_back(op, Memory::Global);
  });

  for (auto [bit, binding] : llvm::enumerate(bindings)) {
    auto &[tag, loops] = binding;
    if (getConstantIntValue(ForOp(loops.front()).getExtent()) == 1)
      continue;
    VarianceAnalysis varying(
        kernel,
        llvm::map_to_vector(
            loops, [](ForOp loop) -> Value { return loop.getInductionVar(); }),
        [](Value buffer) { return getMemory(buffer) == Memory::Local; });
    for (auto [op, memory] : writes) {
      bool isOutside = !isInsideTag(op, tag);
      bool isSameInAll =
          !isAtomic(op) && !isExternal(op) && !varying.affects(op);
      bool isRepeated = memory == Memory::Global
                            ? isOutside
                            : memory == Memory::Shared &&
                                  !tag.starts_with("blockIdx") &&
                                  (isOutside || isSameInAll);
      writers[op] |= unsigned(isRepeated) << bit;
    }
  }
  return writers;
}

namespace {

bool holdsCollective(Operation *op) {
  return holdsOp(op, [](Operation *nested) {
    return isMatrixOp(nested) || isCollective(nested);
  });
}

class Guards {
public:
  Guards(RewriterBase &rewriter, ArrayRef<ForOp> loops, const Writers &writers)
      : rewriter(rewriter), loops(loops), writers(writers) {}

  /// The tags in `settled` are at their first index throughout `block`.
  void visit(Block &block, unsigned settled) {
    // Going backwards, a guard takes in what comes just before it.
    scf::IfOp guard;
    unsigned guarded = 0;
    for (Operation *op :
         llvm::to_vector(llvm::make_pointer_range(llvm::reverse(block)))) {
      std::optional<unsigned> common = getCommonTags(op);
      if (!common) {
        if (guard && onlyFeeds(op, guard))
          rewriter.moveOpBefore(op, &guard.thenBlock()->front());
        else if (!isMemoryEffectFree(op))
          guarded = 0;
        continue;
      }

      bool canGuard = op->getNumResults() == 0 && !isa<InitOp>(op);
      unsigned tags = canGuard ? *common & ~settled : 0;
      if (tags == 0) {
        guard = nullptr;
      } else if (tags == guarded) {
        rewriter.moveOpBefore(op, &guard.thenBlock()->front());
      } else {
        guardWith(rewriter, op, getCondition(tags));
        guard = cast<scf::IfOp>(op->getParentOp());
      }
      guarded = tags;
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          visit(inner, settled | tags);
    }
  }

private:
  /// The tags that all writes in `op` are limited to. Nothing if it has none.
  std::optional<unsigned> getCommonTags(Operation *op) const {
    if (isConvergent(op) || holdsCollective(op))
      return 0;
    std::optional<unsigned> common;
    op->walk([&](Operation *nested) {
      if (auto found = writers.find(nested); found != writers.end())
        common = common.value_or(~0U) & found->second;
    });
    return common;
  }

  static bool onlyFeeds(Operation *op, scf::IfOp guard) {
    return !op->use_empty() && !isa<AllocOp>(op) &&
           llvm::all_of(op->getUsers(), [&](Operation *user) {
             return guard->isProperAncestor(user);
           });
  }

  Value getCondition(unsigned tags) {
    Value &condition = conditions[tags];
    if (condition)
      return condition;
    ForOp innermost = loops.back();
    Location loc = innermost.getLoc();
    rewriter.setInsertionPointToStart(innermost.getBody());
    SmallVector<Value> tests;
    for (unsigned bit = 0; bit < loops.size(); ++bit)
      if (ForOp loop = loops[bit]; tags >> bit & 1)
        tests.push_back(
            arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::eq,
                                  loop.getInductionVar(), loop.getMin()));
    return condition = conjoin(rewriter, loc, tests);
  }

  RewriterBase &rewriter;
  ArrayRef<ForOp> loops;
  const Writers &writers;
  DenseMap<unsigned, Value> conditions;
};

} // namespace

void tir::guardWriters(RewriterBase &rewriter, ArrayRef<ForOp> loops,
                       const Writers &writers) {
  Guards(rewriter, loops, writers).visit(*ForOp(loops.back()).getBody(), 0);
}
