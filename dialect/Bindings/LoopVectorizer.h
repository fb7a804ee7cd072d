// Passes that prepare loops for LLVM's vectorizer, or keep it away from them.

#ifndef TIR_BINDINGS_LOOPVECTORIZER_H
#define TIR_BINDINGS_LOOPVECTORIZER_H

#include "llvm/Passes/PassBuilder.h"

namespace tirbridge {

bool hasVectors(llvm::BasicBlock *block);

/// While the pipeline runs, `hasTangledLoop` says whether the latest function
/// has a loop that would take the vectorizer too long.
void guideLoopVectorizer(llvm::PassBuilder &builder, bool isGpu,
                         bool *hasTangledLoop);

} // namespace tirbridge

#endif // TIR_BINDINGS_LOOPVECTORIZER_H
