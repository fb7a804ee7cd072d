// RUN: %schedule %S/Inputs/matmul.mlir 2>&1 | FileCheck %s

!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    %C = transform.tir.get_block %root {name = "C"} : (!op) -> !op
    transform.tir.pad_einsum %C {padding = [1, 1, 8]} : (!op) -> ()
    transform.print %root : !op
    // CHECK: memref<16x16xf32>

    transform.tir.pad_einsum %C {padding = [4]} : (!op) -> ()
    // CHECK: pad_einsum.mlir:[[@LINE-1]]:{{.*}}error: cannot pad block `C`: padding must list 3 integers from 1 to 2**20
    transform.yield
  }
}
