// RUN: tir-opt %s --tir-choose-target-code | FileCheck %s

// CHECK-LABEL: @tanh
// CHECK-NOT: tir.inline_ptx
// CHECK: math.tanh
// CHECK-NEXT: memref.store
// EXAMPLE
func.func @tanh(%x: f32, %Y: memref<f32>) {
  %has_ptx = tir.has_ptx
  %y = scf.if %has_ptx -> f32 {
    %fast = tir.inline_ptx pure "tanh.approx.f32 %0, %1;"(%x) access [] : (f32) -> f32
    scf.yield %fast : f32
  } else {
    %exact = math.tanh %x : f32
    scf.yield %exact : f32
  }
  memref.store %y, %Y[] : memref<f32>
  return
}
