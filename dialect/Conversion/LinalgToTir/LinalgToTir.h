// The steps of --convert-linalg-to-tir.

#ifndef TIR_CONVERSION_LINALGTOTIR_LINALGTOTIR_H
#define TIR_CONVERSION_LINALGTOTIR_LINALGTOTIR_H

#include "IR/Tir.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::tir::from_linalg {

// DecomposeLinalg.cpp

/// Upstream's passes are named by their flags, since not all are linked.
OpPassManager parseModulePipeline(StringRef pipeline);

// Tensors.cpp

/// Stops computing the results of a `linalg.generic` that nothing uses.
LogicalResult dropDeadResults(func::FuncOp function);

/// Makes inputs read-only, and gives each op a destination of its own.
void prepareTensors(func::FuncOp function);

/// A result, and the parameter that stands for it.
struct Output {
  BlockArgument parameter;
  SmallVector<Value> sizes;
};

/// Adds a parameter for each result, and computes the result in it.
FailureOr<SmallVector<Output>> moveResultsToParameters(func::FuncOp function);

// Reshapes.cpp

/// Asserts that each reshape keeps the number of elements. Upstream's folders
/// take that for granted, so this comes before them.
void checkReshapes(func::FuncOp function);

/// A dynamic size of the result, from where its shape was stored if possible.
Value getReshapedSize(memref::ReshapeOp op, int64_t axis);

Value createReshape(OpBuilder &builder, Location loc, MemRefType type,
                    Value source, ArrayRef<OpFoldResult> sizes);

/// Replaces the loads from the shapes of reshapes by what was stored there.
void forwardShapes(func::FuncOp function);

/// Erases the reshapes that nothing uses, with the stores to their shapes.
void eraseReshapes(func::FuncOp function);

// SimplifySizes.cpp

/// Computes each size once, as an `index`, and erases the assertions about
/// sizes that always hold.
void simplifySizes(func::FuncOp function);

/// Turns `n == 1 ? 0 : i` into `i`, where `i` counts up to `n`.
void dropIdleBroadcasts(func::FuncOp function);

// Views.cpp

/// The size of an axis, in terms of allocations and parameters. It is available
/// wherever `buffer` is.
Value getSize(Value buffer, int64_t axis);

/// Those of a constant global, and null for any other buffer.
ElementsAttr getConstantElements(Value buffer);

/// Builds `expr` with the divisions that the analysis reads.
Value expand(OpBuilder &builder, Location loc, AffineExpr expr, ValueRange dims,
             ValueRange symbols = {});

/// Turns affine index arithmetic into `arith`.
void expandIndices(func::FuncOp function);

/// Makes each load and store name a whole buffer.
void foldViews(func::FuncOp function);

// Sizes.cpp

/// States every dynamic size of a parameter, and ties those that must be equal.
LogicalResult tieSizes(func::FuncOp function, ArrayRef<Output> outputs);

/// Asserts that each slice is large enough for the structured op that takes it,
/// and that each load and store is inside its view. Once those are folded, only
/// the bounds of the whole buffer are left to check.
void checkSlices(func::FuncOp function);

/// Erases the assertions about elements that the loops around them prove.
void eraseProvedChecks(func::FuncOp function);

/// Moves the sizes that turned out constant into the types.
void refineTypes(func::FuncOp function);

// Blocks.cpp

/// The extent of each loop: the size of an axis that it alone indexes.
SmallVector<Value> getExtents(linalg::LinalgOp op);

/// Turns structured ops into blocks, and allocations into scratch.
void buildBlocks(func::FuncOp function);

} // namespace mlir::tir::from_linalg

#endif // TIR_CONVERSION_LINALGTOTIR_LINALGTOTIR_H
