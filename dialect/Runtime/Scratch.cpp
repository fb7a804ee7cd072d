// Heap scratch. Each thread keeps a few freed buffers, since fresh pages cost
// a small kernel more than its work does.

#include "Runtime/Failure.h"
#include "Runtime/Pages.h"
#include "Runtime/Runtime.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kMostKeptBuffers = 64;
constexpr size_t kMostKeptBytes = size_t(128) << 20;
/// On small pages, so much would fall unevenly on the sets of a cache.
constexpr size_t kLeastHugeBytes = size_t(256) << 10;

struct ScratchBuffer {
  void *address;
  size_t bytes;
};

struct Scratch {
  ~Scratch() { freeKept(); }

  void freeKept() {
    for (ScratchBuffer buffer : kept)
      std::free(buffer.address);
    kept.clear();
    keptBytes = 0;
  }

  void keep(ScratchBuffer freed) {
    kept.push_back(freed);
    keptBytes += freed.bytes;
    while (kept.size() > kMostKeptBuffers || keptBytes > kMostKeptBytes) {
      std::free(kept.front().address);
      keptBytes -= kept.front().bytes;
      kept.erase(kept.begin());
    }
  }

  std::vector<ScratchBuffer> live, kept;
  size_t keptBytes = 0;
};

thread_local Scratch scratch;

} // namespace

size_t tirbridge::countScratch() { return scratch.live.size(); }

void tirbridge::freeKeptScratch() { scratch.freeKept(); }

void tirbridge::releaseScratch(size_t count) {
  for (; scratch.live.size() > count; scratch.live.pop_back())
    scratch.keep(scratch.live.back());
}

void *_mlir_memref_to_llvm_aligned_alloc(size_t alignment, size_t bytes) {
  Scratch &own = scratch;
  size_t boundary = std::max(alignment, kAlignment);
  bool isHuge = bytes >= kLeastHugeBytes && bytes <= kMostKeptBytes;
  if (isHuge) {
    boundary = std::max<size_t>(boundary, tirbridge::kHugePage);
    bytes = (bytes + boundary - 1) & -boundary;
  }
  auto fits = std::find_if(
      own.kept.rbegin(), own.kept.rend(), [&](ScratchBuffer buffer) {
        return buffer.bytes >= bytes && buffer.bytes / 2 <= bytes &&
               alignment <= kAlignment;
      });
  ScratchBuffer buffer{nullptr, bytes};
  if (fits != own.kept.rend()) {
    buffer = *fits;
    own.keptBytes -= buffer.bytes;
    own.kept.erase(std::next(fits).base());
  } else if (posix_memalign(&buffer.address, boundary,
                            std::max(bytes, kAlignment)) != 0) {
    tirbridge::fail("MemoryError", "cannot allocate %zu bytes of scratch",
                    bytes);
  } else if (isHuge) {
    tirbridge::adviseHugePages(buffer.address, static_cast<int64_t>(bytes));
  }
  own.live.push_back(buffer);
  return buffer.address;
}

void _mlir_memref_to_llvm_free(void *address) {
  Scratch &own = scratch;
  auto found = std::find_if(
      own.live.rbegin(), own.live.rend(),
      [&](ScratchBuffer buffer) { return buffer.address == address; });
  if (found == own.live.rend())
    tirbridge::fail("RuntimeError",
                    "a buffer is freed by a thread that does not hold it");
  own.keep(*found);
  own.live.erase(std::next(found).base());
}
