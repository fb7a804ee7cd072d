// Stands in for the instructions that early x86-64 CPUs lack.

#ifndef TIR_BINDINGS_OLDCPUS_H
#define TIR_BINDINGS_OLDCPUS_H

#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace tirbridge {

/// Without SSE4.1, rounding to an integer would call the C library for each
/// lane. Without FMA, LLVM would still fuse an `fmuladd` of constants.
void expandMissingInstructions(llvm::Module &module,
                               const llvm::TargetMachine &machine);

} // namespace tirbridge

#endif // TIR_BINDINGS_OLDCPUS_H
