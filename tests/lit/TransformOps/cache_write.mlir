// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %w = transform.tir.cache_write %C {write_buffer_index = 0, storage_scope = "local"}
        : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "C"
    // CHECK: tir.block "C_local"

    %s = transform.tir.cache_write %C {write_buffer_index = 0, storage_scope = "attic"}
        : (!op) -> !op
    // CHECK: cache_write.mlir:[[@LINE-2]]:{{.*}}error: cannot cache `C_local` for block `C`: unknown scope "attic"; expected one of global, shared, local, warp,
    transform.yield
  }
}
