// What the loops, conditions and buffers of a kernel's nest depend on.

#ifndef TIR_TRANSFORMS_GPU_LOOPNESTS_H
#define TIR_TRANSFORMS_GPU_LOOPNESTS_H

#include "Analysis/IndexAnalysis.h"
#include "Analysis/Threads.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// A `tir.for` or a `tir.launch_thread`, or null.
class NestLoop {
public:
  explicit NestLoop(Operation *op = nullptr)
      : op(isa_and_nonnull<ForOp, LaunchThreadOp>(op) ? op : nullptr) {}
  operator Operation *() const { return op; }
  Operation *operator->() const { return op; }

  Block *getBody() const { return &op->getRegion(0).front(); }
  Value getVariable() const { return getBody()->getArgument(0); }
  OpFoldResult getMin() const;
  Value getExtent() const;
  OpFoldResult getStep() const;
  /// The number of iterations, if the bounds are constants.
  std::optional<int64_t> getCount() const;

  /// Empty unless the loop is bound.
  StringRef getTag() const { return op ? tir::getTag(op) : ""; }
  /// 0, 1 or 2 for a `threadIdx` loop.
  std::optional<unsigned> getThreadAxis() const;
  /// Whether one thread runs all the iterations.
  bool isSequential() const;

  /// How many iterations come before the one in which the variable is `value`.
  Value emitPosition(OpBuilder &builder, Value value) const;
  /// Builds an empty loop like this one, and moves the builder into it.
  NestLoop enterCopy(OpBuilder &builder, IRMapping &mapping) const;

private:
  Operation *op;
};

/// The ops from `outer` down to the parent of `inner`.
SmallVector<Operation *> getPath(Operation *outer, Operation *inner);

/// Whether `value` is computed from one that passes `isSource`. Sees through
/// scratch of which threads have their own, but through no other memory.
bool isComputedFrom(Value value, IndexAnalysis::ValueTest isSource);

/// Whether anything in `op` is computed from the variable of `loop`, which may
/// be around it or inside.
bool variesWith(Operation *op, NestLoop loop);

/// Whether `value` may differ between the threads of a block.
bool differsByThread(Value value);

/// Whether threads may differ in how often they run the regions of `op`.
bool splitsThreads(Operation *op);

/// Whether no two iterations of `loop` reach one element through `indices`,
/// while the variables of the loops outside `root` stand still.
bool separatesIterations(NestLoop loop, ValueRange indices, Operation *root);

/// The buffers that some ops read and write, views resolved.
struct AccessedBuffers {
  /// Leaves out the ops for which `skip` holds, and all inside them.
  explicit AccessedBuffers(Operation *root,
                           function_ref<bool(Operation *)> skip = nullptr);
  bool mayWrite(Value buffer) const;
  bool mayTouch(Value buffer) const;

  SetVector<Value> reads, writes;
  /// Some op has effects that it does not tie to a known buffer.
  bool isOpaque = false;
};

/// Makes the blocks under `root` use their bindings in place of their
/// iterators, so that index analysis reaches the loops.
void forwardIterators(Operation *root);

/// `value` as an `index`.
Value asIndex(OpBuilder &builder, Location loc, OpFoldResult value);

/// Numbers the iterations of nested `loops` that have constant counts. Their
/// variables go through `mapping`.
Value emitFlatPosition(OpBuilder &builder, Location loc,
                       ArrayRef<NestLoop> loops, const IRMapping &mapping = {});

/// Allocates a buffer of one axis.
AllocOp createScratch(OpBuilder &builder, Location loc, const Twine &name,
                      StringRef scope, int64_t count, Type element);

/// Builds a loop from 0 and moves the builder into it. Gives its variable.
Value enterCountedLoop(OpBuilder &builder, Location loc, Value count,
                       StringRef name, ForKind kind);

/// Builds an `scf.if` and moves the builder into it, unless `condition` is the
/// constant true.
void enterBranch(OpBuilder &builder, Location loc, Value condition);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_LOOPNESTS_H
