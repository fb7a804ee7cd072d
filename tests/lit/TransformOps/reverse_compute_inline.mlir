// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.reverse_compute_inline %Y : (!op) -> ()
    transform.print %root : !op
    // CHECK: tir.block "P"
    // CHECK: arith.mulf
    // CHECK: arith.addf

    transform.tir.reverse_compute_inline %P : (!op) -> ()
    // CHECK: reverse_compute_inline.mlir:[[@LINE-1]]:{{.*}}error: cannot inline block `P` into its producer: no earlier statement writes what it reads
    transform.yield
  }
}
