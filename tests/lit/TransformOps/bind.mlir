// RUN: %schedule %S/Inputs/wave.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %A = transform.tir.get_block %root {name = "A"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %A : (!op) -> (!op, !op)
    transform.tir.bind %j {thread_axis = "threadIdx.x"} : (!op) -> ()
    transform.print %root : !op
    // CHECK: thread_binding "threadIdx.x" %j

    transform.tir.bind %i {thread_axis = "blockIdx.x"} : (!op) -> ()
    // CHECK: bind.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}reads A[
    transform.yield
  }
}
