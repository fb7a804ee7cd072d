// RUN: %schedule %S/Inputs/view.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %b = transform.tir.infer_blocks %root : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.for serial %i
    // CHECK: tir.block "Y"

    %c, %d = transform.tir.infer_blocks %root : (!op) -> (!op, !op)
    // CHECK: infer_blocks.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}gives 0 handles here, not 2
    transform.yield
  }
}
