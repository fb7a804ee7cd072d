// RUN: tir-opt %s --tir-lower-external-ops | FileCheck %s

// CHECK: llvm.call @cbrtf
// CHECK: llvm.func @cbrtf(f32) -> f32
// EXAMPLE
func.func @root(%x: f32) -> f32 {
  %y = tir.call_extern pure "cbrtf"(%x) access [] : (f32) -> f32
  return %y : f32
}
