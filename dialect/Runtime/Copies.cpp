#include "Runtime/Copies.h"

#include <algorithm>
#include <cstring>

using namespace tirbridge;

/// What the CUDA driver allows.
constexpr int64_t kLongestPitch = INT32_MAX;

int64_t Array::getStep(size_t axis) const {
  if (!strides.empty())
    return strides[axis] * elementBytes;
  int64_t step = elementBytes;
  while (++axis < sizes.size())
    step *= sizes[axis];
  return step;
}

namespace {

/// Its steps are in bytes.
struct Axis {
  int64_t size, from, to;
};

/// The axes that are left once the innermost are joined into runs of `width`
/// bytes. That is 0 if the arrays are empty.
std::vector<Axis> listAxes(const Array &from, const Array &to, int64_t &width) {
  std::vector<Axis> axes;
  width = 0;
  for (size_t axis = 0; axis < from.sizes.size(); ++axis) {
    if (from.sizes[axis] < 1)
      return {};
    if (from.sizes[axis] > 1)
      axes.push_back({from.sizes[axis], from.getStep(axis), to.getStep(axis)});
  }
  for (width = from.elementBytes;
       !axes.empty() && axes.back().from == width && axes.back().to == width;
       axes.pop_back())
    width *= axes.back().size;
  return axes;
}

/// Copies the last two axes in tiles, so that a transpose uses whole cache
/// lines on both sides. `kWidth` is `width`, or else 0.
template <int64_t kWidth>
void copyTiles(const char *from, char *to, const Axis *axes, size_t count,
               int64_t width) {
  if (count > 2) {
    for (int64_t at = 0; at < axes->size; ++at)
      copyTiles<kWidth>(from + at * axes->from, to + at * axes->to, axes + 1,
                        count - 1, width);
    return;
  }
  constexpr int64_t kTile = 16;
  const Axis rows = axes[0], columns = axes[1];
  for (int64_t top = 0; top < rows.size; top += kTile)
    for (int64_t left = 0; left < columns.size; left += kTile)
      for (int64_t row = top; row < std::min(top + kTile, rows.size); ++row)
        for (int64_t at = left; at < std::min(left + kTile, columns.size); ++at)
          std::memcpy(to + row * rows.to + at * columns.to,
                      from + row * rows.from + at * columns.from,
                      kWidth ? kWidth : width);
}

} // namespace

void tirbridge::splitCopy(const Array &from, const Array &to,
                          const std::function<void(const Rows &)> &copy) {
  Rows rows{from.first, to.first, 0, 1, 0, 0};
  std::vector<Axis> axes = listAxes(from, to, rows.width);
  if (rows.width == 0)
    return;
  if (!axes.empty() &&
      std::min(axes.back().from, axes.back().to) >= rows.width &&
      std::max(axes.back().from, axes.back().to) <= kLongestPitch) {
    rows.height = axes.back().size;
    rows.fromPitch = axes.back().from;
    rows.toPitch = axes.back().to;
    axes.pop_back();
  }
  std::function<void(size_t, Rows)> visit = [&](size_t axis, Rows part) {
    if (axis == axes.size())
      return copy(part);
    for (int64_t at = 0; at < axes[axis].size; ++at) {
      visit(axis + 1, part);
      part.from += axes[axis].from;
      part.to += axes[axis].to;
    }
  };
  visit(0, rows);
}

void tirbridge::copyOnHost(const Array &from, const Array &to) {
  int64_t width = 0;
  std::vector<Axis> axes = listAxes(from, to, width);
  if (width == 0)
    return;
  while (axes.size() < 2)
    axes.insert(axes.begin(), {1, 0, 0});
  auto nearest =
      std::min_element(axes.begin(), axes.end() - 1,
                       [](Axis a, Axis b) { return a.from < b.from; });
  std::rotate(nearest, nearest + 1, axes.end() - 1);
  auto copy = width == 1   ? copyTiles<1>
              : width == 2 ? copyTiles<2>
              : width == 4 ? copyTiles<4>
              : width == 8 ? copyTiles<8>
                           : copyTiles<0>;
  copy(from.first, to.first, axes.data(), axes.size(), width);
}
