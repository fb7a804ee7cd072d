// Helps LLVM's back ends to move elements of 8 and 16 bits in whole vectors.

#ifndef TIR_BINDINGS_NARROWACCESSES_H
#define TIR_BINDINGS_NARROWACCESSES_H

#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace tirbridge {

/// Runs after LLVM's pipeline, which would undo it.
void lowerNarrowAccesses(llvm::Function &function,
                         const llvm::TargetMachine &machine);

} // namespace tirbridge

#endif // TIR_BINDINGS_NARROWACCESSES_H
