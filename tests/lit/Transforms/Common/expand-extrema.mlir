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
