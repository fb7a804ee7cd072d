// RUN: tir-opt %s --tir-approximate-in-double \
// RUN:   | FileCheck %s --implicit-check-not='math.{{sin|powf|log1p}}'

// CHECK-LABEL: @expanded
// CHECK: arith.extf {{.*}} : f32 to f64
// CHECK: arith.truncf {{.*}} : f64 to f32
// CHECK: math.fma {{.*}} : vector<4xf64>
// EXAMPLE
// EXCERPT: return|arith.extf|arith.truncf|math.roundeven
func.func @expanded(%x: f32, %v: vector<4xf32>) -> (f32, vector<4xf32>) {
  %sin = math.sin %x : f32
  %pow = math.powf %sin, %x : f32
  %log = math.log1p %v : vector<4xf32>
  return %pow, %log : f32, vector<4xf32>
}

// CHECK-LABEL: @left
// CHECK: math.cos {{.*}} : f64
func.func @left(%x: f64) -> f64 {
  %cos = math.cos %x : f64
  return %cos : f64
}
