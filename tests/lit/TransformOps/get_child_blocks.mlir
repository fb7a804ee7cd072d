// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P, %Y = transform.tir.get_child_blocks %root : (!op) -> (!op, !op)
    transform.print %Y : !op
    // CHECK: tir.block "Y"

    %a, %b, %c = transform.tir.get_child_blocks %root : (!op) -> (!op, !op, !op)
    // CHECK: get_child_blocks.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}gives 2 handles here, not 3
    transform.yield
  }
}
