// Passes on the tiles that instructions take. Passes.td documents them.

#ifndef TIR_TRANSFORMS_TILES_PASSES_H
#define TIR_TRANSFORMS_TILES_PASSES_H

#include "Transforms/Common/Passes.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Tiles/Passes.h.inc"

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_TILES_PASSES_H
