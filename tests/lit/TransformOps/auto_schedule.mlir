// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %f = transform.tir.auto_schedule %root {target = "gpusim"} : (!op) -> !op
    transform.print %root : !op
    // CHECK: thread_binding "threadIdx.x"

    %g = transform.tir.auto_schedule %root {sizes = {n = [1, 64]}} : (!op) -> !op
    // CHECK: auto_schedule.mlir:[[@LINE-1]]:{{.*}}error: no symbolic size is named 'n'; the program has none
    transform.yield
  }
}
