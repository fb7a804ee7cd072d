// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %b = transform.tir.reschedule %i {schedule = "{ C[i, j, k] -> [k] }"} : (!op) -> !op
    %l, %m, %n = transform.tir.get_loops %b : (!op) -> (!op, !op, !op)
    transform.print %root : !op
    // CHECK: tir.for serial %k
    // CHECK: tir.for serial %i

    %c = transform.tir.reschedule %l {schedule = "{ C[k, i, j] -> [-k] }"} : (!op) -> !op
    // CHECK: reschedule.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}swap two accesses
    transform.yield
  }
}
