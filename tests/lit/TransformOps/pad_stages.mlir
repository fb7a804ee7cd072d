// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    %p, %q = transform.tir.get_loops %P : (!op) -> (!op, !op)
    transform.tir.pad_stages %q {multiple = 4} : (!op) -> ()
    transform.print %root : !op
    // CHECK: memref<?x8xf32>

    transform.tir.pad_stages %j {multiple = 4} : (!op) -> ()
    // CHECK: pad_stages.mlir:[[@LINE-1]]:{{.*}}error: cannot pad loop `j`: block `Y` must write dense scratch, at its own iterators
    transform.yield
  }
}
