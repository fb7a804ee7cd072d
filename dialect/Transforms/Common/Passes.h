// Passes for every target. Passes.td documents them.

#ifndef TIR_TRANSFORMS_COMMON_PASSES_H
#define TIR_TRANSFORMS_COMMON_PASSES_H

#include "IR/Tir.h"
#include "Transforms/Common/PatternDrivers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Common/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_PASSES_H
