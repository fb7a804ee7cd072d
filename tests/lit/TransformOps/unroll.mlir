// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    transform.tir.unroll %k : (!op) -> ()
    transform.print %root : !op
    // CHECK: tir.for unrolled %k

    transform.tir.unroll %C : (!op) -> ()
    // CHECK: unroll.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a loop
    transform.yield
  }
}
