// Passes that make kernels of bound loops. Passes.td documents them.

#ifndef TIR_TRANSFORMS_GPU_PASSES_H
#define TIR_TRANSFORMS_GPU_PASSES_H

#include "Analysis/Threads.h"
#include "Transforms/Common/Passes.h"
#include "Transforms/Gpu/Limits.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Gpu/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_PASSES_H
