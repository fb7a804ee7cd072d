// Which lanes of a warp hold the elements of `warp` scratch.

#ifndef TIR_TRANSFORMS_GPU_LANEOWNERSHIP_H
#define TIR_TRANSFORMS_GPU_LANEOWNERSHIP_H

#include "IR/Tir.h"

namespace mlir::tir {

/// The innermost loop over lanes around `op`, or null.
ForOp getLaneLoop(Operation *op);

/// What decides an op around `op`, if the lanes of `lanes` may not all reach
/// it.
Operation *findDivergence(Operation *op, ForOp lanes);

bool isWarpScratch(AllocOp alloc);

/// Each `group` of neighbouring lanes has an index of its own along `axis`.
struct LaneAxis {
  unsigned axis;
  int64_t group;
};

/// The last axis that every access indexes by its lane's group.
std::optional<LaneAxis> findLaneAxis(AllocOp alloc);

/// Where only the first lane of each group writes the group's scratch, has the
/// others do as it does. Returns the scratch that each lane may then copy.
DenseMap<Operation *, LaneAxis> replicateOverGroups(Operation *root);

/// If each lane stores its own elements, turns the loads of the others' into
/// shuffles.
void shuffleForeignLoads(AllocOp alloc);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_LANEOWNERSHIP_H
