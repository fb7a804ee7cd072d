// RUN: %schedule %S/Inputs/shared.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %S = transform.tir.get_block %root {name = "S"} : (!op) -> !op
    %X = transform.tir.get_block %root {name = "X"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i = transform.tir.get_loops %Y : (!op) -> !op
    transform.tir.expand_scratch %S, %i {buffer = 0} : (!op, !op) -> ()
    transform.print %root : !op
    // CHECK: memref<8x1xf32>

    transform.tir.expand_scratch %X, %i {buffer = 0} : (!op, !op) -> ()
    // CHECK: expand_scratch.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}is not scratch
    transform.yield
  }
}
