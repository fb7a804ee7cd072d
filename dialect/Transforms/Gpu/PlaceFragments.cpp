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

bool moveToRegisters(AllocOp alloc) {
  MemRefType type = alloc.getType();
  if (!isOnlyAccessed(alloc))
    return false;
  for (auto axis : llvm::reverse(llvm::seq<unsigned>(type.getRank()))) {
    if (!isIndexedByLane(alloc, axis))
      continue;
    // The index stays for --tir-check-bounds. Shrinking leaves one element.
    for (Operation *user : alloc->getUsers())
      (*getAccessIndices(user))[axis].set(getLaneLoop(user).getInductionVar());
    setMemorySpace(alloc, ScopeAttr::get(alloc.getContext(), "local"));
    return true;
  }
  return false;
}

/// Warps that were launched by hand would not get a copy each.
bool isUsedByLaunchedWarps(AllocOp alloc) {
  for (Operation *user : alloc->getUsers())
    for (Operation *up = user; !up->isAncestor(alloc); up = up->getParentOp())
      if (bindsThreads(up) && getTag(up) != kLaneTag &&
          up->hasAttr(kExplicitAttr))
        return true;
  return false;
}

WalkResult place(AllocOp alloc) {
  if (getScope(alloc).split('.').first != "warp" || moveToRegisters(alloc))
    return WalkResult::advance();
  if (isUsedByLaunchedWarps(alloc))
    return emitError(alloc.getLoc())
           << "the lanes of a warp share `" << alloc.getBufferName()
           << "`, so allocate it inside the launch of the warps";
  setMemorySpace(alloc, ScopeAttr::get(alloc.getContext(),
                                       "shared" + kPromotedSuffix.str()));
  return WalkResult::advance();
}

struct PlaceFragments : impl::PlaceFragmentsPassBase<PlaceFragments> {
  void runOnOperation() override {
    if (getOperation()->walk(checkCollective).wasInterrupted() ||
        getOperation()->walk(place).wasInterrupted())
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
