#include "Runtime/Arena.h"
#include "Runtime/Pages.h"
#include "Runtime/Shelf.h"

#include <algorithm>
#include <numeric>
#include <sys/mman.h>

using namespace tirbridge;

namespace {

/// An arena shrinks after so many calls in a row have used under a quarter.
constexpr int64_t kMostSmallCalls = 1024;

/// Never destroyed, since a daemon thread may be in a call at exit.
auto &idleArenas = *new Shelf<Arena>;

template <typename Less>
std::vector<uint32_t> sortNumbers(size_t count, Less isLess) {
  std::vector<uint32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  std::stable_sort(numbers.begin(), numbers.end(), isLess);
  return numbers;
}

} // namespace

ArenaPlanner::ArenaPlanner(const std::vector<Lifetime> &lifetimes)
    : conflicts(lifetimes.size()) {
  std::vector<uint32_t> order =
      sortNumbers(lifetimes.size(), [&](uint32_t a, uint32_t b) {
        return lifetimes[a].first < lifetimes[b].first;
      });
  for (auto own = order.begin(); own != order.end(); ++own)
    for (auto later = own + 1; later != order.end() &&
                               lifetimes[*later].first <= lifetimes[*own].last;
         ++later) {
      conflicts[*own].push_back(*later);
      conflicts[*later].push_back(*own);
    }
}

/// The largest go first, each into the smallest gap that holds it.
int64_t ArenaPlanner::place(const int64_t *bytes, int64_t *offsets) const {
  std::fill_n(offsets, conflicts.size(), -1);
  std::vector<std::pair<int64_t, int64_t>> taken;
  int64_t total = 0;
  auto isLarger = [&](uint32_t a, uint32_t b) { return bytes[a] > bytes[b]; };
  for (uint32_t own : sortNumbers(conflicts.size(), isLarger)) {
    if (bytes[own] > kMostArenaBytes || total > kMostArenaBytes)
      return -1;
    taken.clear();
    for (uint32_t other : conflicts[own])
      if (offsets[other] >= 0)
        taken.emplace_back(offsets[other],
                           offsets[other] + alignInArena(bytes[other]));
    std::sort(taken.begin(), taken.end());
    int64_t size = alignInArena(bytes[own]), top = 0, smallest = INT64_MAX;
    for (auto [start, end] : taken) {
      if (int64_t gap = start - top; gap >= size && gap < smallest) {
        smallest = gap;
        offsets[own] = top;
      }
      top = std::max(top, end);
    }
    if (offsets[own] < 0)
      offsets[own] = top;
    total = std::max(total, offsets[own] + size);
  }
  return total;
}

Arena::~Arena() {
  if (first)
    munmap(first, capacity);
}

std::unique_ptr<Arena> Arena::borrow(int64_t bytes) {
  std::unique_ptr<Arena> arena = idleArenas.take();
  if (arena && arena->capacity >= bytes) {
    bool isSmall = arena->capacity > kHugePage && bytes < arena->capacity / 4;
    arena->smallCalls = isSmall ? arena->smallCalls + 1 : 0;
    if (arena->smallCalls <= kMostSmallCalls)
      return arena;
  }
  arena = std::make_unique<Arena>();
  // Pages that are never touched cost nothing, and a growing size finds room.
  arena->capacity = (bytes + bytes / 4) / kHugePage * kHugePage + kHugePage;
  void *memory = mmap(nullptr, arena->capacity, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED)
    return nullptr;
  if (bytes >= kHugePage / 2)
    adviseHugePages(memory, arena->capacity);
  arena->first = static_cast<char *>(memory);
  return arena;
}

void Arena::giveBack(std::unique_ptr<Arena> arena) {
  idleArenas.put(std::move(arena));
}

void Arena::freeIdle() { idleArenas.clear(); }

int64_t tirbridge_plan_arena(int64_t count, const int64_t *lifetimes,
                             const int64_t *bytes, int64_t *offsets) {
  std::vector<Lifetime> pairs;
  for (int64_t at = 0; at < count; ++at)
    pairs.push_back({lifetimes[2 * at], lifetimes[2 * at + 1]});
  return ArenaPlanner(pairs).place(bytes, offsets);
}
