// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %r = transform.tir.cache_read %C {read_buffer_index = "B", storage_scope = "local"}
        : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "B_local"
    // CHECK: tir.block "C"

    %s = transform.tir.cache_read %C {read_buffer_index = 5, storage_scope = "local"} : (!op) -> !op
    // CHECK: cache_read.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}has no buffer 5
    transform.yield
  }
}
