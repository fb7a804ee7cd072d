// Scales by a power of two in one instruction.

#ifndef TIR_BINDINGS_SCALINGS_H
#define TIR_BINDINGS_SCALINGS_H

#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace tirbridge {

/// On AVX-512, the two products and the integer steps that end `exp` become
/// `vscalefps`, which rounds as they do. This must run before LLVM's passes
/// have reshaped them.
void useScaleInstructions(llvm::Function &function,
                          const llvm::TargetMachine &machine);

} // namespace tirbridge

#endif // TIR_BINDINGS_SCALINGS_H
