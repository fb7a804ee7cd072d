// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %r = transform.tir.read_at %i, %C {read_buffer_index = "A", storage_scope = "local"}
        : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.for serial %i
    // CHECK: tir.block "A_local"

    %s = transform.tir.read_at %i, %C {read_buffer_index = 7, storage_scope = "local"}
        : (!op, !op) -> !op
    // CHECK: read_at.mlir:[[@LINE-2]]:{{.*}}error:{{.*}}has no buffer 7
    transform.yield
  }
}
