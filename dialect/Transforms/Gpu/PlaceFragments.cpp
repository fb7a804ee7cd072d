// Puts warp scratch in the registers of its lanes.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/LaneOwnership.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLACEFRAGMENTSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

WalkResult checkCollective(Operation *op) {
  if (!isMatrixOp(op))
    return WalkResult::advance();
  auto refuse = [&](Location cause, const Twine &reason) {
    InFlightDiagnostic error =
        emitError(op->getLoc())
        << "the 32 threads of a warp must run " << op->getName().getStringRef()
        << " together, along threadIdx.x, but " << reason;
    if (cause != op->getLoc())
      error.attachNote(cause) << "see here";
    return WalkResult::interrupt();
  };
  ForOp lanes = getLaneLoop(op);
  if (!lanes)
    return refuse(op->getLoc(), "no loop around it is bound to that");
  if (getConstantIntValue(lanes.getExtent()) != kWarpSize)
    return refuse(lanes.getLoc(),
                  "the extent of loop `" + lanes.getVarName() + "` is not 32");
  if (ForOp outer = getLaneLoop(lanes))
    return refuse(outer.getLoc(),
                  "loop `" + outer.getVarName() +
                      "` gives each of them its own; bind it to threadIdx.y");
  if (Operation *branch = findDivergence(op, lanes))
    return refuse(branch->getLoc(), "some of them may skip it");
  return WalkResult::advance();
}

/// Warps that were launched by hand would not get a copy each.
LogicalResult checkSharing(AllocOp alloc) {
  for (Operation *user : alloc->getUsers())
    for (Operation *up = user; !up->isAncestor(alloc); up = up->getParentOp())
      if (bindsThreads(up) && getTag(up) != kLaneTag &&
          up->hasAttr(kExplicitAttr))
        return emitError(alloc.getLoc())
               << "the lanes of a warp share `" << alloc.getBufferName()
               << "`, so allocate it inside the launch of the warps";
  return success();
}

LogicalResult placeFragment(AllocOp alloc, std::optional<LaneAxis> along) {
  if (!along && failed(checkSharing(alloc)))
    return failure();
  // The index stays for --tir-check-bounds. Shrinking leaves one element.
  if (along)
    for (Operation *user : alloc->getUsers()) {
      IndexAnalysis analysis;
      OpBuilder builder(user);
      IndexExpr lane = analysis.read(getLaneLoop(user).getInductionVar());
      (*getAccessIndices(user))[along->axis].set(analysis.emit(
          builder, user->getLoc(), analysis.div(lane, along->group)));
    }
  std::string scope = along ? "local" : "shared" + kPromotedSuffix.str();
  setMemorySpace(alloc, ScopeAttr::get(alloc.getContext(), scope));
  return success();
}

struct PlaceFragments : impl::PlaceFragmentsPassBase<PlaceFragments> {
  void runOnOperation() override {
    if (getOperation()->walk(checkCollective).wasInterrupted())
      return signalPassFailure();
    SmallVector<AllocOp> allocs;
    getOperation()->walk([&](AllocOp alloc) {
      if (isWarpScratch(alloc))
        allocs.push_back(alloc);
    });
    auto owners = replicateOverGroups(getOperation());
    for (AllocOp alloc : allocs) {
      shuffleForeignLoads(alloc);
      if (auto along = findLaneAxis(alloc); along && along->group == 1)
        owners[alloc] = *along;
    }
    for (AllocOp alloc : allocs) {
      auto found = owners.find(alloc);
      if (failed(placeFragment(alloc, found == owners.end()
                                          ? std::optional<LaneAxis>()
                                          : found->second)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::tir
