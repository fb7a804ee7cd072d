// Which threads share each scratch buffer.

#ifndef TIR_TRANSFORMS_GPU_SCRATCHSCOPES_H
#define TIR_TRANSFORMS_GPU_SCRATCHSCOPES_H

#include "IR/Tir.h"

namespace mlir::tir {

/// Makes the scope and the shape of each allocation in a kernel say what its
/// place among the bound loops says, since unification forgets that place.
void settleSharing(Operation *root);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_GPU_SCRATCHSCOPES_H
