// RUN: tir-opt %s --tir-relax-math | FileCheck %s
// RUN: tir-opt %s --tir-relax-math --tir-approximate-math=gpu | FileCheck %s

// CHECK: arith.mulf %arg0, %arg1 fastmath<nnan,contract>
// CHECK: math.exp %{{.*}} fastmath<arcp,contract,afn>
// CHECK: math.powf %{{.*}}, %arg1 : f32
// EXAMPLE
func.func @flags(%a: f32, %b: f32, %Y: memref<f32>) {
  %0 = arith.mulf %a, %b fastmath<nnan> : f32
  %1 = math.exp %0 : f32
  %2 = math.powf %1, %b : f32
  memref.store %2, %Y[] : memref<f32>
  return
}
