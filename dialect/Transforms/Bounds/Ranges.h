// Interval arithmetic that runs with the program.
//
// `IndexAnalysis` bounds what is linear, with the conditions around it. The
// rest, such as a product of a loop variable and a size, needs the numbers of a
// call. With none but constants, everything folds, and the result is a proof.

#ifndef TIR_TRANSFORMS_BOUNDS_RANGES_H
#define TIR_TRANSFORMS_BOUNDS_RANGES_H

#include "Transforms/Bounds/Requirements.h"

namespace mlir::tir {

/// Emits a condition that implies `need` wherever its op runs.
///
/// `isFixed` says which values stay the same there, and `get` computes those at
/// the insertion point.
Value emitRangeTest(OpBuilder &builder, const Requirement &need,
                    function_ref<bool(Value)> isFixed,
                    function_ref<Value(Value)> get);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_BOUNDS_RANGES_H
