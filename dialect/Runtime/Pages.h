// Huge pages, which spare a kernel faults and misses of the TLB.

#ifndef TIR_RUNTIME_PAGES_H
#define TIR_RUNTIME_PAGES_H

#include <cstdint>
#include <sys/mman.h>

namespace tirbridge {

constexpr int64_t kHugePage = int64_t(2) << 20;

/// Asks for those that lie wholly within these bytes.
inline void adviseHugePages(void *first, int64_t bytes) {
  int64_t skipped = -reinterpret_cast<intptr_t>(first) & (kHugePage - 1);
  if (int64_t whole = (bytes - skipped) & -kHugePage; whole > 0)
    madvise(static_cast<char *>(first) + skipped, whole, MADV_HUGEPAGE);
}

} // namespace tirbridge

#endif // TIR_RUNTIME_PAGES_H
