// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    transform.tir.compute_at %P, %i : (!op, !op) -> ()
    transform.print %root : !op
    // CHECK: tir.for serial %i
    // CHECK: tir.block "P"
    // CHECK: tir.block "Y"

    %l, %m, %n = transform.tir.get_loops %P : (!op) -> (!op, !op, !op)
    transform.tir.compute_at %Y, %n : (!op, !op) -> ()
    // CHECK: compute_at.mlir:[[@LINE-1]]:{{.*}}error: cannot move block `Y` into loop `ax1`: nothing in the loop reads what the block writes
    transform.yield
  }
}
