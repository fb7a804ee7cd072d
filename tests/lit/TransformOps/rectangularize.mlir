// RUN: %schedule %S/Inputs/wave.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %A = transform.tir.get_block %root {name = "A"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %A : (!op) -> (!op, !op)
    transform.tir.rectangularize %j, %i : (!op, !op) -> ()
    transform.print %root : !op
    // CHECK: tir.block "A"
    // CHECK: where

    transform.tir.rectangularize %i, %j : (!op, !op) -> ()
    // CHECK: rectangularize.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}is not inside
    transform.yield
  }
}
