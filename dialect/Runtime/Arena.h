// The one block of memory that holds a model's intermediate buffers.

#ifndef TIR_RUNTIME_ARENA_H
#define TIR_RUNTIME_ARENA_H

#include <cstdint>
#include <memory>
#include <vector>

namespace tirbridge {

constexpr int64_t kArenaAlignment = 64;
/// More than any machine can map, and small enough that sums cannot overflow.
constexpr int64_t kMostArenaBytes = int64_t(1) << 56;

inline int64_t alignInArena(int64_t bytes) {
  return (bytes + kArenaAlignment - 1) & -kArenaAlignment;
}

/// The first and the last step that use a buffer.
struct Lifetime {
  int64_t first, last;
};

/// Gives buffers the same memory only if their lifetimes do not overlap.
class ArenaPlanner {
public:
  explicit ArenaPlanner(const std::vector<Lifetime> &lifetimes);

  /// Returns the bytes of the arena, or -1 if there would be too many.
  int64_t place(const int64_t *bytes, int64_t *offsets) const;

private:
  /// For each buffer, those that are live at some time when it is.
  std::vector<std::vector<uint32_t>> conflicts;
};

/// Host memory. All models share the idle arenas, so a process has only as many
/// as it has had calls at one time.
class Arena {
public:
  ~Arena();

  /// Null if there is not enough memory.
  static std::unique_ptr<Arena> borrow(int64_t bytes);
  static void giveBack(std::unique_ptr<Arena> arena);
  static void freeIdle();

  char *first = nullptr;

private:
  int64_t capacity = 0;
  /// The calls in a row that have needed only a small part of it.
  int64_t smallCalls = 0;
};

} // namespace tirbridge

/// `ArenaPlanner`, for explanations. `lifetimes` has two words for each buffer.
extern "C" __attribute__((visibility("default"))) int64_t
tirbridge_plan_arena(int64_t count, const int64_t *lifetimes,
                     const int64_t *bytes, int64_t *offsets);

#endif // TIR_RUNTIME_ARENA_H
