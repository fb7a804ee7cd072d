// Takes scalars apart into the words that a shuffle moves.

#ifndef TIR_TRANSFORMS_GPU_WORDS_H
#define TIR_TRANSFORMS_GPU_WORDS_H

#include "IR/Tir.h"

namespace mlir::tir {

/// The bits of `value`, as a signless integer.
Value emitBits(OpBuilder &builder, Location loc, Value value);

/// Takes a scalar through `move`, which is given 32 bits at a time.
Value moveInWords(OpBuilder &builder, Location loc, Value value,
                  function_ref<Value(Value)> move);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_WORDS_H
