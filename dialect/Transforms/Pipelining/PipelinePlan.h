// What the three pipelining passes tell each other.

#ifndef TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H
#define TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H

#include "IR/Tir.h"

namespace mlir::tir {

constexpr int64_t kLastStage = 15;

/// Says why a buffer is not filled early.
inline void explainUnpipelined(ForOp loop, AllocOp buffer, const Twine &cause) {
  emitRemark(loop.getLoc())
      << "`" << buffer.getBufferName() << "` is not pipelined: " << cause;
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_PIPELINING_PIPELINEPLAN_H
