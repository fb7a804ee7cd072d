// Puts warp scratch in the registers of its lanes.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLACEFRAGMENTSPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// The innermost loop over lanes around `op`, or null.
ForOp getLaneLoop(Operation *op) {
  auto loop = op->getParentOfType<ForOp>();
  return !loop || getTag(loop) == kLaneTag ? loop : getLaneLoop(loop);
}

WalkResult checkCollective(IntrinsicOp op) {
  if (!op.isCollective())
    return WalkResult::advance();
  auto refuse = [&](Location cause, const Twine &reason) {
    InFlightDiagnostic error =
        emitError(op.getLoc())
        << "the 32 threads of a warp must run " << op.getCallee()
        << " together, along threadIdx.x, but " << reason;
    if (cause != op.getLoc())
      error.attachNote(cause) << "see here";
    return WalkResult::interrupt();
  };
  ForOp lanes = getLaneLoop(op);
  if (!lanes)
    return refuse(op.getLoc(), "no loop around it is bound to that");
  if (getConstantIntValue(lanes.getExtent()) != kWarpSize)
    return refuse(lanes.getLoc(),
                  "the extent of loop `" + lanes.getVarName() + "` is not 32");
  if (ForOp outer = getLaneLoop(lanes))
    return refuse(outer.getLoc(),
                  "loop `" + outer.getVarName() +
                      "` gives each of them its own; bind it to threadIdx.y");
  VarianceAnalysis varying(lanes, lanes.getInductionVar(), [](Value buffer) {
    return getMemory(buffer) == Memory::Local;
  });
  for (Operation *up = op->getParentOp(); up != lanes; up = up->getParentOp())
    if (varying.controls(up))
      return refuse(up->getLoc(), "some of them may skip it");
  return WalkResult::advance();
}

bool isIndexedByLane(AllocOp alloc, unsigned axis) {
  IndexAnalysis analysis;
  return llvm::all_of(alloc->getUsers(), [&](Operation *user) {
    ForOp lanes = getLaneLoop(user);
    Value index = (*getAccessIndices(user))[axis].get();
    return lanes && analysis.recombine(analysis.read(index)) ==
                        analysis.read(lanes.getInductionVar());
  });
}

/// The last axis along which each lane has an index of its own.
std::optional<unsigned> findLaneAxis(AllocOp alloc) {
  if (isOnlyAccessed(alloc))
    for (auto axis :
         llvm::reverse(llvm::seq<unsigned>(alloc.getType().getRank())))
      if (isIndexedByLane(alloc, axis))
        return axis;
  return std::nullopt;
}

bool isWarpScratch(AllocOp alloc) {
  return getScope(alloc).split('.').first == "warp";
}

/// Warps that were launched by hand would not get a copy each.
WalkResult checkSharing(AllocOp alloc) {
  if (!isWarpScratch(alloc) || findLaneAxis(alloc))
    return WalkResult::advance();
  for (Operation *user : alloc->getUsers())
    for (Operation *up = user; !up->isAncestor(alloc); up = up->getParentOp())
      if (bindsThreads(up) && getTag(up) != kLaneTag &&
          up->hasAttr(kExplicitAttr))
        return emitError(alloc.getLoc())
               << "the lanes of a warp share `" << alloc.getBufferName()
               << "`, so allocate it inside the launch of the warps";
  return WalkResult::advance();
}

LogicalResult placeFragment(AllocOp alloc, PatternRewriter &rewriter) {
  if (!isWarpScratch(alloc))
    return rewriter.notifyMatchFailure(alloc, "its scope is not `warp`");
  std::optional<unsigned> axis = findLaneAxis(alloc);
  // The index stays for --tir-check-bounds. Shrinking leaves one element.
  if (axis)
    for (Operation *user : alloc->getUsers())
      (*getAccessIndices(user))[*axis].set(getLaneLoop(user).getInductionVar());
  auto scope = rewriter.getAttr<ScopeAttr>(
      axis ? "local" : "shared" + kPromotedSuffix.str());
  rewriter.modifyOpInPlace(alloc, [&] { setMemorySpace(alloc, scope); });
  return success();
}

struct PlaceFragments : impl::PlaceFragmentsPassBase<PlaceFragments> {
  void runOnOperation() override {
    if (getOperation()->walk(checkCollective).wasInterrupted() ||
        getOperation()->walk(checkSharing).wasInterrupted())
      return signalPassFailure();
    walkWith(getOperation(), placeFragment);
  }
};

} // namespace
} // namespace mlir::tir
