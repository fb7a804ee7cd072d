// Passes from one dialect to another. Passes.td documents them.

#ifndef TIR_CONVERSION_PASSES_H
#define TIR_CONVERSION_PASSES_H

#include "Transforms/Common/Passes.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_CONVERSION_PASSES_H
