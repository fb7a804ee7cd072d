// Remarks on what the lowering could not make fast.

#include "Analysis/Buffers.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/VaryingValues.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <set>

namespace mlir::tir {
#define GEN_PASS_DEF_REPORTSLOWCODEPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// The loop right around `op`, if it holds no other.
LoopLikeOpInterface getHotLoop(Operation *op) {
  auto loop = op->getParentOfType<LoopLikeOpInterface>();
  if (!isa_and_present<scf::ForOp, scf::ParallelOp>(loop.getOperation()))
    return nullptr;
  return !holdsOp(loop,
                  [&](Operation *inner) {
                    return inner != loop && isa<LoopLikeOpInterface>(inner);
                  })
             ? loop
             : nullptr;
}

std::string describeObstacle(Operation *op) {
  return TypeSwitch<Operation *, std::string>(op)
      .Case([](cf::AssertOp) { return "it holds an assertion"; })
      .Case([](ForOp) {
        return "the bounds of a loop inside it differ between lanes";
      })
      .Case([](scf::WhileOp) { return "it holds a `while`"; })
      .Case([](AllocOp alloc) {
        return "each lane would need a copy of `" +
               alloc.getBufferName().str() + "`";
      })
      .Default([](Operation *other) {
        return "`" + other->getName().getStringRef().str() +
               "` has no vector form";
      });
}

std::string reviewLoop(ForOp loop) {
  std::string name = "loop `" + loop.getVarName().str() + "` ";
  auto isAround = [&](ForKind kind) {
    for (auto up = loop->getParentOfType<ForOp>(); up;
         up = up->getParentOfType<ForOp>())
      if (up.getKind() == kind)
        return true;
    return false;
  };
  if (loop.getKind() == ForKind::Parallel &&
      (isAround(ForKind::Parallel) || isAround(ForKind::Vectorized)))
    return name +
           "runs in order, since it lies in a parallel or vectorized loop";
  if (loop.getKind() != ForKind::Vectorized)
    return "";
  if (holdsOp(loop, [&](Operation *op) {
        auto inner = dyn_cast<ForOp>(op);
        return op != loop && inner && inner.getKind() == ForKind::Vectorized;
      }))
    return name + "stays scalar, since a loop inside it takes the lanes";
  Operation *obstacle = nullptr;
  return findVaryingValues(loop, &obstacle)
             ? ""
             : name + "stays scalar, since " + describeObstacle(obstacle);
}

std::string quoteBuffer(Value buffer) {
  return "`" + getDisplayName(getRootBuffer(buffer)) + "`";
}

std::string reviewStore(vector::StoreOp store) {
  auto loop = dyn_cast_if_present<scf::ForOp>(getHotLoop(store).getOperation());
  auto isReloaded = [&](Operation *user) {
    auto load = dyn_cast<vector::LoadOp>(user);
    return load && loop->isAncestor(load);
  };
  bool isSum = loop && llvm::any_of(store.getBase().getUsers(), isReloaded) &&
               isDefinedOutside(store.getBase(), loop) &&
               !getSources(store.getIndices()).contains(loop.getInductionVar());
  return isSum
             ? "the sums in " + quoteBuffer(store.getBase()) +
                   " are spilled: each step of their loop loads and stores them"
             : "";
}

/// For an access in a long innermost loop that no schedule has vectorized.
std::string reviewScalarAccess(Operation *op, Value buffer,
                               ValueRange indices) {
  constexpr int64_t kLeastTrips = 32, kLeastStride = 16;
  auto loop = op->getParentOfType<ForOp>();
  if (!loop ||
      getConstantIntValue(loop.getExtent()).value_or(kLeastTrips) <
          kLeastTrips ||
      holdsOp(loop, [&](Operation *inner) {
        return inner != loop && isa<LoopLikeOpInterface>(inner);
      }))
    return "";
  for (ForOp up = loop; up; up = up->getParentOfType<ForOp>())
    if (up.getKind() == ForKind::Vectorized)
      return "";
  auto moves = [&](ValueRange some) {
    return getSources(some).contains(loop.getInductionVar());
  };
  std::string name = "loop `" + loop.getVarName().str() + "` ";
  auto isScaled = [&](Value source) {
    auto product = source.getDefiningOp<arith::MulIOp>();
    if (!product || moves(product.getLhs()) == moves(product.getRhs()))
      return false;
    Value factor = product.getOperand(moves(product.getLhs()));
    return getConstantIntValue(factor).value_or(kLeastStride) >= kLeastStride;
  };
  if (llvm::any_of(getSources(indices), isScaled))
    return name + "strides through " + quoteBuffer(buffer) +
           ", since it does not run along the last axis";
  auto store = dyn_cast<memref::StoreOp>(op);
  auto sum = store ? store.getValue().getDefiningOp() : nullptr;
  auto isOld = [&](Value term) {
    auto load = term.getDefiningOp<memref::LoadOp>();
    return load && load.getMemRef() == buffer;
  };
  if (isa_and_present<arith::AddFOp, math::FmaOp>(sum) && !moves(indices) &&
      !bitEnumContainsAll(cast<arith::ArithFastMathInterface>(sum)
                              .getFastMathFlagsAttr()
                              .getValue(),
                          arith::FastMathFlags::reassoc) &&
      llvm::any_of(sum->getOperands(), isOld))
    return name + "adds to " + quoteBuffer(buffer) +
           " one term at a time, and each waits for the last";
  return "";
}

/// Names the version for small sizes that holds `op`, if there is one.
std::string describeVersion(Operation *op) {
  for (; op->getParentOp(); op = op->getParentOp()) {
    auto branch = dyn_cast<scf::IfOp>(op->getParentOp());
    if (!branch || op->getBlock() != branch.thenBlock() || !branch.elseBlock())
      continue;
    auto test = branch.getCondition().getDefiningOp<arith::CmpIOp>();
    if (!test || test.getPredicate() != arith::CmpIPredicate::slt ||
        !test.getLhs().getDefiningOp<memref::DimOp>())
      continue;
    if (std::optional<int64_t> bound = getConstantIntValue(test.getRhs()))
      return " (in the version for sizes below " + std::to_string(*bound) + ")";
  }
  return "";
}

std::string review(Operation *op) {
  if (auto buffer = op->getAttrOfType<StringAttr>(kCheckedBufferAttr))
    return getHotLoop(op) ? "a bounds check of `" + buffer.str() +
                                "` runs in each iteration of an innermost loop"
                          : "";
  return TypeSwitch<Operation *, std::string>(op)
      .Case(reviewLoop)
      .Case(reviewStore)
      .Case<memref::LoadOp, memref::StoreOp>([](auto access) {
        return reviewScalarAccess(access, access.getMemRef(),
                                  access.getIndices());
      })
      .Case([](vector::GatherOp gather) {
        return "this load of " + quoteBuffer(gather.getBase()) +
               " is a gather, since its lanes are not neighbours in memory";
      })
      .Case([](vector::ScatterOp scatter) {
        return "this store to " + quoteBuffer(scatter.getBase()) +
               " is a scatter, since its lanes are not neighbours in memory";
      })
      .Default([](Operation *) { return ""; });
}

struct ReportSlowCode : impl::ReportSlowCodePassBase<ReportSlowCode> {
  void runOnOperation() override {
    // Unrolling has made copies of most ops.
    std::set<std::pair<const void *, std::string>> told;
    getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
      std::string remark = review(op);
      if (remark.empty())
        return;
      remark += describeVersion(op);
      if (told.emplace(op->getLoc().getAsOpaquePointer(), remark).second)
        emitRemark(op->getLoc(), remark);
    });
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace mlir::tir
