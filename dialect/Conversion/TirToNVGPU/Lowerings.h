// The parts of --convert-tir-to-nvgpu, and what --tir-specialize-warps shares.

#ifndef TIR_CONVERSION_TIRTONVGPU_LOWERINGS_H
#define TIR_CONVERSION_TIRTONVGPU_LOWERINGS_H

#include "IR/Tir.h"

#include "mlir/IR/PatternMatch.h"

namespace mlir::tir {

/// A flat shared buffer, under the only name for its memory that `nvgpu` knows.
Value asWorkgroupMemory(OpBuilder &builder, Location loc, Value buffer);

/// The address of an element of a flat shared buffer, as an `index`.
Value emitSharedAddress(OpBuilder &builder, Location loc, Value buffer,
                        Value index);

/// The same as an `!llvm.ptr<3>`.
Value emitSharedPointer(OpBuilder &builder, Location loc, Value buffer,
                        Value index);

/// The coordinates of a tensor copy as PTX has them, the innermost first.
SmallVector<Value> emitCoordinates(OpBuilder &builder, Location loc,
                                   ValueRange coordinates);

/// The position of the thread in its block of `kernel`.
Value emitThreadNumber(OpBuilder &builder, Location loc, Operation *kernel);

LogicalResult lowerLoadMatrix(LoadMatrixOp op, PatternRewriter &rewriter);
LogicalResult lowerMma(MmaOp op, PatternRewriter &rewriter);

} // namespace mlir::tir

#endif // TIR_CONVERSION_TIRTONVGPU_LOWERINGS_H
