// The pass that keeps the serial result of concurrent loops. Passes.td
// documents it.

#ifndef TIR_RACES_PASSES_H
#define TIR_RACES_PASSES_H

#include "IR/Tir.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Races/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_RACES_PASSES_H
