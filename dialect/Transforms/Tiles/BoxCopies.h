// Finds the statements that copy a box between an array and a shared buffer.

#ifndef TIR_TRANSFORMS_TILES_BOXCOPIES_H
#define TIR_TRANSFORMS_TILES_BOXCOPIES_H

#include "Analysis/IndexAnalysis.h"

namespace mlir::tir {

/// The most axes of a tensor map, and the most elements along one in a box.
constexpr int64_t kMostMapAxes = 5, kMostBoxExtent = 256;

/// A copy of all of `tile`. Its columns run along the array's last axis.
struct BoxCopy {
  AllocOp tile;
  bool isLoad;
  Operation *statement = nullptr;
  Value array = nullptr;
  /// Each axis of the tensor map merges those of `array` up to this one.
  SmallVector<size_t> lastAxes = {};
  /// The map's axis along which the rows run, unless there is just one row.
  std::optional<unsigned> rowAxis = {};
  /// For each axis of the map: where the box starts, and the ends, which the
  /// host knows, beyond which nothing is copied.
  SmallVector<IndexExpr, 0> origin = {};
  SmallVector<SmallVector<IndexExpr, 0>> limits = {};
  /// The first and the last other statement of its block that use `tile`.
  Operation *first = nullptr, *last = nullptr;
};

/// Completes `copy`, of which `tile` and `isLoad` are given. Returns why the
/// copy engine cannot do it, or null.
const char *matchBoxCopy(IndexAnalysis &analysis, BoxCopy &copy);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_TILES_BOXCOPIES_H
