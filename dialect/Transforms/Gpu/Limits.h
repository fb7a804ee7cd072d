// What a launch may ask of a GPU. `tb.Target` and the simulator read it too.

#ifndef TIR_TRANSFORMS_GPU_LIMITS_H
#define TIR_TRANSFORMS_GPU_LIMITS_H

#include <cstdint>
#include <utility>

namespace mlir::tir::limits {

constexpr int64_t kWarpSize = 32, kMostThreads = 1024;
/// For x, y and z of the grid, then of a block.
constexpr int64_t kMostExtents[] = {INT32_MAX, 65535, 65535, 1024, 1024, 64};

/// The KiB of shared memory that a block can have on each architecture.
constexpr std::pair<unsigned, int64_t> kSharedLimits[] = {
    {75, 64}, {80, 163}, {86, 99},   {87, 163},
    {89, 99}, {90, 227}, {100, 227}, {120, 99}};

} // namespace mlir::tir::limits

#endif // TIR_TRANSFORMS_GPU_LIMITS_H
