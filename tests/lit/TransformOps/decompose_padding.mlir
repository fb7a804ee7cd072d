// RUN: %schedule %S/Inputs/padded.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %Z = transform.tir.get_block %root {name = "Z"} : (!op) -> !op
    %i = transform.tir.get_loops %Y : (!op) -> !op
    %k = transform.tir.get_loops %Z : (!op) -> !op
    %b = transform.tir.decompose_padding %Y, %i : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "Y_pad_const"

    %c = transform.tir.decompose_padding %Z, %k : (!op, !op) -> !op
    // CHECK: decompose_padding.mlir:[[@LINE-1]]:{{.*}}error: cannot decompose the padding of block `Z` at loop `i`: its body is not one store of a choice between a value
    transform.yield
  }
}
