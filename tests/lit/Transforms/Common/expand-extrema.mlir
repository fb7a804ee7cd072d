// RUN: tir-opt %s --tir-expand-extrema | FileCheck %s

// CHECK-LABEL: @clamp
// CHECK: arith.maximumf %arg0, %cst
// CHECK-COUNT-2: arith.cmpf olt
// CHECK: arith.ori
// EXAMPLE
func.func @clamp(%x: vector<4xf32>, %most: vector<4xf32>) -> vector<4xf32> {
  %zero = arith.constant dense<0.0> : vector<4xf32>
  %positive = arith.maximumf %x, %zero : vector<4xf32>
  %y = arith.minimumf %positive, %most : vector<4xf32>
  return %y : vector<4xf32>
}

// CHECK-LABEL: @tree
// CHECK-NOT: scf.for
// CHECK: vector.load {{.*}} vector<8xf32>
// CHECK-COUNT-6: vector.shuffle
func.func @tree(%X: memref<8xf32>, %Y: memref<1xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %first = memref.load %Y[%c0] : memref<1xf32>
  %most = scf.for %i = %c0 to %c8 step %c1 iter_args(%so_far = %first) -> f32 {
    %x = memref.load %X[%i] : memref<8xf32>
    %next = arith.maximumf %so_far, %x : f32
    scf.yield %next : f32
  }
  memref.store %most, %Y[%c0] : memref<1xf32>
  return
}
