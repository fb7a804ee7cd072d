// RUN: %schedule %S/Inputs/bytes.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %b = transform.tir.auto_tensorize %C {target = "cpu -mtriple=aarch64-linux-gnu -mattr=+dotprod"}
        : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.tensorized

    %c = transform.tir.auto_tensorize %b {intrin = "none"} : (!op) -> !op
    // CHECK: auto_tensorize.mlir:[[@LINE-1]]:{{.*}}error: no instruction is registered as 'none'
    transform.yield
  }
}
