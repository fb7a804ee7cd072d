// The memory that an innermost loop passes over, and how to fetch it early.

#ifndef TIR_TRANSFORMS_CPU_SWEEPS_H
#define TIR_TRANSFORMS_CPU_SWEEPS_H

#include "Analysis/IndexAnalysis.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::tir {

constexpr int64_t kLineBytes = 64;
/// A smaller buffer is likely in the second-level cache already.
constexpr int64_t kLeastBufferBytes = 1 << 20;
/// A model's weights are never there, however small each one is.
constexpr int64_t kLeastWeightBytes = 256 << 10;
/// Enough of a stream to cover the latency of memory.
constexpr int64_t kLeadBytes = 4 << 10;

/// What the accesses of an innermost loop touch in one flat buffer:
/// `width` elements, from an `index` that grows by `stride` in each iteration.
struct Sweep {
  TypedValue<MemRefType> buffer;
  IndexExpr index;
  int64_t width, stride;
  bool isRead, isVector;

  int64_t getBytes(int64_t elements) const {
    return elements * getElementBytes(buffer.getType());
  }
  bool isDense() const { return 2 * width > std::abs(stride); }
};

/// None unless `loop` is innermost and counts from 0 in steps of 1.
SmallVector<Sweep> findSweeps(IndexAnalysis &analysis, scf::ForOp loop);

bool isLargeParameter(const Sweep &sweep, Operation *outer,
                      int64_t leastBytes = kLeastBufferBytes);

void fetchLine(OpBuilder &builder, IndexAnalysis &analysis, Location loc,
               Value buffer, const IndexExpr &index);

/// Makes each iteration of `loop` fetch `sweeps` into the second-level cache.
LogicalResult fetchIn(PatternRewriter &rewriter, IndexAnalysis &analysis,
                      scf::ForOp loop, ArrayRef<Sweep> sweeps,
                      bool areApart = false);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_SWEEPS_H
