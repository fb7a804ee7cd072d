// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %b = transform.tir.blockize %j : (!op) -> !op
    transform.print %root : !op
    // CHECK: tir.block "C_o"
    // CHECK: tir.for serial %j

    %c = transform.tir.blockize %root : (!op) -> !op
    // CHECK: blockize.mlir:[[@LINE-1]]:{{.*}}error: cannot blockize: block `root` is the whole function
    transform.yield
  }
}
