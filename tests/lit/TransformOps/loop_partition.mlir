// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %a, %b = transform.tir.loop_partition %j {factors = [1, unit]} : (!op) -> (!op, !op)
    transform.print %root : !op
    // CHECK: tir.for serial %j_0
    // CHECK: tir.for serial %j_1

    %c, %d = transform.tir.loop_partition %i {factors = [5, 5]} : (!op) -> (!op, !op)
    // CHECK: loop_partition.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}give 10 iterations
    transform.yield
  }
}
