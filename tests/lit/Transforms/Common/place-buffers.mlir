// RUN: tir-opt %s --tir-place-buffers | FileCheck %s

// CHECK-LABEL: @private
// CHECK:      tir.for parallel %i
// CHECK-NEXT:   %T = tir.alloc
// EXAMPLE
func.func @private(%A: memref<8xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %T = tir.alloc() : memref<8xf32>
  tir.for parallel %i from %c0 extent %c8 step %c1 {
    %a = memref.load %A[%i] : memref<8xf32>
    memref.store %a, %T[%i] : memref<8xf32>
    %t = memref.load %T[%i] : memref<8xf32>
    memref.store %t, %Y[%i] : memref<8xf32>
  }
  return
}

// Each iteration reads what the one before wrote.
// CHECK-LABEL: @carried
// CHECK:      %T = tir.alloc
// CHECK-NEXT: tir.for
func.func @carried(%A: memref<8xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %T = tir.alloc() : memref<9xf32>
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %a = memref.load %A[%i] : memref<8xf32>
    %next = arith.addi %i, %c1 : index
    memref.store %a, %T[%next] : memref<9xf32>
    %later = arith.cmpi sgt, %i, %c0 : index
    scf.if %later {
      %t = memref.load %T[%i] : memref<9xf32>
      memref.store %t, %Y[%i] : memref<8xf32>
    }
  }
  return
}
