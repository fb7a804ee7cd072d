// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %j0, %j1 = transform.tir.split %j {factors = [unit, 4]} : (!op) -> (!op, !op)
    transform.print %root : !op
    // CHECK: tir.for serial %j_0
    // CHECK: tir.for serial %j_1

    %k0, %k1 = transform.tir.split %k {factors = [2, 4]} : (!op) -> (!op, !op)
    // CHECK: split.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}give 8 iterations, but it has 12
    transform.yield
  }
}
