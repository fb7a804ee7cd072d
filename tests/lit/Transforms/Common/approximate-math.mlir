// RUN: tir-opt %s --tir-approximate-math \
// RUN:   | FileCheck %s --implicit-check-not='math.{{exp|log|tanh|erf}}'

// CHECK-LABEL: @expanded
// CHECK: math.fma {{.*}} : f32
// CHECK: math.fma {{.*}} : f64
// CHECK: math.sin
// EXAMPLE
// EXCERPT: memref.store|math\.(sin|copysign)
func.func @expanded(%Y: memref<f32>, %Z: memref<f64>, %y: f32, %z: f64) {
  %exp = math.exp %y : f32
  %log = math.log %exp : f32
  memref.store %log, %Y[] : memref<f32>
  %tanh = math.tanh %z : f64
  %erf = math.erf %tanh : f64
  %sin = math.sin %erf : f64
  memref.store %sin, %Z[] : memref<f64>
  return
}
