// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.storage_align %P {buffer_index = 0, axis = 0, factor = 8, offset = 1}
        : (!op) -> ()
    transform.print %root : !op
    // CHECK: align [0, 8, 1]

    transform.tir.storage_align %P {buffer_index = 0, axis = 1, factor = 8, offset = 1}
        : (!op) -> ()
    // CHECK: storage_align.mlir:[[@LINE-2]]:{{.*}}error: cannot align `P`: the axis must be one of its 2 other than the last, but got 1
    transform.yield
  }
}
