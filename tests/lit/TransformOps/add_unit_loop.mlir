// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %u = transform.tir.add_unit_loop %C : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.for serial %u

    %v = transform.tir.add_unit_loop %root : (!op) -> !op
    // CHECK: add_unit_loop.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}is the whole function
    transform.yield
  }
}
