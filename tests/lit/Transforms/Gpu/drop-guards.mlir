// RUN: tir-opt %s --tir-drop-guards --canonicalize | FileCheck %s

// No element past %n is read, so the update needs only its other test.
// CHECK-LABEL: @unread
// CHECK:      scf.if %arg2 {
// CHECK-NEXT:   memref.load %L
// CHECK:      scf.if %{{[0-9]+}} {
// CHECK-NEXT:   memref.load %L
// CHECK-NEXT:   memref.store %{{.*}}, %arg0
// EXAMPLE
func.func @unread(%Y: memref<?xf32>, %x: f32, %wanted: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %Y, %c0 : memref<?xf32>
  %L = tir.alloc() : memref<4xf32, #tir.scope<"local">>
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    %both = arith.andi %inside, %wanted : i1
    scf.if %both {
      %old = memref.load %L[%i] : memref<4xf32, #tir.scope<"local">>
      %new = arith.addf %old, %x : f32
      memref.store %new, %L[%i] : memref<4xf32, #tir.scope<"local">>
    }
    scf.if %inside {
      %sum = memref.load %L[%i] : memref<4xf32, #tir.scope<"local">>
      memref.store %sum, %Y[%i] : memref<?xf32>
    }
  }
  return
}

// CHECK-LABEL: @read
// CHECK: scf.if
func.func @read(%Y: memref<?xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %n = memref.dim %Y, %c0 : memref<?xf32>
  %L = tir.alloc() : memref<4xf32, #tir.scope<"local">>
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %inside = arith.cmpi slt, %i, %n : index
    scf.if %inside {
      memref.store %x, %L[%i] : memref<4xf32, #tir.scope<"local">>
    }
  }
  %last = memref.load %L[%c3] : memref<4xf32, #tir.scope<"local">>
  memref.store %last, %Y[%c0] : memref<?xf32>
  return
}
