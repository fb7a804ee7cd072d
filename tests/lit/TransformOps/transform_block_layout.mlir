// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    transform.tir.transform_block_layout %C {index_map = "lambda i, j, k: (i * 16 + j, k)"}
        : (!op) -> ()
    transform.print %root : !op
    // CHECK: arith.constant 128 : index

    transform.tir.transform_block_layout %C {index_map = "lambda i, k: (i + k,)"} : (!op) -> ()
    // CHECK: transform_block_layout.mlir:[[@LINE-1]]:{{.*}}error: cannot transform the iterators of block `C`: result 0 of the map mixes reduce and spatial iterators
    transform.yield
  }
}
