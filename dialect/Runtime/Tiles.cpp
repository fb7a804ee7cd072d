// Linux kills a process that uses the tile registers of AMX without asking.

#include "Runtime/Failure.h"
#include "Runtime/Runtime.h"

#include <atomic>
#include <cerrno>
#include <cstring>

#include <sys/syscall.h>
#include <unistd.h>

void tirbridge_request_tiles() {
#if defined(__x86_64__)
  // The permission holds for all threads, and for a forked child.
  static std::atomic<bool> isGranted{false};
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  if (isGranted)
    return;
  if (syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0)
    tirbridge::fail("RuntimeError",
                    "the kernel uses AMX, which Linux does not allow here: %s",
                    std::strerror(errno));
  isGranted = true;
#endif
}
