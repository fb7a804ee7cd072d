// How the tiles that instructions take lie in shared memory.

#ifndef TIR_TRANSFORMS_GPU_TILELAYOUT_H
#define TIR_TRANSFORMS_GPU_TILELAYOUT_H

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Gpu/Limits.h"

namespace mlir::tir {

/// A swizzle repeats after this many rows, and a warp's tile has twice as many.
constexpr int64_t kSwizzleRows = 8, kWarpRows = 16;

/// The bytes in a row of a panel of `buffer`, or 0 if it is not swizzled.
int64_t getSwizzle(Value buffer);

/// The widest panel that suits `alloc` and its tiles, in bytes, or 0.
int64_t chooseSwizzle(AllocOp alloc);

/// Whether `op` is a `tir.tile` that `wgmma` reads through a descriptor.
bool isMatrixTile(Operation *op);

/// Whether `tile` is the operand `a`, of which each warp has its own rows.
bool isWarpTile(TileOp tile);

/// What `index` is in warp number `warp` of the warpgroup that runs `user`.
IndexExpr readInWarp(IndexAnalysis &analysis, Value index, Operation *user,
                     int64_t warp = 0);

/// Whether what `load` read may have changed by the time that `user` runs.
bool mayBeStale(Operation *load, Operation *user);

/// The same for any user of `tile`.
inline bool mayBeStale(TileOp tile) {
  return llvm::any_of(tile->getUsers(),
                      [&](Operation *user) { return mayBeStale(tile, user); });
}

/// Moves `wait` in front of `reader`, and of the tiles that it reads.
void insertBeforeReader(Operation *reader, Operation *wait);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_TILELAYOUT_H
