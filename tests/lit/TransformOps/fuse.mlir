// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %f = transform.tir.fuse %i, %j : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.for serial %i_j_fused

    %g = transform.tir.fuse %k, %f : (!op, !op) -> !op
    // CHECK: fuse.mlir:[[@LINE-1]]:{{.*}}error: cannot fuse loop `k`, loop `i_j_fused`: loop `i_j_fused` is not directly inside loop `k`
    transform.yield
  }
}
