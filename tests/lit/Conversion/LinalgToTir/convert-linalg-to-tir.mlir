// RUN: tir-opt %s --convert-linalg-to-tir -o %t
// RUN: FileCheck %s --input-file %t --implicit-check-not='{{linalg|tensor|alloc|copy}}'
// RUN: mlir-opt %s --load-dialect-plugin=%plugin \
// RUN:   --pass-pipeline='builtin.module(convert-linalg-to-tir)' | diff %t -

// CHECK: func.func @product(%[[A:.*]]: memref<4x?xf32>, %[[B:.*]]: memref<?x2xf32>,
// CHECK-SAME: %[[C:.*]]: memref<4x2xf32> {tir.name = "out"}) {
// CHECK: tir.match_shape %[[A]][%[[K:.*]]] :
// CHECK: tir.match_shape %[[B]][%[[K]]] :
// CHECK: tir.block "matmul"
// CHECK-NEXT: spatial
// CHECK-NEXT: spatial
// CHECK-NEXT: reduce {{.*}} extent %[[K]]
// CHECK-NEXT: tir.init
// CHECK-NEXT: memref.store %{{.*}}, %[[C]]
// EXAMPLE
// EXCERPT: match_shape|memref.store|tir.block|%vi. from
func.func @product(%A: tensor<4x?xf32>, %B: tensor<?x2xf32>) -> tensor<4x2xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x2xf32>
  %C = linalg.matmul ins(%A, %B : tensor<4x?xf32>, tensor<?x2xf32>)
                     outs(%zeros : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %C : tensor<4x2xf32>
}
