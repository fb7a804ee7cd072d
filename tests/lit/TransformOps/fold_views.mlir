// RUN: %schedule %S/Inputs/view.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    transform.tir.fold_views %root : (!op) -> ()
    %Y = transform.tir.get_block %root {name = "Y"} : (!op) -> !op
    %i = transform.tir.get_loops %Y : (!op) -> !op
    transform.print %root : !op
    // CHECK: memref.load %{{.*}} : memref<8xf32>

    transform.tir.fold_views %i : (!op) -> ()
    // CHECK: fold_views.mlir:[[@LINE-1]]:{{.*}}error:{{.*}}expected a block
    transform.yield
  }
}
