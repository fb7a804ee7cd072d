// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    transform.tir.annotate %i {ann_key = "hint", ann_val = [1, 2.5]} : (!op) -> ()
    transform.print %root : !op
    // CHECK: annotations {hint = [1, 2.5

    transform.tir.annotate %i {ann_key = "hint", ann_val} : (!op) -> ()
    // CHECK: annotate.mlir:[[@LINE-1]]:{{.*}}error: cannot annotate loop `i`: an annotation is a bool, a 64-bit int, a float, a string, or a list or named dict of
    transform.yield
  }
}
