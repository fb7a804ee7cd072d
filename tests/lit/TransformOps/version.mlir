// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %v = transform.tir.version %P, %Y {size = "n", bounds = [4]} : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: scf.if
    // CHECK: } else {

    %w = transform.tir.version %Y {size = "m", bounds = [4]} : (!op) -> !op
    // CHECK: version.mlir:[[@LINE-1]]:{{.*}}error: cannot make versions of block `Y`: no size is named 'm'; the function has `n`
    transform.yield
  }
}
