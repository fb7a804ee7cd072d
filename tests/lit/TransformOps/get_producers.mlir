// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    %p = transform.tir.get_producers %Y : (!op) -> !op
    transform.print %p : !op
    // CHECK: tir.block "P"

    %q = transform.tir.get_producers %i : (!op) -> !op
    // CHECK: get_producers.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a block
    transform.yield
  }
}
