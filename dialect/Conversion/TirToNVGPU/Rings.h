// The slots and mbarriers through which a producer hands tiles to consumers.

#ifndef TIR_CONVERSION_TIRTONVGPU_RINGS_H
#define TIR_CONVERSION_TIRTONVGPU_RINGS_H

#include "Transforms/Common/IndexBuilder.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// The buffers that one `tir.wait` covers form a ring. Each of its slots has a
/// barrier that says "full", and one that says "empty". Both roles count their
/// way round it, and the phase changes with each lap.
class Rings : IndexBuilder {
public:
  /// Sets up the barriers at the insertion point, in the first `thread`.
  Rings(RewriterBase &rewriter, Operation *kernel, ArrayRef<WaitOp> waits,
        Value thread, int64_t warps, int64_t cluster);

  /// Issues the loads of `wait` at the insertion point, once a slot is empty.
  void produce(WaitOp wait, const IRMapping &mapping);

  /// Replaces `wait`, its loads and its release, and has the accesses between
  /// them use the current slot.
  void consume(WaitOp wait);

private:
  struct Ring {
    int64_t slots;
    /// The full barriers come first.
    Value barriers;
    /// Each thread's slot and phase.
    Value position;
    bool isMulticast, isReused;
  };

  Ring &find(WaitOp wait);
  Ring create(WaitOp wait);
  Value word(Value index);
  Value isEqual(Value value, int64_t other);
  Value load(const Ring &ring, int64_t field);
  Value getBarrier(const Ring &ring, Value slot, bool isFull);
  Value shift(Value buffer, Value index, Value slot);
  void await(Value barrier, Value phase);
  void advance(const Ring &ring);
  void release(const Ring &ring, Value slot, bool isReadByLanes);

  RewriterBase &rewriter;
  Operation *kernel;
  Value thread;
  int64_t warps, cluster;
  /// By the first of their buffers.
  DenseMap<Value, Ring> rings;
  /// The elements from one slot of a buffer to the next.
  DenseMap<Value, int64_t> pitches;
};

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTONVGPU_RINGS_H
