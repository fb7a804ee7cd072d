// Which lanes of a warp hold the elements of `warp` scratch.

#include "Transforms/Gpu/LaneOwnership.h"

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Gpu/Words.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;
using namespace mlir::tir;

ForOp tir::getLaneLoop(Operation *op) {
  auto loop = op->getParentOfType<ForOp>();
  return !loop || getTag(loop) == kLaneTag ? loop : getLaneLoop(loop);
}

static VarianceAnalysis getLaneVariance(ForOp lanes) {
  return VarianceAnalysis(lanes, lanes.getInductionVar(), [](Value buffer) {
    return getMemory(buffer) == Memory::Local;
  });
}

Operation *tir::findDivergence(Operation *op, ForOp lanes) {
  VarianceAnalysis varying = getLaneVariance(lanes);
  for (Operation *up = op->getParentOp(); up != lanes; up = up->getParentOp())
    if (varying.controls(up))
      return up;
  return nullptr;
}

bool tir::isWarpScratch(AllocOp alloc) {
  return getScope(alloc).split('.').first == "warp";
}

static bool isWholeWarp(ForOp lanes) {
  return lanes && !getLaneLoop(lanes) &&
         getConstantIntValue(lanes.getExtent()) == kWarpSize &&
         getConstantIntValue(lanes.getMin()) == 0;
}

static bool isOwn(Operation *access, LaneAxis along) {
  IndexAnalysis analysis;
  ForOp lanes = getLaneLoop(access);
  Value index = (*getAccessIndices(access))[along.axis].get();
  return lanes &&
         analysis.recombine(analysis.read(index)) ==
             analysis.div(analysis.read(lanes.getInductionVar()), along.group);
}

std::optional<LaneAxis> tir::findLaneAxis(AllocOp alloc) {
  if (!isOnlyAccessed(alloc))
    return std::nullopt;
  for (int64_t group = 1; group <= kWarpSize / 2; group *= 2)
    for (auto axis :
         llvm::reverse(llvm::seq<unsigned>(alloc.getType().getRank())))
      if (llvm::all_of(alloc->getUsers(), [&](Operation *user) {
            return isOwn(user, {axis, group});
          }))
        return LaneAxis{axis, group};
  return std::nullopt;
}

/// The condition around `op` that holds in just the first lane of each group.
static arith::CmpIOp findLeaderTest(Operation *op, ForOp lanes, int64_t group) {
  IndexAnalysis analysis;
  IndexExpr place = analysis.mod(analysis.read(lanes.getInductionVar()), group);
  for (auto [condition, holds] : getEnclosingConditions(op)) {
    auto test = condition.getDefiningOp<arith::CmpIOp>();
    if (!test || !holds)
      continue;
    if (test.getPredicate() == arith::CmpIPredicate::eq
            ? analysis.read(test.getLhs()) - analysis.read(test.getRhs()) ==
                  place
            : analysis.readInequality(test) == -place)
      return test;
  }
  return nullptr;
}

/// Whether all that `lanes` does is that its leaders store to `copied` scratch.
static bool isLed(ForOp lanes, int64_t group,
                  const DenseMap<Operation *, LaneAxis> &copied) {
  auto isHarmless = [&](Operation *op) -> bool {
    if (auto load = dyn_cast<memref::LoadOp>(op)) {
      auto alloc = load.getMemRef().getDefiningOp<AllocOp>();
      if (auto found = copied.find(alloc); found != copied.end())
        return found->second.group >= group;
      return getMemory(load.getMemRef()) != Memory::Local ||
             (alloc && isWarpScratch(alloc));
    }
    auto store = dyn_cast<memref::StoreOp>(op);
    if (!store)
      return isa<ForOp>(op) ? op == lanes || !bindsThreads(op)
                            : isa<scf::IfOp>(op) || isMemoryEffectFree(op);
    auto found = copied.find(store.getMemRef().getDefiningOp());
    return found != copied.end() && found->second.group == group &&
           findLeaderTest(op, lanes, group);
  };
  return isWholeWarp(lanes) && !holdsOp(lanes, std::not_fn(isHarmless));
}

static void followLeaders(ForOp lanes, int64_t group) {
  SetVector<Operation *> tests;
  lanes.walk([&](memref::StoreOp store) {
    tests.insert(findLeaderTest(store, lanes, group));
  });
  auto builder = OpBuilder::atBlockBegin(lanes.getBody());
  Location loc = lanes.getLoc();
  Value lane = lanes.getInductionVar();
  Value yes = arith::ConstantIntOp::create(builder, loc, 1, 1);
  for (Operation *test : tests)
    test->getResult(0).replaceAllUsesWith(yes);
  auto uses = llvm::to_vector(llvm::make_pointer_range(lane.getUses()));
  IndexAnalysis analysis;
  Value leader = analysis.emit(
      builder, loc, analysis.div(analysis.read(lane), group) * group);
  for (OpOperand *use : uses)
    use->set(leader);
  // So that the branches no longer seem to depend on the lane.
  lanes.walk([&](arith::AndIOp both) {
    if (both.getLhs() == yes || both.getRhs() == yes)
      both.replaceAllUsesWith(both.getOperand(both.getLhs() == yes));
  });
}

DenseMap<Operation *, LaneAxis> tir::replicateOverGroups(Operation *root) {
  DenseMap<Operation *, LaneAxis> copied;
  SmallVector<memref::StoreOp> stores;
  root->walk([&](AllocOp alloc) {
    auto along = isWarpScratch(alloc) ? findLaneAxis(alloc) : std::nullopt;
    if (!along || along->group == 1 ||
        !llvm::all_of(alloc->getUsers(),
                      llvm::IsaPred<memref::LoadOp, memref::StoreOp>))
      return;
    copied[alloc] = *along;
    for (Operation *user : alloc->getUsers())
      if (auto store = dyn_cast<memref::StoreOp>(user))
        stores.push_back(store);
  });
  llvm::MapVector<Operation *, int64_t> led;
  for (size_t count = 0; count != copied.size();) {
    count = copied.size();
    led.clear();
    for (memref::StoreOp store : stores) {
      auto found = copied.find(store.getMemRef().getDefiningOp());
      if (found == copied.end())
        continue;
      if (isLed(getLaneLoop(store), found->second.group, copied))
        led[getLaneLoop(store)] = found->second.group;
      else
        copied.erase(found);
    }
  }
  if (!copied.empty())
    for (auto [lanes, group] : led)
      followLeaders(cast<ForOp>(lanes), group);
  return copied;
}

/// Whether each lane can load the element that another asks it for.
static bool canShuffle(memref::LoadOp load, unsigned axis) {
  ForOp lanes = getLaneLoop(load);
  if (!isWholeWarp(lanes) || findDivergence(load, lanes) ||
      AccessedBuffers(lanes).mayWrite(load.getMemRef()))
    return false;
  IndexAnalysis analysis;
  VarianceAnalysis varying = getLaneVariance(lanes);
  for (auto [at, value] : llvm::enumerate(load.getIndices())) {
    IndexExpr index = analysis.read(value);
    int64_t end = std::min(load.getMemRefType().getDimSize(axis), kWarpSize);
    if (at == axis
            ? end < kWarpSize || !analysis.isNonNegative(index) ||
                  !analysis.isNonNegative(IndexExpr(end - 1) - index)
            : !index.allValues([&](Value v) { return !varying.contains(v); }))
      return false;
  }
  return true;
}

void tir::shuffleForeignLoads(AllocOp alloc) {
  if (!isOnlyAccessed(alloc) || findLaneAxis(alloc) ||
      !alloc.getType().getElementType().isIntOrFloat())
    return;
  for (auto axis : llvm::seq<unsigned>(alloc.getType().getRank())) {
    auto foreign =
        llvm::filter_to_vector(alloc->getUsers(), [&](Operation *op) {
          return !isOwn(op, {axis, 1});
        });
    if (!llvm::all_of(foreign, [&](Operation *op) {
          auto load = dyn_cast<memref::LoadOp>(op);
          return load && canShuffle(load, axis);
        }))
      continue;
    for (Operation *load : foreign) {
      OpBuilder builder(load);
      Location loc = load->getLoc();
      OpOperand &index = (*getAccessIndices(load))[axis];
      Value source = arith::IndexCastOp::create(
          builder, loc, builder.getI32Type(), index.get());
      index.set(getLaneLoop(load).getInductionVar());
      Value own = builder.clone(*load)->getResult(0);
      Value width = arith::ConstantIntOp::create(builder, loc, kWarpSize, 32);
      load->getResult(0).replaceAllUsesWith(
          moveInWords(builder, loc, own, [&](Value word) {
            return gpu::ShuffleOp::create(builder, loc, word, source, width,
                                          gpu::ShuffleMode::IDX)
                .getShuffleResult();
          }));
      load->erase();
    }
    return;
  }
}
