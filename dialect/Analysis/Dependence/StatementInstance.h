// Reads the values of one run of a statement as sums of unknowns.

#ifndef TIR_ANALYSIS_DEPENDENCE_STATEMENTINSTANCE_H
#define TIR_ANALYSIS_DEPENDENCE_STATEMENTINSTANCE_H

#include "Analysis/Dependence/Accesses.h"
#include "Analysis/Dependence/Unknowns.h"

namespace mlir::tir {

/// The ops around `op` that may run it several times, outermost first.
SmallVector<Operation *> getLoopsAround(Operation *op);

/// Where an access falls in `base`, which is its buffer or a view of that.
struct Element {
  Value base;
  std::vector<Linear> indices;
  /// The indices may be any in a region, which `bounds` describes.
  bool isRegion = false;
  Formula bounds;
};

/// One iteration of every loop.
class StatementInstance {
public:
  /// The loops around `frame` are in the same iteration in all instances, and
  /// the rest in all instances of one `side`.
  StatementInstance(Unknowns &unknowns, const Accesses &accesses,
                    Operation *frame, uintptr_t side)
      : unknowns(unknowns), accesses(accesses), frame(frame), side(side) {}

  /// How many iterations of `loop` came before this one.
  Linear getCounter(Operation *loop);
  /// Only before anything is read.
  void setCounter(Operation *loop, const Linear &counter) {
    counters[loop] = counter;
  }

  /// Each load that passes `test` gives what it gives in `other`. Both must
  /// outlive this instance.
  void shareLoads(StatementInstance &other, function_ref<bool(Value)> test) {
    twin = &other;
    isSharedLoad = test;
  }

  /// An integer is read as signed. Other values can only be compared.
  Linear read(Value value);
  Formula readCondition(Value value);
  Linear readSize(Value buffer, unsigned axis);
  Element locate(const BufferAccess &access);
  /// Whether this instance enters `block`.
  Formula reaches(Block *block);

private:
  /// Past these, a value is opaque.
  static constexpr unsigned kDeepestValue = 128, kLargestCondition = 128;

  static const void *asKey(uintptr_t number) {
    return reinterpret_cast<const void *>(number); // NOLINT(performance-*)
  }

  Linear read(OpFoldResult value);
  std::optional<Linear> readArithmetic(Operation *op);
  std::optional<Linear> readNestedRemainder(FloorModOp op);
  std::optional<Linear> readInduction(memref::LoadOp load, Unknown content);
  Linear readOperation(Value value);
  Formula readComparison(arith::CmpIOp cmp);
  Formula readEntry(Block *block);
  bool locateLanes(const BufferAccess &access, Element &element);
  bool readThroughView(Element &element);
  /// May be anything, but is the same while the loops around `op` stand still.
  Linear vary(Unknown unknown, Operation *op);

  Unknowns &unknowns;
  const Accesses &accesses;
  Operation *frame;
  uintptr_t side;
  StatementInstance *twin = nullptr;
  function_ref<bool(Value)> isSharedLoad;
  DenseMap<Operation *, Linear> counters;
  DenseMap<Value, Linear> values;
  DenseMap<Value, Formula> conditions;
  DenseMap<Block *, Formula> entries;
  /// Of the calls of `read`, each of which takes stack.
  unsigned depth = 0;
};

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_STATEMENTINSTANCE_H
