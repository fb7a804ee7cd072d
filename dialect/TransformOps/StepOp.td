// What the ops `transform.tir.*` share. `declare.py` writes one for each step.

include "mlir/Dialect/Transform/IR/TransformDialect.td"
include "mlir/Dialect/Transform/Interfaces/TransformInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tir_StepOp<string name>
    : Op<Transform_Dialect, "tir." # name,
         [TransformOpInterface, MemoryEffectsOpInterface]> {
  let cppNamespace = "::mlir::tir::steps";
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::mlir::TypeRange":$types, "::mlir::ValueRange":$operands,
                                 "::llvm::ArrayRef<::mlir::NamedAttribute>":$attributes), [{
    $_state.addTypes(types);
    $_state.addOperands(operands);
    $_state.addAttributes(attributes);
  }]>];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    DiagnosedSilenceableFailure apply(transform::TransformRewriter &,
                                      transform::TransformResults &results,
                                      transform::TransformState &state) {
      return applyStep(getOperation(), results, state);
    }
    void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
      getStepEffects(getOperation(), effects);
    }
  }];
  let extraClassDefinition = [{
    LogicalResult $cppClass::verify() { return verifyStep(getOperation()); }
  }];
}
