// RUN: %schedule %S/Inputs/bytes.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %s = transform.tir.shift_operand %C {buffer = "A"} : (!op) -> !op
    transform.print %root : !op
    // CHECK: arith.extui

    %t = transform.tir.shift_operand %C {buffer = "C"} : (!op) -> !op
    // CHECK: shift_operand.mlir:[[@LINE-1]]:{{.*}}error: cannot shift `C` in block `C`: it must add a product, with a factor that widens an int8 from there
    transform.yield
  }
}
