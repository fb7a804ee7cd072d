// Questions about buffers that several passes ask.

#ifndef TIR_ANALYSIS_BUFFERS_H
#define TIR_ANALYSIS_BUFFERS_H

#include "Analysis/IndexAnalysis.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::tir {

/// The buffer that `view` is a view of, or `view` itself.
Value getRootBuffer(Value view);

/// `buffer` as it was before any `memref.cast`.
Value stripCasts(Value buffer);

enum class Memory { Global, Shared, Local };

/// Where a buffer, or a view of one, lives. Parameters are global.
Memory getMemory(Value buffer);
inline bool isLocal(Value buffer) { return getMemory(buffer) == Memory::Local; }
inline bool isShared(Value buffer) {
  return getMemory(buffer) == Memory::Shared;
}

inline bool isAtomic(Operation *op) {
  return isa<memref::AtomicRMWOp, memref::GenericAtomicRMWOp, AtomicCasOp>(op);
}

/// Moves `buffer` and its views to another memory space.
inline void setMemorySpace(Value buffer, Attribute space) {
  auto type = cast<MemRefType>(buffer.getType());
  buffer.setType(MemRefType(MemRefType::Builder(type).setMemorySpace(space)));
  for (Operation *user : buffer.getUsers())
    if (isa<ViewLikeOpInterface>(user) && !isa<memref::MemorySpaceCastOp>(user))
      setMemorySpace(user->getResult(0), space);
}

/// The scope of `alloc`, with its suffix.
inline StringRef getScope(AllocOp alloc) {
  auto scope = dyn_cast_or_null<ScopeAttr>(alloc.getType().getMemorySpace());
  return scope ? scope.getValue() : "global";
}

/// Whether `buffer` is a parameter or an allocation.
bool isWholeBuffer(Value buffer);

/// Whether `buffer` is all of a constant global.
bool isConstantBuffer(Value buffer);

/// The bytes of a `dense` or `dense_resource` attribute, if it has them. A
/// splat has those of one element.
std::optional<ArrayRef<char>> getRawData(Attribute elements);

/// Whether `root` is an allocation, a constant, or a parameter that an entry
/// point checks. No two of those overlap, unless both are only read.
bool isDistinctBuffer(Value root);

/// Whether a caller may pass the parameter `root` as another too. The passes
/// still take the two for distinct, since none moves a load past a later store.
bool mayBeInPlace(Value root);

/// The name that the user gave to a parameter or a scratch buffer.
std::string getDisplayName(Value value);

/// The op that states the sizes of a parameter, or null.
MatchShapeOp getMatch(Value parameter);

/// Whether any op may write to `buffer` or to a view of it.
bool mayBeWritten(Value buffer);

/// The indices of a scalar load, store or atomic, or those at which the region
/// of a tile, a tensor copy or a tensor map starts.
std::optional<MutableOperandRange> getAccessIndices(Operation *op);

/// The operand of `access` that those indices are for.
Value getAccessedView(Operation *access);

/// How many indices from there `access` takes along `axis`, before flattening.
int64_t getAccessExtent(Operation *access, unsigned axis);

/// Whether `buffer` is used by nothing but ops that have access indices.
bool isOnlyAccessed(Value buffer);

/// The indices of the element that `lane` of a vector at `first` takes. A
/// vector that is longer than a row runs on into the next.
SmallVector<Value> locateLane(OpBuilder &builder, Location loc, MemRefType type,
                              ValueRange first, VectorType vector,
                              int64_t lane);

/// Replaces a tile of one row by a load of each element. Returns those.
SmallVector<Operation *> splitIntoLoads(TileOp row);

/// Consecutive indices along one axis.
struct Span {
  IndexExpr first, count;
};

/// A span, made of values that pass `keep`, that covers every access to `axis`
/// of a buffer that `isOnlyAccessed`. Prefers a small constant count.
std::optional<Span> getAccessedSpan(IndexAnalysis &analysis, Value buffer,
                                    unsigned axis,
                                    IndexAnalysis::ValueTest keep);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_BUFFERS_H
