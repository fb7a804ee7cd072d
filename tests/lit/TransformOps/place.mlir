// RUN: %schedule %S/Inputs/chain.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.place %P {device = #tir.virtual_device<type = "cpu", id = 1>} : (!op) -> ()
    transform.print %root : !op
    // CHECK: tir.device = #tir.virtual_device<type = "cpu", id = 1>

    transform.tir.place %Y {device = 3} : (!op) -> ()
    // CHECK: place.mlir:[[@LINE-1]]:{{.*}}error: cannot place block `Y`: expected a device or its name, but got 3
    transform.yield
  }
}
