// RUN: tir-opt %s --tir-fuse-multiply-add | FileCheck %s

// CHECK-LABEL: @difference
// CHECK: %[[NEGATED:.*]] = arith.negf %arg1
// CHECK: math.fma %[[NEGATED]], %arg2, %{{.*}} fastmath<contract>
// EXAMPLE
func.func @difference(%Y: memref<f32>, %a: f32, %b: f32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tir.for serial %k from %c0 extent %n step %c1 {
    %old = memref.load %Y[] : memref<f32>
    %product = arith.mulf %a, %b : f32
    %y = arith.subf %old, %product : f32
    memref.store %y, %Y[] : memref<f32>
  }
  return
}

// CHECK-LABEL: @carried
// CHECK: math.fma {{.*}} fastmath<contract> : vector<4xf64>
func.func @carried(%A: memref<4xf64>, %B: memref<4xf64>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = vector.load %A[%c0] : memref<4xf64>, vector<4xf64>
  %b = vector.load %B[%c0] : memref<4xf64>, vector<4xf64>
  %sum = scf.for %k = %c0 to %n step %c1 iter_args(%old = %a) -> vector<4xf64> {
    %product = arith.mulf %a, %b : vector<4xf64>
    %new = arith.addf %product, %old : vector<4xf64>
    scf.yield %new : vector<4xf64>
  }
  vector.store %sum, %A[%c0] : memref<4xf64>, vector<4xf64>
  return
}

// CHECK-LABEL: @each_element_once
// CHECK-NOT: math.fma
func.func @each_element_once(%Y: memref<?xf32>, %a: f32, %b: f32, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %n step %c1 {
    %old = memref.load %Y[%i] : memref<?xf32>
    %product = arith.mulf %a, %b : f32
    %y = arith.addf %old, %product : f32
    memref.store %y, %Y[%i] : memref<?xf32>
  }
  return
}
