// RUN: %schedule %S/Inputs/bytes.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op)
    %b = transform.tir.tensorize %j {tensor_intrin = "arm.sdot"} : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.tensorized

    %c = transform.tir.tensorize %b {tensor_intrin = "none"} : (!op) -> !op
    // CHECK: tensorize.mlir:[[@LINE-1]]:{{.*}}error: no instruction is registered as 'none'
    transform.yield
  }
}
