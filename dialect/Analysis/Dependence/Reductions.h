// Recognises reductions, whose dependences need not keep their order.

#ifndef TIR_ANALYSIS_DEPENDENCE_REDUCTIONS_H
#define TIR_ANALYSIS_DEPENDENCE_REDUCTIONS_H

#include "IR/Tir.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::tir {

using Reducer = arith::AtomicRMWKind;

/// The operators by which an update may be reassociated.
constexpr std::pair<StringLiteral, Reducer> kReducers[] = {
    {"arith.addf", Reducer::addf},
    {"arith.addi", Reducer::addi},
    {"arith.mulf", Reducer::mulf},
    {"arith.muli", Reducer::muli},
    {"arith.minimumf", Reducer::minimumf},
    {"arith.maximumf", Reducer::maximumf},
    {"arith.minsi", Reducer::mins},
    {"arith.maxsi", Reducer::maxs},
    {"arith.minui", Reducer::minu},
    {"arith.maxui", Reducer::maxu},
    {"arith.andi", Reducer::andi},
    {"arith.ori", Reducer::ori},
    {"arith.xori", Reducer::xori}};

/// The value that `reducer` leaves its other operand unchanged by, but for the
/// sign of a zero.
TypedAttr getIdentity(Reducer reducer, Type type);

/// An identity that keeps every bit of the other operand.
Value emitIdentity(OpBuilder &builder, Location loc, Reducer reducer,
                   Type type);

/// `store` writes back what `load` read, combined by `reducer` with other
/// terms.
struct Update {
  memref::LoadOp load;
  memref::StoreOp store;
  Reducer reducer;
};

/// The update that `store` ends, if it ends one.
std::optional<Update> matchUpdate(memref::StoreOp store);

/// An argmax or an argmin: a block that keeps its greatest or least term in one
/// element, and what it computes beside that term, the index, in another.
struct PairedUpdate {
  /// What the best value becomes when a term equals it, as -0.0 equals 0.0.
  enum class Tie { WithIndex, Extremum, Other };

  /// A store to each of the two elements.
  memref::StoreOp best, index;
  /// Holds every access to them. Only conditions lie between it and the block.
  Block *body;
  /// `term` is available at the end of `body`.
  Value term = nullptr, newIndex = nullptr;
  Reducer reducer = Reducer::maximumf;
  /// Which of equal terms gives its index, provided that the indices rise if it
  /// `comparesIndices`.
  bool keepsLast = false, comparesIndices = false;
  Tie tie = Tie::Other;
  /// Whether a term that is a NaN changes either element.
  bool takesNaN = false;
};

/// The pair that `block` updates after its init, if it stores nothing else.
std::optional<PairedUpdate> matchPairedUpdate(BlockOp block);

/// Whether the same ops compute both from the same values and memory, as when
/// each access of a statement computes its own subscripts.
bool areComputedAlike(ValueRange lhs, ValueRange rhs);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_REDUCTIONS_H
