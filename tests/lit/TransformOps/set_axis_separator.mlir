// RUN: %schedule %S/Inputs/stages.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %P = transform.tir.get_block %root {name = "P"} : (!op) -> !op
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    transform.tir.set_axis_separator %P {buffer = ["write", 0], axis_separators = [1]} : (!op) -> ()
    transform.print %root : !op
    // CHECK: separators

    transform.tir.set_axis_separator %P {buffer = "P", axis_separators = [5]} : (!op) -> ()
    // CHECK: set_axis_separator.mlir:[[@LINE-1]]:{{.*}}error: cannot separate the axes of `P`: separators must rise, and lie between its 2 axes, but got [5]
    transform.yield
  }
}
