// RUN: tir-opt %s --tir-compact-scratch | FileCheck %s

// CHECK: %L = tir.alloc() : memref<8xf32, #tir.scope<"local">>
// CHECK: %[[START:.*]] = arith.muli %i, %c2
// CHECK: %[[AT:.*]] = arith.addi %[[START]], %j
// CHECK: memref.store %{{.*}}, %L[%[[AT]]]
// EXAMPLE
func.func @strided(%x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c32 = arith.constant 32 : index
  %L = tir.alloc() : memref<98xf32, #tir.scope<"local">>
  tir.for serial %i from %c0 extent %c4 step %c1 {
    tir.for serial %j from %c0 extent %c2 step %c1 {
      %run = arith.muli %i, %c32 : index
      %at = arith.addi %run, %j : index
      memref.store %x, %L[%at] : memref<98xf32, #tir.scope<"local">>
    }
  }
  return
}
