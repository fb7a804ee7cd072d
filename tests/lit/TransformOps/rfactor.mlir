// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    %i, %j, %k = transform.tir.get_loops %C : (!op) -> (!op, !op, !op)
    %k0, %k1 = transform.tir.split %k {factors = [3, 4]} : (!op) -> (!op, !op)
    %b = transform.tir.rfactor %k1 {factor_axis = 0} : (!op) -> !op
    %l, %m, %n, %o = transform.tir.get_loops %b : (!op) -> (!op, !op, !op, !op)
    transform.print %root : !op
    // CHECK: memref<4x8x16xf32>
    // CHECK: tir.block "C_rf"

    %c = transform.tir.rfactor %o {factor_axis = 9} : (!op) -> !op
    // CHECK: rfactor.mlir:[[@LINE-1]]:{{.*}}error: cannot rfactor loop `k_1`: factor_axis must be from -4 to 3
    transform.yield
  }
}
