// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %r = transform.tir.reindex_cache_read %P {read_buffer_index = 0, storage_scope = "local", index_map = affine_map<(i, j) -> (j, i)>}
        : (!op) -> !op
    transform.print %root : !op
    // CHECK: memref<6x?xf32

    %s = transform.tir.reindex_cache_read %Y {read_buffer_index = 0, storage_scope = "local", index_map = "lambda i, j: (i,)"}
        : (!op) -> !op
    // CHECK: reindex_cache_read.mlir:[[@LINE-2]]:{{.*}}error: cannot lay out `P_local`: the map is not injective on the shape (n, 6): (0, 0) and (0, 1) both go to (0,)
    transform.yield
  }
}
