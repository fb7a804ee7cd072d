// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %t = transform.tir.tile %i, %j {sizes = [4, 4]} : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: %i_0
    // CHECK: %j_0
    // CHECK: %i_1
    // CHECK: %j_1

    %u = transform.tir.tile %k {sizes = [0]} : (!op) -> !op
    // CHECK: tile.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}a size must be an integer from 1
    transform.yield
  }
}
