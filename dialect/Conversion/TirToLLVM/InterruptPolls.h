// Lets Ctrl-C end a `while` loop.

#ifndef TIR_CONVERSION_TIRTOLLVM_INTERRUPTPOLLS_H
#define TIR_CONVERSION_TIRTOLLVM_INTERRUPTPOLLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::tir {

/// Makes each `scf.while` of a host function count its work, and call
/// `tirbridge_poll` whenever enough has been done to hide the cost of that.
void addPolls(func::FuncOp function, SymbolTable &symbols);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTOLLVM_INTERRUPTPOLLS_H
