// A function as a step has rewritten it, before it takes the old one's place.

#ifndef TIR_TRANSFORMOPS_REVISION_H
#define TIR_TRANSFORMOPS_REVISION_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Transform/Utils/DiagnosedSilenceableFailure.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::tir {

struct StepRequest {
  StringRef name;
  DictionaryAttr arguments;
  /// The ops of each handle that lie in the function.
  SmallVector<SmallVector<Operation *>> operands;
  unsigned resultCount = 0;
};

/// The public functions with a body in `root`, or the one around it.
SmallVector<func::FuncOp> findFunctions(Operation *root);

class Revision {
public:
  /// `module` has the symbols that `function` uses. An op that `isWanted` stays
  /// the same object if the step keeps it, as each loop and each block does.
  Revision(func::FuncOp function, Operation *module,
           function_ref<bool(Operation *)> isWanted);

  /// Changes nothing. A refusal is silenceable, and is reported at `loc`.
  DiagnosedSilenceableFailure prepare(const StepRequest &request, Location loc);

  /// Returns the function as it was, which holds the ops that are gone.
  /// `replace` hears of each block argument and upstream loop that has an heir.
  /// A symbol that loses its last user goes too, unless a walk may be at it.
  OwningOpRef<func::FuncOp>
  install(function_ref<void(Value, Value)> replaceValue,
          function_ref<void(Operation *, Operation *)> replaceOp,
          bool keepsSymbols = false);

  /// After `prepare`: a field of the scheduler's answer, or null.
  Attribute getField(StringRef name) const;

  /// After `install`.
  SmallVector<Operation *> getResult(unsigned position) const;

private:
  OwningOpRef<ModuleOp> isolate();
  void installSymbols(func::FuncOp revised);

  func::FuncOp function;
  Operation *module;
  /// An op's id is minus its place here, counted from 1. The function's is 0.
  SmallVector<Operation *> known;
  /// What the function uses, as it was sent and as it is in the module.
  OwningOpRef<ModuleOp> sent;
  SmallVector<Operation *> used;
  OwningOpRef<ModuleOp> answer;
  DenseMap<int64_t, Operation *> heirs;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMOPS_REVISION_H
