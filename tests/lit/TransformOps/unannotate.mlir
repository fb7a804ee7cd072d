// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    transform.tir.annotate %i {ann_key = "a", ann_val = 1} : (!op) -> ()
    transform.tir.annotate %i {ann_key = "b", ann_val = 2} : (!op) -> ()
    transform.tir.unannotate %i {ann_key = "a"} : (!op) -> ()
    transform.print %root : !op
    // CHECK: annotations {b = 2

    transform.tir.unannotate %i {ann_key = "a"} : (!op) -> ()
    // CHECK: unannotate.mlir:[[@LINE-1]]:{{.*}}error: cannot unannotate loop `i`: it has no annotation 'a'
    transform.yield
  }
}
