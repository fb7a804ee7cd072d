// Converts 4-bit integers to floats by a table in a register.

#ifndef TIR_BINDINGS_NIBBLETABLES_H
#define TIR_BINDINGS_NIBBLETABLES_H

#include "llvm/IR/Function.h"
#include "llvm/Target/TargetMachine.h"

namespace tirbridge {

/// On AVX-512, `float(x & 15) - 8` and its like become one `vpermps`, which
/// reads only the low four bits of each lane. The table holds the same values.
void lookUpNibbles(llvm::Function &function,
                   const llvm::TargetMachine &machine);

} // namespace tirbridge

#endif // TIR_BINDINGS_NIBBLETABLES_H
