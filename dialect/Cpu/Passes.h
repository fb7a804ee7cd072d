// Passes that only make code for CPUs faster. Passes.td documents them.

#ifndef TIR_CPU_PASSES_H
#define TIR_CPU_PASSES_H

#include "IR/Tir.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Cpu/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_CPU_PASSES_H
