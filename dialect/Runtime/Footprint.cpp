#include "Runtime/Footprint.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <map>
#include <numeric>

using namespace tirbridge;

namespace {

constexpr int kMostTrials = 100000;

/// For each step in bytes, longest first, how often it may be taken.
using Steps = std::map<int64_t, int64_t, std::greater<>>;

/// Every byte of `array` is its first byte plus some of these steps.
void addSteps(const Footprint &array, Steps &steps) {
  if (!array.strides) {
    steps[1] += static_cast<int64_t>(array.end - array.begin) - 1;
    return;
  }
  steps[1] += array.elementBytes - 1;
  for (int64_t axis = 0; axis < array.rank; ++axis)
    if (array.sizes[axis] > 1 && array.strides[axis] != 0)
      steps[std::abs(array.strides[axis]) * array.elementBytes] +=
          array.sizes[axis] - 1;
}

/// Whether the steps from `first` on can add up to `distance`. The last of
/// `steps` is that of one byte.
bool mayReach(const Steps &steps, Steps::const_iterator first, int64_t distance,
              int &trials) {
  auto [step, most] = *first++;
  if (step == 1)
    return distance <= most;
  int64_t rest = 0, period = step, slack = steps.at(1);
  for (auto next = first; next != steps.end(); ++next) {
    rest += next->first * next->second;
    period = next->first > 1 ? std::gcd(period, next->first) : period;
  }
  if (distance % period > slack)
    return false;
  for (int64_t count = std::min(distance / step, most);
       count >= 0 && distance - count * step <= rest; --count)
    if (++trials > kMostTrials ||
        mayReach(steps, first, distance - count * step, trials))
      return true;
  return false;
}

} // namespace

bool tirbridge::mayOverlapItself(const Footprint &array) {
  for (int64_t axis = 0; array.strides && axis < array.rank; ++axis) {
    int64_t reach = 0;
    for (int64_t other = 0; other < array.rank; ++other)
      if (other != axis &&
          std::abs(array.strides[other]) <= std::abs(array.strides[axis]))
        reach += (array.sizes[other] - 1) * std::abs(array.strides[other]);
    if (array.sizes[axis] > 1 && std::abs(array.strides[axis]) <= reach)
      return true;
  }
  return false;
}

/// They meet if steps forward from the first byte of one, and steps back from
/// the last byte of the other, close the distance between those.
bool tirbridge::mayOverlap(const Footprint &lhs, const Footprint &rhs) {
  if (lhs.begin >= rhs.end || rhs.begin >= lhs.end)
    return false;
  Steps steps;
  addSteps(lhs, steps);
  addSteps(rhs, steps);
  int trials = 0;
  return mayReach(steps, steps.begin(),
                  static_cast<int64_t>(rhs.end - 1 - lhs.begin), trials);
}
