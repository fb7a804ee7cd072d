// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    %p, %q = transform.tir.get_loops %P : (!op) -> (!op, !op)
    %m = transform.tir.merge %p, %i {shifts = [0, 2]} : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.for serial %i_m
    // CHECK: tir.block "P"
    // CHECK: tir.block "Y"

    %n = transform.tir.merge %q, %j {shifts = [0, -1]} : (!op, !op) -> !op
    // CHECK: merge.mlir:[[@LINE-1]]:{{.*}}error: cannot merge loop `j`, loop `j`: iteration j=0 of `Y` reads P[2, 0], which iteration j=0 of `P` writes
    transform.yield
  }
}
