// RUN: %schedule %S/Inputs/wave.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %A = transform.tir.get_block %root {name = "A"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %A : (!op) -> (!op, !op)
    transform.tir.parallel %j : (!op) -> ()
    transform.print %root : !op
    // CHECK: tir.for parallel %j

    transform.tir.parallel %i : (!op) -> ()
    // CHECK: parallel.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}reads A[
    // CHECK-DAG: wave.mlir:{{.*}}note: write
    // CHECK-DAG: wave.mlir:{{.*}}note: read
    transform.yield
  }
}
