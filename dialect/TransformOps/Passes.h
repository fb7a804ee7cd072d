// The pass that schedules. Passes.td documents it.

#ifndef TIR_TRANSFORMOPS_PASSES_H
#define TIR_TRANSFORMOPS_PASSES_H

#include "Transforms/Common/Passes.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "TransformOps/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_TRANSFORMOPS_PASSES_H
