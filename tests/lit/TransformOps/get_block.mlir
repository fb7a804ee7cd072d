// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    transform.print %C : !op
    // CHECK: tir.block "C"

    %D = transform.tir.get_block %root {name = "D"} : (!op) -> !op
    // CHECK: get_block.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}no block is named `D`
    transform.yield
  }
}
