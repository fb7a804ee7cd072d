// The tir dialect, its attributes and its ops.

#ifndef TIR_IR_TIR_H
#define TIR_IR_TIR_H

#include "IR/AttrNames.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

#include "IR/TirDialect.h.inc"
#include "IR/TirEnums.h.inc"

#define GET_ATTRDEF_CLASSES
#include "IR/TirAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "IR/TirTypes.h.inc"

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

/// Whether a result or a block argument under `root` has a type that passes.
bool holdsElements(Operation *root, function_ref<bool(Type)> test);

inline bool isExit(Operation *op) {
  return isa<BreakOp, ContinueOp, ReturnOp>(op);
}

/// The loop or the function that `exit` leaves, if it verifies.
Operation *getExitTarget(Operation *exit);

/// Whether `op` has only the meaning of threads that run it together.
inline bool isCollective(Operation *op) {
  return isa<WarpShuffleOp, WarpBallotOp, AllReduceOp>(op);
}

/// Whether the lanes of a warp run `op` together, on the parts of a matrix.
inline bool isMatrixOp(Operation *op) {
  auto stored = dyn_cast<IntrinsicOp>(op);
  return isa<MmaOp, LoadMatrixOp>(op) ||
         (stored && stored.getCallee().starts_with("warp."));
}

/// Whether `op` is a print, an external call or inline PTX.
inline bool isExternal(Operation *op) {
  return isa<CallExternOp, InlinePtxOp, PrintOp>(op);
}

/// Whether the runs of `op` in different iterations can neither be merged nor
/// be interleaved with other ops.
inline bool keepsItsOrder(Operation *op) {
  return isCollective(op) || (isExternal(op) && !isMemoryEffectFree(op));
}

/// How many registers of PTX hold a value of `type`, which is 0 if none can.
unsigned countPtxRegisters(Type type);

/// Whether it is an 8-bit float, or a vector or a buffer of those.
bool isNarrowFloat(Type type);

/// Whether `value` is an argument of a function.
bool isParameter(Value value);

/// The width of a number, or of those in a vector or a buffer. An index has 64.
unsigned getElementBits(Type type);

/// The bytes from one element to the next. One that is narrower takes a byte.
int64_t getElementBytes(MemRefType type);

} // namespace mlir::tir

#endif // TIR_IR_TIR_H
