// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %P : (!op) -> (!op, !op)
    transform.tir.reverse_compute_at %Y, %i : (!op, !op) -> ()
    transform.print %root : !op
    // CHECK: tir.block "P"
    // CHECK: tir.for serial %ax0
    // CHECK: tir.block "Y"

    transform.tir.reverse_compute_at %P, %j : (!op, !op) -> ()
    // CHECK: reverse_compute_at.mlir:[[@LINE-1]]:{{.*}}error: cannot move block `P` into loop `j`: the loop holds nothing else
    transform.yield
  }
}
