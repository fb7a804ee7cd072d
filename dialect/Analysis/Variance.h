// The values that may differ between the iterations of a loop, or threads.

#ifndef TIR_ANALYSIS_VARIANCE_H
#define TIR_ANALYSIS_VARIANCE_H

#include "IR/Tir.h"

namespace mlir::tir {

/// The values under `root` that depend on some seeds, through operands,
/// conditions, and the contents of the buffers that pass `isPrivate`. Such a
/// buffer counts as a dependent itself, and so does every load from it. A load
/// from any other buffer depends on its address alone.
class VarianceAnalysis {
public:
  VarianceAnalysis() = default;
  VarianceAnalysis(Operation *root, ValueRange seeds,
                   function_ref<bool(Value)> isPrivate);

  bool contains(Value value) const { return values.contains(value); }
  void insert(Value value) { values.insert(value); }
  /// Whether a seed decides if, or how often, the regions of `op` run.
  bool controls(Operation *op) const;
  /// Whether a seed reaches an operand of `op`, or controls an op around it.
  bool affects(Operation *op) const;
  /// Whether a seed reaches an operand of `op`, or of an op inside it.
  bool reaches(Operation *op) const;

private:
  bool hasOperand(Operation *op) const;

  Operation *root = nullptr;
  DenseSet<Value> values;
};

/// Whether the iterations of `loop` may differ in what they store to `buffer`.
bool variesIn(ForOp loop, Value buffer);

/// A read or a write of a buffer.
struct Effect {
  Value buffer;
  bool isWrite;
};

/// What `op` itself reads and writes, leaving out the ops inside it.
SmallVector<Effect, 2> getEffects(Operation *op);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_VARIANCE_H
