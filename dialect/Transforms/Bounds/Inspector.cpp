#include "Transforms/Bounds/Inspector.h"
#include "Analysis/IndexAnalysis.h"
#include "Transforms/Bounds/Ranges.h"

#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::tir;

/// Longer chains of ops would overflow the stack, and count as data.
constexpr unsigned kLongestChain = 512;

Inspector::Inspector(Operation *op, Operation *point, DominanceInfo &dominance)
    : op(op), point(point), dominance(dominance) {
  SmallVector<Operation *> path;
  Operation *child = op;
  for (; child && child->getBlock() != point->getBlock();
       child = child->getParentOp())
    path.push_back(child);
  isComplete = child &&
               llvm::all_of(llvm::reverse(path),
                            [&](Operation *each) { return addLevel(each); }) &&
               loops.size() < 64;
}

bool Inspector::addLevel(Operation *child) {
  Operation *parent = child->getParentOp();
  if (auto branch = dyn_cast<scf::IfOp>(parent)) {
    splitCondition(branch.getCondition(),
                   child->getBlock() == branch.thenBlock(), conditions);
  } else if (auto loop = dyn_cast<ForOp>(parent)) {
    loops.push_back({loop.getInductionVar(), loop.getMin(), loop.getExtent(),
                     nullptr, loop.getStep()});
  } else if (auto counted = dyn_cast<scf::ForOp>(parent);
             counted && !counted.getUnsignedCmp()) {
    loops.push_back({counted.getInductionVar(), counted.getLowerBound(),
                     nullptr, counted.getUpperBound(), counted.getStep()});
  } else if (auto grid = dyn_cast<scf::ParallelOp>(parent)) {
    for (auto [variable, first, end, step] :
         llvm::zip(grid.getInductionVars(), grid.getLowerBound(),
                   grid.getUpperBound(), grid.getStep()))
      loops.push_back({variable, first, nullptr, end, step});
  } else {
    return false;
  }
  return true;
}

/// A second copy of arithmetic on floats might round otherwise, on a host most
/// of all, and an intrinsic may need a GPU.
static bool isRepeatable(Operation *op) {
  return !holdsOp(op, [](Operation *each) {
    bool isExact = each->hasTrait<OpTrait::ConstantLike>() ||
                   llvm::none_of(each->getResultTypes(), [](Type type) {
                     return !isa<BaseMemRefType>(type) &&
                            isa<FloatType>(getElementTypeOrSelf(type));
                   });
    bool isPlain = isa<scf::IfOp, scf::YieldOp, FloorDivOp, FloorModOp>(each) ||
                   llvm::is_contained<StringRef>(
                       {"arith", "index", "math", "memref", "vector"},
                       each->getName().getDialectNamespace());
    return !isExact || !isPlain || !isMemoryEffectFree(each);
  });
}

std::optional<Inspector::LoopSet> Inspector::findLoops(Operation *source) {
  if (!source || depth > kLongestChain || !isRepeatable(source))
    return std::nullopt;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  LoopSet all = 0;
  for (Value input : getInputs(source)) {
    std::optional<LoopSet> own = getLoops(input);
    if (!own)
      return std::nullopt;
    all |= *own;
  }
  return all;
}

std::optional<Inspector::LoopSet>
Inspector::getLoopsOfBounds(const Loop &loop) {
  std::optional<LoopSet> first = getLoops(loop.first),
                         end = getLoops(loop.end ? loop.end : loop.extent),
                         step = getLoops(loop.step);
  if (!first || !end || !step)
    return std::nullopt;
  return *first | *end | *step;
}

std::optional<Inspector::LoopSet> Inspector::getLoops(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  std::optional<LoopSet> result = 0;
  const Loop *loop = llvm::find_if(
      loops, [&](const Loop &each) { return each.variable == value; });
  if (loop != loops.end()) {
    result = isComplete ? getLoopsOfBounds(*loop) : std::nullopt;
    if (result)
      *result |= LoopSet(1) << (loop - loops.begin());
  } else if (!dominance.properlyDominates(value, point)) {
    result = findLoops(value.getDefiningOp());
  }
  return known[value] = result;
}

bool Inspector::canCheck(const Requirement &need) {
  auto extent = dyn_cast<Value>(need.extent);
  return isComplete && canCompute(need.index) &&
         (!extent || canCompute(extent)) &&
         (!need.when || canCompute(need.when)) &&
         llvm::all_of(
             loops,
             [&](const Loop &loop) { return canCompute(loop.variable); }) &&
         llvm::all_of(conditions, [&](std::pair<Value, bool> condition) {
           return canCompute(condition.first);
         });
}

Value Inspector::compute(OpBuilder &builder, Value value) {
  if (copies.contains(value) || dominance.properlyDominates(value, point))
    return copies.lookupOrDefault(value);
  for (Value input : getInputs(value.getDefiningOp()))
    compute(builder, input);
  builder.clone(*value.getDefiningOp(), copies);
  return copies.lookup(value);
}

static void enterIf(OpBuilder &builder, Location loc, Value condition,
                    bool holds) {
  if (!holds)
    condition = builder.createOrFold<arith::XOrIOp>(
        loc, condition, arith::ConstantIntOp::create(builder, loc, 1, 1));
  builder.setInsertionPoint(
      scf::IfOp::create(builder, loc, condition).thenYield());
}

/// A loop whose variable nothing uses only has to run at all.
Operation *Inspector::openLoop(OpBuilder &builder, const Loop &loop,
                               bool isUsed) {
  Location loc = op->getLoc();
  Value first = compute(builder, loop.first);
  Value end = loop.end ? compute(builder, loop.end)
                       : builder.createOrFold<arith::AddIOp>(
                             loc, first, compute(builder, loop.extent));
  if (!isUsed) {
    enterIf(builder, loc,
            builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::slt,
                                                first, end),
            true);
    return nullptr;
  }
  auto copy =
      scf::ForOp::create(builder, loc, first, end, compute(builder, loop.step));
  copies.map(loop.variable, copy.getInductionVar());
  builder.setInsertionPoint(copy.getBody()->getTerminator());
  return copy;
}

/// The loops that the index depends on come first. The others run only for an
/// index that is out of bounds, to find out whether the op is reached with it.
void Inspector::emit(const Requirement &need, bool isAtCall) {
  OpBuilder builder(point);
  Location loc = op->getLoc();
  copies.clear();
  auto get = [&](Value value) { return compute(builder, value); };
  SmallVector<std::pair<Value, bool>> pending(conditions);
  if (need.when)
    pending.emplace_back(need.when, true);

  auto extent = dyn_cast<Value>(need.extent);
  LoopSet own = *getLoops(need.index) | (extent ? *getLoops(extent) : 0);
  LoopSet used = own, open = 0;
  for (auto [condition, holds] : pending)
    used |= *getLoops(condition);
  for (const Loop &loop : loops)
    used |= *getLoopsOfBounds(loop);
  auto isFixed = [&](Value value) {
    return (getLoops(value).value_or(~LoopSet(0)) & ~open) == 0;
  };
  auto enterConditions = [&] {
    llvm::erase_if(pending, [&](std::pair<Value, bool> condition) {
      if (!isFixed(condition.first))
        return false;
      enterIf(builder, loc, get(condition.first), condition.second);
      return true;
    });
  };
  auto enterLoop = [&](size_t at) {
    Operation *copy = openLoop(builder, loops[at], used >> at & 1);
    if (copy)
      copy->setAttr(kInspectorAttr,
                    builder.getBoolAttr(std::exchange(isAtCall, false)));
    open |= LoopSet(1) << at;
    enterConditions();
  };

  for (size_t at = 0; at < loops.size(); ++at) {
    if (!(own >> at & 1))
      continue;
    // The second test saves the innermost loop, where the first was too coarse.
    if (open == 0 || own >> at == 1)
      enterIf(builder, loc, emitRangeTest(builder, need, isFixed, get), false);
    enterConditions();
    enterLoop(at);
  }
  enterConditions();
  Value inside = emitIsInside(builder, need, get);
  enterIf(builder, loc, inside, false);
  for (size_t at = 0; at < loops.size(); ++at)
    if (!(own >> at & 1))
      enterLoop(at);
  emitCheck(builder, need, inside);
}
