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

/// Whether the same ops compute both from the same values and memory, as when
/// each access of a statement computes its own subscripts.
bool areComputedAlike(ValueRange lhs, ValueRange rhs);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_REDUCTIONS_H
