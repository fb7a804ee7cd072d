// RUN: tir-opt %s --tir-lower-loops --tir-lower-allocations=stack-bytes=64 \
// RUN:   | FileCheck %s --implicit-check-not=tir.

// CHECK-LABEL: @stack_and_heap
// CHECK-NEXT: memref.alloca() {alignment = 64 : i64} : memref<4xf32>
// CHECK:      %[[HEAP:.*]] = memref.alloc() {alignment = 64 : i64} : memref<100xf32>
// CHECK-NEXT: scf.for
// CHECK:      }
// CHECK-NEXT: memref.dealloc %[[HEAP]]
// EXAMPLE: --tir-lower-loops --tir-lower-allocations=stack-bytes=64
func.func @stack_and_heap(%Y: memref<?xf32> {tir.name = "Y"}, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim {tir.name = "n"} %Y, %c0 : memref<?xf32>
  tir.match_shape %Y[%n] : memref<?xf32>
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %small = tir.alloc() : memref<4xf32>
    %large = tir.alloc() : memref<100xf32>
    memref.store %x, %small[%i] : memref<4xf32>
    %a = memref.load %small[%i] : memref<4xf32>
    memref.store %a, %large[%i] : memref<100xf32>
    %b = memref.load %large[%i] : memref<100xf32>
    memref.store %b, %Y[%i] : memref<?xf32>
  }
  return
}
