// RUN: tir-opt %s --tir-decompose-linalg --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @embed
// CHECK:      linalg.generic
// CHECK-SAME: tir.name = "gather"
// CHECK:      %[[ID:.*]] = tensor.extract %arg1
// CHECK:      %[[ROW:.*]] = arith.index_cast %[[ID]]
// CHECK:      tensor.extract %arg0[%[[ROW]], %{{.*}}]
// EXAMPLE
func.func @embed(%table: tensor<9x4xf32>, %ids: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %rows = tensor.gather %table[%ids] gather_dims([0])
      : (tensor<9x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %rows : tensor<3x4xf32>
}

// -----

func.func private @callee(%x: tensor<4xf32>) -> tensor<4xf32> {
  %empty = tensor.empty() : tensor<4xf32>
  %y = linalg.softmax dimension(0) ins(%x : tensor<4xf32>) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-NOT:   @callee
// CHECK-LABEL: @caller
// CHECK: "softmax_max"
// CHECK: "softmax_exp"
// CHECK: "softmax_sum"
// CHECK: "softmax"
// CHECK: return %{{.*}} : tensor<4xf32>
func.func @caller(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = call @callee(%x) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

func.func @scatter(%x: tensor<3xf32>, %y: tensor<9xf32>, %ids: tensor<3x1xi32>) -> tensor<9xf32> {
  // expected-error @+1 {{`tensor.scatter` is not supported; decompose it first}}
  %z = tensor.scatter %x into %y[%ids] scatter_dims([0]) unique
      : (tensor<3xf32>, tensor<9xf32>, tensor<3x1xi32>) -> tensor<9xf32>
  return %z : tensor<9xf32>
}
