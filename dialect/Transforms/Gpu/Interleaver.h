// Runs the iterations of a loop side by side, op by op.

#ifndef TIR_TRANSFORMS_GPU_INTERLEAVER_H
#define TIR_TRANSFORMS_GPU_INTERLEAVER_H

#include "Analysis/Variance.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::tir {

/// What differs between the iterations of `loop`. That includes the private
/// scratch of an op that each of them repeats whole, such as a `while`.
VarianceAnalysis getLaneDependents(ForOp loop,
                                   function_ref<bool(Value)> isPrivate);

/// Emits the first `count` iterations of a normalized loop, called lanes. An op
/// that varies is repeated for each lane, and any other is emitted once. Loops
/// and branches that all lanes take alike are kept, and entered.
class Interleaver {
public:
  Interleaver(OpBuilder &builder, ForOp loop, int64_t count,
              const VarianceAnalysis &varying);
  virtual ~Interleaver() = default;

  /// Gives each lane a copy of an op outside the loop.
  void repeat(Operation &op);
  void emitBlock(Block &block);

protected:
  /// Emits an op that varies in some better way, or returns false.
  virtual bool emitTogether(Operation &) { return false; }

  /// Emits one branch for all lanes. `condition` holds if all lanes take the
  /// first arm. Otherwise all take the second, if it `isExact`.
  void emitBranch(scf::IfOp branch, Value condition, bool isExact);

  OpBuilder &builder;
  const VarianceAnalysis &varying;
  SmallVector<IRMapping, 0> lanes;

private:
  void emitLoop(ForOp loop);
  void share(ValueRange originals, ValueRange copies);
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_INTERLEAVER_H
