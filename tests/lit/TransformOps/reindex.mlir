// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %r = transform.tir.reindex %Y {buffer = "P", subscript = 1} : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "P_reindex"

    %s = transform.tir.reindex %Y {buffer = "X"} : (!op) -> !op
    // CHECK: reindex.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}has no buffer
    transform.yield
  }
}
