// RUN: %schedule %S/Inputs/wave.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %A = transform.tir.get_block %root {name = "A"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %A : (!op) -> (!op, !op)
    %a, %b = transform.tir.transform_loops %i, %j {index_map = affine_map<(i, j) -> (i + j, i)>}
        : (!op, !op) -> (!op, !op)
    transform.print %root : !op
    // CHECK: tir.for serial %c0
    // CHECK: tir.for serial %c1

    %c = transform.tir.transform_loops %a, %b {index_map = affine_map<(i, j) -> (-i, -j)>}
        : (!op, !op) -> !op
    // CHECK: transform_loops.mlir:[[@LINE-2]]:{{.*}}error:{{.*}}swap two accesses
    transform.yield
  }
}
