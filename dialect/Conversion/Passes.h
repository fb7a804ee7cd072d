// Passes from one dialect to another. Passes.td documents them.

#ifndef TIR_CONVERSION_PASSES_H
#define TIR_CONVERSION_PASSES_H

#include "Transforms/Common/Passes.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/Passes.h.inc"

/// Takes each `gpu.module` to the nvvm dialect, and leaves no other gpu op.
void buildCudaLowering(OpPassManager &passes, bool debug);

/// Patterns from `math` ops on `f32` with the flag `afn` to NVVM's intrinsics.
void populateApproximateInstructions(RewritePatternSet &patterns);

} // namespace mlir::tir

#endif // TIR_CONVERSION_PASSES_H
