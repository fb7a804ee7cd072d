// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %w = transform.tir.write_at %j, %C {write_buffer_index = 0, storage_scope = "local"}
        : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "C"
    // CHECK: tir.block "C_local"

    %s = transform.tir.write_at %j, %C {write_buffer_index = 7, storage_scope = "local"}
        : (!op, !op) -> !op
    // CHECK: write_at.mlir:[[@LINE-2]]:{{.*}}error:{{.*}}has no buffer 7
    transform.yield
  }
}
