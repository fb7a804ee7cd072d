// Combines one value from each thread, through shuffles and shared memory.

#ifndef TIR_TRANSFORMS_GPU_REDUCTIONS_ALLREDUCE_H
#define TIR_TRANSFORMS_GPU_REDUCTIONS_ALLREDUCE_H

#include "Transforms/Gpu/Reductions/Updates.h"

namespace mlir::tir {

/// Values of which each thread has its own part.
struct Partials {
  /// A `local` buffer of one static axis.
  AllocOp buffer;
  Reducer reducer;
  /// Whether the threads along x, y and z share a total.
  std::array<bool, 3> isAcross;
  /// If false, only the threads at index 0 of those axes get the totals.
  bool isForAll;
};

/// Replaces the parts by their totals. All threads must reach the insertion
/// point together.
void emitAllReduce(OpBuilder &builder, Location loc,
                   ArrayRef<Partials> partials);

/// The largest of the threads' signed `value`s, under the same conditions.
Value emitBlockMaximum(OpBuilder &builder, Location loc, Value value);

/// Builds a loop over the indices of `buffer` and moves the builder into it.
Value enterElements(OpBuilder &builder, Location loc, AllocOp buffer);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_REDUCTIONS_ALLREDUCE_H
