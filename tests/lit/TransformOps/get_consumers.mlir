// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    %c = transform.tir.get_consumers %P : (!op) -> !op
    transform.print %c : !op
    // CHECK: tir.block "Y"

    %q = transform.tir.get_consumers %i : (!op) -> !op
    // CHECK: get_consumers.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a block
    transform.yield
  }
}
