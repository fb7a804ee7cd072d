// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %b = transform.tir.decompose_reduction %C, %k : (!op, !op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "C_init"
    // CHECK: tir.block "C_update"

    %c = transform.tir.decompose_reduction %C, %k : (!op, !op) -> !op
    // CHECK: decompose_reduction.mlir:[[@LINE-1]]:{{.*}}error: cannot decompose block `C_update` at loop `k`: it has no init
    transform.yield
  }
}
