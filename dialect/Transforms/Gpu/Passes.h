// Passes that make kernels of bound loops. Passes.td documents them.

#ifndef TIR_TRANSFORMS_GPU_PASSES_H
#define TIR_TRANSFORMS_GPU_PASSES_H

#include "Analysis/Threads.h"
#include "Transforms/Common/Passes.h"
#include "Transforms/Gpu/Limits.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Gpu/Passes.h.inc"

inline bool isAtomic(Operation *op) {
  return isa<memref::AtomicRMWOp, memref::GenericAtomicRMWOp>(op);
}

/// The widest load or store, in bytes.
constexpr int64_t kVectorBytes = 16;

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

/// The number of `arch`, such as 90 for `sm_90a`, or 0 if it has none.
inline unsigned getArchNumber(StringRef arch) {
  unsigned number = 0;
  return arch.consume_front("sm_") && !arch.consumeInteger(10, number) ? number
                                                                       : 0;
}

using limits::kWarpSize;
constexpr StringLiteral kLaneTag = "threadIdx.x";

/// The elements in a row that `ldmatrix` reads, and the rows in a matrix.
constexpr int64_t kMatrixSize = 8;

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_PASSES_H
