#include "TransformOps/Scheduler.h"

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <mutex>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace {

std::atomic<mlir::tir::Scheduler> ownScheduler{nullptr};

/// By default that of the environment whose `site-packages` holds this code.
std::string findPython() {
  if (const char *given = std::getenv("TIRBRIDGE_PYTHON"))
    return given;
  Dl_info own{};
  dladdr(&ownScheduler, &own);
  std::filesystem::path library(own.dli_fname);
  return (library.parent_path() / "../../../../bin/python3").lexically_normal();
}

/// A child that answers on its standard input, and ends when that is closed.
class SchedulerProcess {
public:
  std::optional<std::string> ask(std::string request) {
    std::lock_guard<std::mutex> guard(lock);
    // After a fork, the parent's child is not ours to talk to.
    if (owner != getpid() && !start())
      return std::nullopt;
    uint64_t size = request.size();
    if (transfer(&size, sizeof size, true) &&
        transfer(request.data(), size, true) &&
        transfer(&size, sizeof size, false)) {
      std::string answer(size, '\0');
      if (transfer(answer.data(), size, false))
        return answer;
    }
    close(socket);
    waitpid(child, nullptr, 0);
    owner = 0;
    return std::nullopt;
  }

private:
  bool start() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
      return false;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    std::string python = findPython();
    const char *words[] = {python.c_str(), "-P", "-m",
                           "tirbridge.bridges.transform_ops", nullptr};
    int error = posix_spawnp(&child, words[0], &files, nullptr,
                             const_cast<char **>(words), environ);
    posix_spawn_file_actions_destroy(&files);
    close(ends[1]);
    socket = ends[0];
    if (error)
      close(socket);
    else
      owner = getpid();
    return !error;
  }

  bool transfer(void *data, size_t size, bool sends) const {
    for (auto *next = static_cast<char *>(data); size > 0;) {
      ssize_t done = sends ? send(socket, next, size, MSG_NOSIGNAL)
                           : recv(socket, next, size, 0);
      if (done < 0 && errno == EINTR)
        continue;
      if (done <= 0)
        return false;
      next += done;
      size -= done;
    }
    return true;
  }

  std::mutex lock;
  pid_t owner = 0, child = 0;
  int socket = -1;
};

} // namespace

void mlir::tir::setScheduler(Scheduler scheduler) { ownScheduler = scheduler; }

std::optional<std::string> mlir::tir::askScheduler(const std::string &request) {
  if (Scheduler own = ownScheduler)
    if (std::optional<std::string> answer = own(request))
      return answer;
  static SchedulerProcess process;
  return process.ask(request);
}
