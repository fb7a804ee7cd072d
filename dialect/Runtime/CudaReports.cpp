// Kernels record failures in host memory that the device maps, so a later call
// finds them with one load, and a captured graph reports like any other launch.

#include "Runtime/CudaReports.h"
#include "Runtime/CudaSession.h"

#include <cstdlib>
#include <cstring>
#include <deque>
#include <unistd.h>

using namespace tirbridge;
using namespace tirbridge::cuda;

namespace {

constexpr size_t kReportsInPage = 4096 / sizeof(KernelFailure);

/// It is never freed: a stream or a graph may outlive the code that it is for.
struct Report {
  KernelFailure *recorded;
  Address mapping;
  std::string checks;

  bool hasFailure() const {
    return __atomic_load_n(&recorded->check, __ATOMIC_ACQUIRE) != 0;
  }

  bool take(Failure &failure, const char *preface) const {
    if (!hasFailure())
      return false;
    failure = describe(*recorded, checks.c_str(), preface);
    __atomic_store_n(&recorded->check, 0, __ATOMIC_RELEASE);
    __atomic_store_n(&recorded->isClaimed, 0, __ATOMIC_RELEASE);
    return true;
  }
};

auto &reports = *new std::deque<Report>;
pid_t owner = 0;

/// The last call of a kernel has no later one to report for it.
void reportAtExit() {
  std::unique_lock<std::mutex> lock(sharedMutex, std::try_to_lock);
  Failure failure;
  // The memory is gone if the driver has shut down, or the device was reset.
  auto findPages = [](const Driver &driver) {
    unsigned type = 0;
    for (size_t at = 0; at < reports.size(); at += kReportsInPage)
      driver.getPointerAttribute(&type, kMemoryType, reports[at].mapping);
  };
  if (!lock || getpid() != owner || !attempt(failure, findPages))
    return;
  for (const Report &report : reports)
    if (report.take(failure, "tirbridge: a GPU kernel failed a check: "))
      std::fprintf(stderr, "%s\n", failure.message);
}

Report &addReport(const Driver &driver, const char *checks) {
  const char *end = checks;
  while (*end)
    end += std::strlen(end) + 1;
  Report report{nullptr, 0, std::string(checks, end)};
  if (reports.size() % kReportsInPage == 0) {
    OutsideCapture outside(driver);
    void *page = nullptr;
    driver.allocateOnHost(&page, kReportsInPage * sizeof(KernelFailure),
                          kPortableAndMapped);
    driver.getMapping(&report.mapping, page, 0);
    report.recorded = static_cast<KernelFailure *>(page);
  } else {
    report.recorded = reports.back().recorded + 1;
    report.mapping = reports.back().mapping + sizeof(KernelFailure);
  }
  *report.recorded = {};
  if (reports.empty()) {
    owner = getpid();
    std::atexit(reportAtExit);
  }
  return reports.emplace_back(std::move(report));
}

} // namespace

Failure cuda::describe(const KernelFailure &recorded, const char *checks,
                       const char *preface) {
  for (int64_t before = std::abs(recorded.check) - 1; before > 0; --before)
    checks += std::strlen(checks) + 1;
  bool isAssertion = recorded.check < 0;
  Failure failure = describeCheck(preface, checks, recorded.index,
                                  isAssertion ? -1 : recorded.extent);
  if (isAssertion)
    failure.kind = "RuntimeError";
  return failure;
}

bool cuda::takeAnyFailure(Failure &failure) {
  std::lock_guard<std::mutex> lock(sharedMutex);
  for (const Report &report : reports)
    if (report.take(failure, "a GPU kernel failed a check: "))
      return true;
  return false;
}

void *tirbridge_cuda_report(void **state, const char *checks) {
  Failure failure;
  bool hasFailed = false;
  Address mapping = 0;
  orFail([&](const Driver &driver) {
    std::unique_lock<std::mutex> lock(sharedMutex);
    if (!*state)
      *state = &addReport(driver, checks);
    const Report &report = *static_cast<Report *>(*state);
    mapping = report.mapping;
    if (!report.hasFailure() || isCapturing(driver))
      return;
    // Or the same launch might record another failure, and be reported twice.
    lock.unlock();
    OutsideCapture outside(driver);
    driver.synchronize(session.stream);
    lock.lock();
    hasFailed = report.take(
        failure,
        "this call did not run, since an earlier one failed a check: ");
  });
  if (hasFailed)
    fail(failure.kind, "%s", failure.message);
  return reinterpret_cast<void *>(mapping);
}
