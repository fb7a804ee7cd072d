// LLVM's remarks on loops that stay scalar, or that spill registers.

#ifndef TIR_BINDINGS_REMARKS_H
#define TIR_BINDINGS_REMARKS_H

#include "llvm/IR/LLVMContext.h"

namespace tirbridge {

/// Appends them to `text`, in the form that `emitCode` describes.
void collectRemarks(llvm::LLVMContext &context, std::string &text);

} // namespace tirbridge

#endif // TIR_BINDINGS_REMARKS_H
