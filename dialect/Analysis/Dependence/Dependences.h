// Pairs of accesses that touch one element, and reads that follow a write.

#ifndef TIR_ANALYSIS_DEPENDENCE_DEPENDENCES_H
#define TIR_ANALYSIS_DEPENDENCE_DEPENDENCES_H

#include "Analysis/Dependence/StatementInstance.h"

namespace mlir::tir {

/// One run of an access.
struct AccessInstance {
  const BufferAccess &access;
  StatementInstance &instance;
};

using PairFilter =
    function_ref<Formula(AccessInstance earlier, AccessInstance later)>;

/// Whether the serial program reaches `earlier` first.
Formula precedes(AccessInstance earlier, AccessInstance later);

/// Whether both touch the same element of the same allocation.
Formula meet(AccessInstance first, AccessInstance second);

/// That two ops take the same place in a buffer, even if it is allocated anew
/// between them. It always holds unless both name one element of the buffer.
Formula meetInStorage(Unknowns &unknowns, Operation *first,
                      StatementInstance &left, Operation *second,
                      StatementInstance &right);

/// Whether different iterations of `loop` write different elements of `buffer`.
bool hasDisjointWrites(Value buffer, ForOp loop);

/// `later` may touch an element that `earlier` touched, and one of them writes.
struct Conflict {
  const BufferAccess *earlier, *later;
  /// As in "iteration i=1 reads X[1], which iteration i=0 writes".
  std::string text;
  /// Whether it happens whatever the buffers hold.
  bool isCertain;
  /// Whether it takes particular sizes or scalars.
  bool needsInputs = false;
  /// That the two runs happen, and that they also conflict.
  Formula bothRun = {}, goal = {};

  /// Adds the text and the places of the accesses.
  void explain(InFlightDiagnostic &diagnostic, const Twine &advice = "") const;
};

/// Holds until the function changes.
class Dependences : public Accesses {
public:
  using Accesses::Accesses;

  /// A conflict within one run of `frame`, between runs that pass both tests.
  /// `byPlace` may look only at the blocks of the accesses, and at `isWrite`.
  std::optional<Conflict> findConflict(const AccessList &earlier,
                                       const AccessList &later,
                                       Operation *frame, PairFilter byPlace,
                                       PairFilter test = nullptr);

  /// A conflict between different iterations of `loop`. Two atomics have none.
  std::optional<Conflict> findRace(ForOp loop, const AccessList &accesses,
                                   PairFilter test = nullptr);

  /// What sizes and scalars must meet for `findRace` to find none, unless that
  /// would leave `loop` little or nothing to do. Later questions take it as
  /// met.
  std::optional<Formula> findPrecondition(ForOp loop,
                                          const AccessList &accesses,
                                          PairFilter test = nullptr);

  /// Whether `writes` give each element its value before `read` takes it, in
  /// the same iteration of the `depth` outermost loops, and at the same index
  /// of the tags that pass `isPinned`.
  bool isCovered(const BufferAccess &read, const AccessList &writes,
                 size_t depth,
                 function_ref<bool(StringRef)> isPinned = nullptr);

  /// Whether each iteration of `loop` could have a `buffer` of its own. It must
  /// write all that it reads, and nothing outside may read what it wrote.
  bool isPrivate(Value buffer, ForOp loop);

  /// Whether `accesses` write all of `buffer`, and read only what they wrote.
  bool overwrites(const AccessList &accesses, Value buffer);

  /// Whether `op` can run in an iteration of `loop` other than the first.
  bool runsLate(Operation *op, ForOp loop);

  Unknowns unknowns;

private:
  bool separates(ForOp loop, const AccessList &accesses, PairFilter byPlace);

  /// The goals of the conflicts that preconditions rule out.
  std::set<Formula> excluded;
};

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_DEPENDENCES_H
