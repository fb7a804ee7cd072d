// RUN: tir-opt %s --tir-expand-math \
// RUN:   | FileCheck %s --implicit-check-not='{{math.(sin|atan2|cbrt)|arith.remf}}'

// CHECK-LABEL: @rare
// CHECK: %[[ANY:.*]] = vector.reduction <or>, {{.*}} : vector<4xi1> into i1
// CHECK: scf.if %[[ANY]]
// CHECK: arith.mului_extended
// EXAMPLE
// EXCERPT: return|math.sin|vector.reduction|scf\.|else
func.func @rare(%v: vector<4xf64>) -> vector<4xf64> {
  %sin = math.sin %v : vector<4xf64>
  return %sin : vector<4xf64>
}

// CHECK-LABEL: @shapes
// CHECK: vector.shape_cast {{.*}} : vector<2x3xi1> to vector<6xi1>
// CHECK: scf.for
func.func @shapes(%x: f32, %m: vector<2x3xf32>) -> (f32, vector<2x3xf32>) {
  %root = math.cbrt %x : f32
  %angle = math.atan2 %root, %x : f32
  %rest = arith.remf %m, %m : vector<2x3xf32>
  return %angle, %rest : f32, vector<2x3xf32>
}

// CHECK-LABEL: @left
// CHECK: math.cos {{.*}} : f32
func.func @left(%x: f32) -> f32 {
  %cos = math.cos %x : f32
  return %cos : f32
}
