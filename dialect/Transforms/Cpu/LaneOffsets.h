// Gathers and scatters whose lanes lie at constant distances from each other.

#ifndef TIR_TRANSFORMS_CPU_LANEOFFSETS_H
#define TIR_TRANSFORMS_CPU_LANEOFFSETS_H

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::tir {

/// Lane `n` accesses `buffer[start + offsets[n]]`, or nothing if it is off.
struct LaneOffsets {
  Value buffer, start;
  VectorType type;
  SmallVector<std::optional<int64_t>> offsets;

  /// The address `offset` elements after `start`.
  Value locate(OpBuilder &builder, int64_t offset) const;
  /// A load of the `count` consecutive elements from `offset` on.
  Value load(OpBuilder &builder, int64_t offset, int64_t count) const;
};

/// Needs a flat buffer, a constant mask, and zeros in the lanes that are off.
std::optional<LaneOffsets> readLaneOffsets(vector::GatherOp op);
std::optional<LaneOffsets> readLaneOffsets(vector::ScatterOp op);

/// Joins vectors of one type, whose number is a power of two.
Value concatenate(OpBuilder &builder, ArrayRef<Value> parts);

/// Whether `op` may write the memory of `buffer`, or with `orRead`, read it.
bool mayTouch(Operation *op, Value buffer, bool orRead);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_LANEOFFSETS_H
