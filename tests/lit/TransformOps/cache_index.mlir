// RUN: %schedule %S/Inputs/padded.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %Z = transform.tir.get_block %root {name = "Z"} : (!op) -> !op
    %t = transform.tir.cache_index %Z {storage_scope = "local"} : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.alloc
    // CHECK: tir.floordiv
    // CHECK: tir.block "Z"

    %u = transform.tir.cache_index %root {storage_scope = "local"} : (!op) -> !op
    // CHECK: cache_index.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}is the whole function
    transform.yield
  }
}
