// What a launch may ask of a GPU. `tb.Target` and the simulator read it too.

#ifndef TIR_TRANSFORMS_GPU_LIMITS_H
#define TIR_TRANSFORMS_GPU_LIMITS_H

#include <charconv>
#include <cstdint>
#include <string>
#include <utility>

namespace mlir::tir {

constexpr int64_t kWarpSize = 32, kMostThreads = 1024;
/// The widest load or store, in bytes.
constexpr int64_t kVectorBytes = 16;
/// The elements in a row that `ldmatrix` reads, and the rows in a matrix.
constexpr int64_t kMatrixSize = 8;
/// The warps that issue a `wgmma` together.
constexpr int64_t kGroupWarps = 4;
/// In bytes: a tensor map, and the alignments of that, of a box in shared
/// memory, and of a buffer that the hardware swizzles.
constexpr int64_t kTensorMapBytes = 128, kTensorMapAlignment = 64,
                  kBoxAlignment = 128, kSwizzleAlignment = 1024;
/// For x, y and z of the grid, then of a block.
constexpr int64_t kMostExtents[] = {INT32_MAX, 65535, 65535, 1024, 1024, 64};

/// The KiB of shared memory that a block can have on each architecture.
constexpr std::pair<unsigned, int64_t> kSharedLimits[] = {
    {75, 64}, {80, 163}, {86, 99},   {87, 163},
    {89, 99}, {90, 227}, {100, 227}, {120, 99}};

/// The number of `arch`, such as 90 for `sm_90a`, or 0 if it has none.
inline unsigned getArchNumber(const std::string &arch) {
  unsigned number = 0;
  if (arch.compare(0, 3, "sm_") == 0)
    std::from_chars(arch.data() + 3, arch.data() + arch.size(), number);
  return number;
}

/// Whether `arch` has `wgmma`, and so uses the copy engine and clusters.
inline bool isHopper(const std::string &arch) { return arch == "sm_90a"; }

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_LIMITS_H
