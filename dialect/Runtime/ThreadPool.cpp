// The threads that run parallel loops. OpenMP would not do: GCC's runtime hangs
// in a forked child, and cannot be given a set of cores for one call.

#include "Runtime/ThreadPool.h"
#include "Runtime/Cores.h"
#include "Runtime/Failure.h"
#include "Runtime/Runtime.h"
#include "Runtime/Signals.h"
#include "Runtime/Workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <map>
#include <mutex>
#include <pthread.h>
#include <sched.h>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

using namespace tirbridge;

namespace {

constexpr int kMostThreads = 1024;
/// How long an idle worker polls before it sleeps.
constexpr auto kPollTime = std::chrono::microseconds(200);

struct Job {
  /// Takes ranges until none is left. They shrink, so threads end together.
  void work() {
    Failure own;
    auto takeRanges = [](const void *data) {
      Job &job = *static_cast<Job *>(const_cast<void *>(data));
      int64_t first = job.next.load();
      while (first < job.count) {
        int64_t end = first + 1 + (job.count - first - 1) / (2 * job.threads);
        if (!job.next.compare_exchange_weak(first, end))
          continue;
        job.task(job.closure, first, end);
        first = job.next.load();
      }
    };
    if (runGuarded(takeRanges, this, own))
      return;
    next = count;
    if (!failed.exchange(true))
      failure = own;
  }

  Task task;
  void *closure;
  int64_t count;
  int threads;
  bool isForMainThread = servesMainThread();
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  Failure failure;
};

/// Never destroyed, since a daemon thread may use it as the process ends.
class Pool {
public:
  explicit Pool(Cores cores) : cores(std::move(cores)) {}

  /// A caller that finds the pool in use does its job alone.
  void run(Job &job) {
    if (busy.exchange(true))
      return job.work();
    grow(job.threads - 1);
    current = &job;
    helpers = 0;
    {
      std::lock_guard<std::mutex> lock(mutex);
      wanted = job.threads - 1;
      ++round;
    }
    wakeUp.notify_all();
    job.work();
    // Workers that have not woken yet are not waited for.
    unsigned yields = 0;
    for (int none = 0; !helpers.compare_exchange_weak(none, kClosed);
         none = 0) {
      std::this_thread::yield();
      if (++yields % kYieldsBetweenSignals == 0)
        checkSignals();
    }
    busy = false;
  }

  void stopIfIdle() {
    if (busy.exchange(true))
      return;
    {
      std::lock_guard<std::mutex> lock(mutex);
      isStopping = true;
    }
    wakeUp.notify_all();
    for (; !workers.empty(); workers.pop_back())
      workers.back().join();
    isStopping = false;
    busy = false;
  }

private:
  static constexpr int kClosed = -1, kYieldsBetweenSignals = 64;

  void grow(size_t count) {
    if (workers.size() >= count)
      return;
    // A new thread would have the caller's cores, and that may have only one.
    Cores places = cores.empty() ? listUsableCores() : cores;
    try {
      while (workers.size() < count) {
        workers.emplace_back(&Pool::serve, this, workers.size(), round.load());
        moveTo(places, workers.back().native_handle());
      }
    } catch (const std::system_error &) {
      // The threads that exist share the work.
    }
  }

  void serve(int position, uint64_t seen) {
    auto hasWork = [&] {
      return isStopping || (round != seen && position < wanted);
    };
    while (true) {
      auto deadline = std::chrono::steady_clock::now() + kPollTime;
      while (!hasWork() && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
      if (!hasWork()) {
        std::unique_lock<std::mutex> lock(mutex);
        wakeUp.wait(lock, hasWork);
      }
      if (isStopping)
        return;
      seen = round;
      int present = helpers;
      while (present != kClosed &&
             !helpers.compare_exchange_weak(present, present + 1)) {
      }
      if (present == kClosed)
        continue;
      setServesMainThread(current->isForMainThread);
      current->work();
      --helpers;
    }
  }

  const Cores cores;
  std::vector<std::thread> workers;
  Job *current = nullptr;
  std::atomic<bool> busy{false}, isStopping{false};
  std::atomic<int> helpers{kClosed}, wanted{0};
  std::atomic<uint64_t> round{0};
  std::mutex mutex;
  std::condition_variable wakeUp;
};

struct Pools {
  Pool &get(const Cores &cores) {
    std::lock_guard<std::mutex> lock(mutex);
    return byCores.try_emplace(cores, cores).first->second;
  }

  std::mutex mutex;
  std::map<Cores, Pool> byCores;
};

/// A forked child has none of the workers, and may hold their locks, so it
/// abandons the pools.
Pools *pools = [] {
  pthread_atfork(nullptr, nullptr, [] { pools = new Pools; });
  return new Pools;
}();

std::atomic<int> threadCount{0};
thread_local int ownThreadCount = 0;
thread_local Cores chosenCores;

int getDefaultThreadCount() {
  const char *text = std::getenv("OMP_NUM_THREADS");
  long count = text ? std::strtol(text, nullptr, 10) : 0;
  if (count < 1)
    count = tirbridge_count_cores();
  return static_cast<int>(std::clamp<long>(count, 1, kMostThreads));
}

} // namespace

int tirbridge::exchangeOwnThreadCount(int count) {
  return std::exchange(ownThreadCount, std::clamp(count, 0, kMostThreads));
}

void tirbridge_set_num_threads(int32_t count) {
  threadCount = std::clamp(count, 1, kMostThreads);
}

int32_t tirbridge_get_num_threads() {
  if (threadCount == 0)
    threadCount = getDefaultThreadCount();
  return threadCount;
}

void tirbridge_release() {
  freeKeptScratch();
  stopIdleWorkers();
  std::lock_guard<std::mutex> lock(pools->mutex);
  for (auto &entry : pools->byCores)
    entry.second.stopIfIdle();
}

void tirbridge_use_cores(const int32_t *cores, int32_t count) {
  // The caller takes its share of each loop, so it moves too.
  thread_local cpu_set_t original;
  if (chosenCores.empty() && count > 0)
    sched_getaffinity(0, sizeof original, &original);
  else if (!chosenCores.empty() && count == 0)
    sched_setaffinity(0, sizeof original, &original);
  chosenCores.assign(cores, cores + count);
  if (count > 0)
    moveTo(chosenCores);
}

void tirbridge_parallel_for(Task task, void *closure, int64_t count) {
  int threads = !chosenCores.empty() ? static_cast<int>(chosenCores.size())
                : ownThreadCount > 0 ? ownThreadCount
                                     : tirbridge_get_num_threads();
  if (threads == 1 || count <= 1)
    return task(closure, 0, count);
  Job job;
  job.task = task;
  job.closure = closure;
  job.count = count;
  job.threads = static_cast<int>(std::min<int64_t>(threads, count));
  pools->get(chosenCores).run(job);
  if (job.failed)
    fail(job.failure.kind, "%s", job.failure.message);
}
