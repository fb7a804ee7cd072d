// The attributes by which passes tell each other what they have decided.

#ifndef TIR_IR_ATTRNAMES_H
#define TIR_IR_ATTRNAMES_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::tir {

constexpr StringLiteral kDevicesAttr = "tir.devices";
constexpr StringLiteral kDeviceAttr = "tir.device";
constexpr StringLiteral kOverwritesAttr = "tir.overwrites";

/// On a function that the executor runs: what `tirbridge_execute` takes as
/// `devices`. On each of its buffers: flags to add to its layout.
constexpr StringLiteral kExecutorAttr = "tir.executor";
/// On a function that only the executor calls.
constexpr StringLiteral kStageAttr = "tir.stage";
/// Comes before the name of a stage in its symbol.
constexpr StringLiteral kStagePrefix = "__tirbridge_stage_";

/// Names the location of each assertion that --tir-check-bounds makes.
constexpr StringLiteral kBoundsCheck = "bounds check";

/// On a bounds check: the name of the buffer whose access it protects.
constexpr StringLiteral kCheckedBufferAttr = "checked_buffer";

/// On each loop of an inspector. It is true on an outermost one that depends
/// only on the sizes and scalars of a call, and need not see those twice.
constexpr StringLiteral kInspectorAttr = "inspector";

/// Annotates a unit loop that stands for a bound loop, whose tag is the value.
/// Its threads hand each other nothing through global memory.
constexpr StringLiteral kIndependent = "tir.independent";

/// The scope suffix of `global` scratch that the lowering has put in shared or
/// local memory, and may put back if it is too large.
constexpr StringLiteral kPromotedSuffix = ".auto";

} // namespace mlir::tir

#endif // TIR_IR_ATTRNAMES_H
