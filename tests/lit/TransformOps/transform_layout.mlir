// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    transform.tir.transform_layout %C {buffer = "B", index_map = affine_map<(k, j) -> (j floordiv 4, k, j mod 4)>}
        : (!op) -> ()
    transform.print %root : !op
    // CHECK: memref<4x12x4xf32>

    transform.tir.transform_layout %C {buffer = "A", index_map = affine_map<(i, k) -> (i + k)>}
        : (!op) -> ()
    // CHECK: transform_layout.mlir:[[@LINE-2]]:{{.*}}error: cannot lay out `A`: the map is not injective on the shape (8, 12): (0, 1) and (1, 0) both go to (1,)
    transform.yield
  }
}
