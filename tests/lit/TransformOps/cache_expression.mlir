// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %e = transform.tir.cache_expression %P {buffers = ["X"]} : (!op) -> !op
    transform.print %root : !op
    // CHECK: arith.mulf
    // CHECK: tir.block "P"

    %f = transform.tir.cache_expression %P {buffers = ["P"]} : (!op) -> !op
    // CHECK: cache_expression.mlir:[[@LINE-1]]:{{.*}}error: cannot cache an expression of block `P`: the block writes `P`
    transform.yield
  }
}
