// Inlines calls. Upstream's inliner would also fold, and cannot enter tir's
// ops.

#ifndef TIR_TRANSFORMS_COMMON_INLINECALLS_H
#define TIR_TRANSFORMS_COMMON_INLINECALLS_H

#include "IR/Tir.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::tir {

/// Inlines the calls that pass `isWanted`, up to a limit, and erases the
/// private callees that are then unused. Leaves `tir.host` functions alone.
void inlineCalls(ModuleOp module,
                 function_ref<bool(func::CallOp, func::FuncOp)> isWanted);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_INLINECALLS_H
