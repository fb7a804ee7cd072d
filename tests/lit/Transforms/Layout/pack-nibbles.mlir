// RUN: tir-opt %s --tir-pack-nibbles | FileCheck %s

// CHECK-LABEL: @element
// CHECK: memref.load {{.*}}xi8
// CHECK: arith.shrui
// CHECK: arith.trunci
// EXAMPLE
func.func @element(%W: memref<8xi4>, %i: index) -> i4 {
  %w = memref.load %W[%i] : memref<8xi4>
  return %w : i4
}
