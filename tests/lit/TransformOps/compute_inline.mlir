// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.compute_inline %P : (!op) -> ()
    transform.print %root : !op
    // CHECK: tir.block "Y"
    // CHECK: arith.mulf

    transform.tir.compute_inline %Y : (!op) -> ()
    // CHECK: compute_inline.mlir:[[@LINE-1]]:{{.*}}error: cannot inline block `Y`: it writes the parameter `Y`, which the caller can see
    transform.yield
  }
}
