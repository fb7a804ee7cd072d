// RUN: %schedule %S/Inputs/padded.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %Z = transform.tir.get_block %root {name = "Z"} : (!op) -> !op
    transform.tir.unflatten %Z : (!op) -> ()
    %i, %j = transform.tir.get_loops %Z : (!op) -> (!op, !op)
    transform.print %root : !op
    // CHECK: tir.for serial %i_0
    // CHECK: tir.for serial %i_1
    // CHECK: tir.block "Z"

    transform.tir.unflatten %i : (!op) -> ()
    // CHECK: unflatten.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a block
    transform.yield
  }
}
