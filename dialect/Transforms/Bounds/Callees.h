// Lets a function check what its callees require, before it writes anything.

#ifndef TIR_TRANSFORMS_BOUNDS_CALLEES_H
#define TIR_TRANSFORMS_BOUNDS_CALLEES_H

#include "Transforms/Bounds/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::tir {

/// The functions that the program calls, as they are before they get checks.
class Callees {
public:
  explicit Callees(Operation *root);

  bool contains(func::FuncOp function) const {
    return copies.contains(function.getSymNameAttr());
  }

  /// Puts a copy of its callee's body after each call in `function`, and so on
  /// for the calls in those. Erases them once `visit` has seen their top ops.
  void expand(func::FuncOp function,
              function_ref<void(ArrayRef<Operation *>)> visit);

private:
  void copyAfter(func::CallOp call);

  DenseMap<StringAttr, OwningOpRef<func::FuncOp>> copies;
  /// The callees that are being copied.
  DenseSet<StringAttr> open;
  int64_t budget = 0;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_BOUNDS_CALLEES_H
