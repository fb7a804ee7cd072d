// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i, %j = transform.tir.get_loops %Y : (!op) -> (!op, !op)
    %p, %q = transform.tir.get_loops %P : (!op) -> (!op, !op)
    %m = transform.tir.merge %p, %i {shifts = [0, 2]} : (!op, !op) -> !op
    transform.tir.rolling_buffer %P {write_buffer_index = 0} : (!op) -> ()
    transform.print %root : !op
    // CHECK: memref<3x8xf32>

    transform.tir.rolling_buffer %Y {write_buffer_index = 0} : (!op) -> ()
    // CHECK: rolling_buffer.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}is not scratch
    transform.yield
  }
}
