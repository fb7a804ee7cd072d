// Reaches the steps of a schedule, which are Python.

#ifndef TIR_TRANSFORMOPS_SCHEDULER_H
#define TIR_TRANSFORMOPS_SCHEDULER_H

#include <optional>
#include <string>

namespace mlir::tir {

/// From the bytecode of a request to that of its answer. It gives nothing on a
/// thread that cannot run Python.
using Scheduler = std::optional<std::string> (*)(const std::string &request);

/// A process that has Python answers for itself, with the instructions that it
/// has registered. Any other starts a Python of its own.
void setScheduler(Scheduler scheduler);

/// Gives nothing if no Python with tirbridge can be started.
std::optional<std::string> askScheduler(const std::string &request);

} // namespace mlir::tir

#endif // TIR_TRANSFORMOPS_SCHEDULER_H
