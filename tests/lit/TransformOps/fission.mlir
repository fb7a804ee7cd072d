// RUN: %schedule %S/Inputs/shared.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %S = transform.tir.get_block %root {name = "S"} : (!op) -> !op
    %X = transform.tir.get_block %root {name = "X"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i = transform.tir.get_loops %Y : (!op) -> !op
    %cycle = transform.merge_handles %S, %X : !op
    %a, %b = transform.tir.fission %i, %cycle, %Y : (!op, !op, !op) -> (!op, !op)
    transform.print %root : !op
    // CHECK: tir.block "X"
    // CHECK: tir.for serial %i
    // CHECK: tir.block "Y"

    %c, %d = transform.tir.fission %a : (!op) -> (!op, !op)
    // CHECK: fission.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}swap two accesses
    transform.yield
  }
}
