// Builds calls into Runtime/Runtime.h.

#ifndef TIR_CONVERSION_TIRTOLLVM_RUNTIMECALLS_H
#define TIR_CONVERSION_TIRTOLLVM_RUNTIMECALLS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {

/// Calls the runtime's function `name`, which it declares if need be.
LLVM::CallOp callRuntime(OpBuilder &builder, Location loc, SymbolTable &symbols,
                         StringRef name, ValueRange arguments,
                         Type result = {});

/// The address of a new constant that holds `contents`.
Value addConstant(OpBuilder &builder, Location loc, SymbolTable &symbols,
                  const Twine &name, Type type, Attribute contents);

/// The address of a new constant that holds `text` and a zero byte.
Value addString(OpBuilder &builder, Location loc, SymbolTable &symbols,
                const Twine &name, StringRef text);

/// Adds a function with no results and an empty entry block, which other
/// libraries cannot see. Its name gets a suffix if it is taken.
func::FuncOp addInternalFunction(SymbolTable &symbols, Location loc,
                                 const Twine &name, TypeRange parameters);

void makeInternal(func::FuncOp function);

/// A pointer to `function`, once it is lowered.
Value getAddress(OpBuilder &builder, Location loc, func::FuncOp function);

/// `value` as `type`, its counterpart on the other side of the lowering.
Value reinterpret(OpBuilder &builder, Value value, Type type);

/// A dense buffer of `type` at `data`. `sizes` has an `i64` for each axis.
Value makeBuffer(OpBuilder &builder, Location loc, MemRefType type, Value data,
                 ValueRange sizes);

/// A pointer to the first element of a dense buffer.
Value getData(OpBuilder &builder, Location loc, Value buffer);

/// If the assertion at `loc` is a bounds check, its index and extent as `i64`.
/// An extent of -1 says that folding has taken the numbers away.
SmallVector<Value> describeBounds(OpBuilder &builder, Location loc,
                                  Value condition);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTOLLVM_RUNTIMECALLS_H
