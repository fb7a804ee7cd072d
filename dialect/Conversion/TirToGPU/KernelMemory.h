// Turns scratch into the allocations of the gpu and memref dialects.

#ifndef TIR_CONVERSION_TIRTOGPU_KERNELMEMORY_H
#define TIR_CONVERSION_TIRTOGPU_KERNELMEMORY_H

#include "IR/Tir.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// Lowers the scratch at the top of `kernel` and inside it, and gives the bytes
/// of dynamic shared memory to launch it with, or null. That is computed at the
/// insertion point, from what `hostValues` maps the kernel's values to.
FailureOr<Value> lowerKernelScratch(RewriterBase &rewriter,
                                    gpu::GPUFuncOp kernel,
                                    const IRMapping &hostValues, StringRef arch,
                                    int64_t mostSharedBytes);

/// A global lies in host memory. This gives each function of `module` a device
/// copy of those that it reads.
LogicalResult copyGlobalsToDevice(RewriterBase &rewriter, ModuleOp module);

/// Turns scratch on the host into device memory, from first use to last.
LogicalResult lowerHostScratch(RewriterBase &rewriter, AllocOp alloc);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTOGPU_KERNELMEMORY_H
