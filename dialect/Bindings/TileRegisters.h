// Keeps the operands of AMX instructions in tile registers.

#ifndef TIR_BINDINGS_TILEREGISTERS_H
#define TIR_BINDINGS_TILEREGISTERS_H

#include "llvm/IR/Function.h"

namespace tirbridge {

/// Replaces the casts between vectors and whole tiles by loads, stores and phis
/// of tiles. LLVM would send a sum that starts from memory through the stack in
/// each iteration.
void keepTilesInRegisters(llvm::Function &function);

} // namespace tirbridge

#endif // TIR_BINDINGS_TILEREGISTERS_H
