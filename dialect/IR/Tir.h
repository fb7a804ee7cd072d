// The tir dialect, its attributes and its ops.

#ifndef TIR_IR_TIR_H
#define TIR_IR_TIR_H

#include "IR/AttrNames.h"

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

/// The tag of a bound loop or a `tir.launch_thread`, and otherwise nothing.
StringRef getTag(Operation *op);

/// The annotation `key` of a loop or a block, or null.
template <typename T = Attribute>
T getAnnotation(Operation *op, StringRef key) {
  auto annotations = op->getAttrOfType<DictionaryAttr>("annotations");
  return annotations ? dyn_cast_or_null<T>(annotations.get(key)) : T();
}

/// Whether the annotation `key` is true, or a number other than 0.
bool isAnnotated(Operation *op, StringRef key);

/// Whether `root`, or an op inside it, passes `test`.
bool holdsOp(Operation *root, function_ref<bool(Operation *)> test);

/// Whether `value` is an argument of a function.
bool isParameter(Value value);

/// The width of a number, or of those in a vector or a buffer. An index has 64.
unsigned getElementBits(Type type);

/// The bytes from one element to the next. One that is narrower takes a byte.
int64_t getElementBytes(MemRefType type);

} // namespace mlir::tir

#endif // TIR_IR_TIR_H
