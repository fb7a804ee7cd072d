// RUN: %schedule %S/Inputs/softmax.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %M = transform.tir.get_block %root {name = "M"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %l = transform.tir.fuse_reductions %M, %Y {factor = 8} : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: math.exp
    // CHECK: math.exp

    %m = transform.tir.fuse_reductions %root {factor = 8} : (!op) -> !op
    // CHECK: fuse_reductions.mlir:[[@LINE-1]]:{{.*}}error: cannot fuse_reductions: expected a list of a maximum and its sums, but got [<block 0 of f>]
    transform.yield
  }
}
