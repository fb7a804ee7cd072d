// RUN: %schedule %S/Inputs/bytes.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %c = transform.tir.cache_inplace %C {read_buffer_index = "C", storage_scope = "local"}
        : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "C_local
    // CHECK: tir.block "C"

    %d = transform.tir.cache_inplace %C {read_buffer_index = "A", storage_scope = "local"}
        : (!op) -> !op
    // CHECK: cache_inplace.mlir:[[@LINE-2]]:{{.*}}error: cannot cache `A` in place for block `C`: the block does not both read its old elements and write it
    transform.yield
  }
}
