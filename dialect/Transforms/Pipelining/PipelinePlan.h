// What the three pipelining passes tell each other.

#ifndef TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H
#define TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H

#include "IR/Tir.h"

namespace mlir::tir {

/// A loop's annotation that maps the name of each buffer to fill early to a
/// dictionary with the two keys below. Names outlast the passes in between,
/// which replace allocations and merge statements.
constexpr StringLiteral kPlanKey = "tir.pipeline";
/// By how many iterations.
constexpr StringLiteral kAheadKey = "ahead";
/// Present if the fill may be asynchronous.
constexpr StringLiteral kAsyncKey = "async";

/// Marks a `tir.alloc` whose stores are all committed and waited for.
constexpr StringLiteral kAsyncAttr = "tir.async";

constexpr int64_t kLastStage = 15;

/// Says why a buffer is not filled early.
inline void explainUnpipelined(ForOp loop, AllocOp buffer, const Twine &cause) {
  emitRemark(loop.getLoc())
      << "`" << buffer.getBufferName() << "` is not pipelined: " << cause;
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H
