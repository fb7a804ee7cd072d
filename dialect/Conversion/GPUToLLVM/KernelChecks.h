// Lowers the assertions in kernels to reports that the host reads.

#ifndef TIR_CONVERSION_GPUTOLLVM_KERNELCHECKS_H
#define TIR_CONVERSION_GPUTOLLVM_KERNELCHECKS_H

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {

/// Whether the host waits for a kernel, or finds its failure in a later call.
enum class Reporting { AtOnce, Later };

struct KernelChecks {
  /// Each ends in a zero byte, and none is empty.
  std::string messages;
  /// The kernels that now take a `KernelFailure` as their first argument.
  llvm::StringMap<Reporting> kernels;
};

KernelChecks lowerKernelChecks(gpu::GPUModuleOp module, bool isDebugging);

} // namespace mlir::tir

#endif // TIR_CONVERSION_GPUTOLLVM_KERNELCHECKS_H
