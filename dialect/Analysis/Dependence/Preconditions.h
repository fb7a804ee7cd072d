// Conditions on sizes and scalars under which a conflict cannot happen.

#ifndef TIR_ANALYSIS_DEPENDENCE_PRECONDITIONS_H
#define TIR_ANALYSIS_DEPENDENCE_PRECONDITIONS_H

#include "Analysis/Dependence/Unknowns.h"

#include "mlir/IR/Builders.h"

namespace mlir::tir {

/// A formula on a function's sizes and scalars that holds wherever `goal` has a
/// solution. For `b * lda + t` it says that `lda` is less than the range of
/// `t`.
Formula projectOnInputs(Unknowns &unknowns, const Formula &goal);

/// Computes a formula on sizes and scalars, in numbers too wide to overflow.
Value emitFormula(ImplicitLocOpBuilder &builder, const Unknowns &unknowns,
                  const Formula &formula);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_PRECONDITIONS_H
