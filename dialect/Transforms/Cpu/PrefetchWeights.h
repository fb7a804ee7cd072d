// Fetches the packed weights of register tiles ahead of their use.

#ifndef TIR_TRANSFORMS_CPU_PREFETCHWEIGHTS_H
#define TIR_TRANSFORMS_CPU_PREFETCHWEIGHTS_H

#include "IR/Tir.h"

namespace mlir::tir {

/// Loops that already have prefetches are left alone.
void prefetchWeights(Operation *root);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_CPU_PREFETCHWEIGHTS_H
