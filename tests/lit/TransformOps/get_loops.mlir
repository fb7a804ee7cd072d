// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    transform.print %k : !op
    // CHECK: tir.for serial %k

    %l = transform.tir.get_loops %k : (!op) -> !op
    // CHECK: get_loops.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a block
    transform.yield
  }
}
