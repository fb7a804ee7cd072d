// The addresses of elements, for ops that upstream does not lower.

#ifndef TIR_CONVERSION_TIRTOLLVM_POINTERS_H
#define TIR_CONVERSION_TIRTOLLVM_POINTERS_H

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {

/// A pointer, in the buffer's own address space, to the element at `indices`.
/// With none, it is to the first.
Value emitAddress(OpBuilder &builder, Location loc, Value buffer,
                  ValueRange indices);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTOLLVM_POINTERS_H
