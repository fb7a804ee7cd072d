// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.set_scope %P {buffer_index = 0, storage_scope = "shared"} : (!op) -> ()
    transform.print %root : !op
    // CHECK: #tir.scope<"shared">

    transform.tir.set_scope %Y {buffer_index = 0, storage_scope = "shared"} : (!op) -> ()
    // CHECK: set_scope.mlir:[[@LINE-1]]:{{.*}}error: cannot set the scope of `Y`: it is a parameter, not scratch
    transform.yield
  }
}
