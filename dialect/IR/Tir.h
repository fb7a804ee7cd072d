// The tir dialect, its attributes and its ops.

#ifndef TIR_IR_TIR_H
#define TIR_IR_TIR_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "IR/TirDialect.h.inc"
#include "IR/TirEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "IR/TirAttrs.h.inc"

#define GET_OP_CLASSES
#include "IR/TirOps.h.inc"

namespace mlir::tir {

/// The newest version of the text and bytecode that this build reads.
constexpr int64_t kFormatVersion = 1;

constexpr StringLiteral kNameAttr = "tir.name";
constexpr StringLiteral kUnsignedAttr = "tir.unsigned";
constexpr StringLiteral kLayoutAttr = "tir.layout";
constexpr StringLiteral kPackedAttr = "tir.packed";
constexpr StringLiteral kSeparatorsAttr = "tir.separators";

/// The tag of a bound loop or a `tir.launch_thread`, and otherwise nothing.
StringRef getTag(Operation *op);

/// Whether `value` is an argument of a function.
bool isParameter(Value value);

/// The width of a number, or of those in a vector or a buffer. An index has 64.
unsigned getElementBits(Type type);

/// The bytes from one element to the next. One that is narrower takes a byte.
int64_t getElementBytes(MemRefType type);

} // namespace mlir::tir

#endif // TIR_IR_TIR_H
