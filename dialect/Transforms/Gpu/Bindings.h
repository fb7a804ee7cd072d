// The bindings of a kernel, and whether they agree.

#ifndef TIR_TRANSFORMS_GPU_BINDINGS_H
#define TIR_TRANSFORMS_GPU_BINDINGS_H

#include "IR/Tir.h"

#include "mlir/IR/PatternMatch.h"
#include "llvm/ADT/MapVector.h"

namespace mlir::tir {

/// The bound loops of each tag, both in the order first seen.
using Bindings = llvm::MapVector<StringRef, SmallVector<ForOp>>;

/// The kernel must have no `tir.launch_thread`.
Bindings getBindings(Operation *kernel);

/// Replaces `launch` by a launch loop.
ForOp convertToLoop(RewriterBase &rewriter, LaunchThreadOp launch);

/// Reports bindings of one tag whose ranges may differ, or are not known before
/// the kernel starts.
LogicalResult checkBindings(Operation *kernel);

/// Computes `value` again in front of `kernel`, at the insertion point. It must
/// be part of the range of a binding that passed `checkBindings`.
Value computeBefore(OpBuilder &builder, Operation *kernel, Value value);

/// Removes the annotation `key` from the loops of a unified kernel. Gives its
/// value, which must be from 0 to `most`, or 0 if there was none.
FailureOr<int64_t> takeLaunchAnnotation(Operation *kernel, StringRef key,
                                        int64_t most);

/// Adds a serial loop of one iteration at the insertion point.
ForOp createUnitLoop(OpBuilder &builder, Location loc,
                     DictionaryAttr annotations = nullptr);

/// Moves the body of `loop` into a new unit loop inside it.
void wrapBody(RewriterBase &rewriter, ForOp loop, DictionaryAttr annotations);

/// Adds a loop with an empty body at the insertion point. It is serial if the
/// `tag` is empty.
ForOp createLoop(OpBuilder &builder, Location loc, StringRef name, Value min,
                 Value extent, Value step, StringRef tag);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_BINDINGS_H
