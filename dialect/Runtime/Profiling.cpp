#include "Runtime/Runtime.h"

#include <chrono>
#include <utility>

namespace {

constexpr int64_t kSizeTag = -1;

thread_local struct {
  int64_t *events = nullptr;
  int64_t capacity = 0, count = 0;
} recording;

} // namespace

int64_t tirbridge_record(int64_t *events, int64_t capacity) {
  recording.events = events;
  recording.capacity = capacity;
  return std::exchange(recording.count, 0);
}

void tirbridge_mark(int64_t tag, int64_t size) {
  if (recording.count == recording.capacity)
    return;
  std::chrono::nanoseconds now =
      std::chrono::steady_clock::now().time_since_epoch();
  int64_t *event = recording.events + 2 * recording.count++;
  event[0] = tag;
  event[1] = tag == kSizeTag ? size : now.count();
}
