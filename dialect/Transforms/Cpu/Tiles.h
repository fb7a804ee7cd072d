// What the passes for CPUs know about the loops of a register tile.

#ifndef TIR_TRANSFORMS_CPU_TILES_H
#define TIR_TRANSFORMS_CPU_TILES_H

#include "IR/Tir.h"

namespace mlir::tir {

/// A loop of at most this many strips is emitted without a loop, so that a
/// register tile has fixed addresses.
constexpr int64_t kMostInlineStrips = 16;

/// `given`, or for 0, what the rules planned `op` for, or else 256.
FailureOr<unsigned> chooseVectorBits(Operation *op, unsigned given);

/// How many iterations of a vectorized loop fill a register of `bits`.
int64_t getLanes(ForOp loop, unsigned bits);

/// Whether all iterations of `loop` write the same elements, as those of a
/// reduction do.
bool isAccumulating(ForOp loop);

/// Whether `buffer` is scratch that might fit in the registers.
bool isSmallScratch(Value buffer);

/// Whether `op` may change memory or fail, apart from the ops inside it.
bool hasOwnEffect(Operation *op);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_TILES_H
