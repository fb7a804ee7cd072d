// RUN: tir-opt %s --tir-vectorize=vector-bits=512 --tir-lower-loops --tir-prefetch | FileCheck %s

// Each iteration reads 64 bytes, 2 KiB after the last. They may lie on two lines.
// CHECK-LABEL: @panel
// CHECK:     %[[AHEAD:.*]] = arith.addi %{{.*}}, %c4096
// CHECK:     memref.prefetch %arg0[%[[AHEAD]]], read, locality<2>, data
// CHECK:     %[[LAST:.*]] = arith.addi %{{.*}}, %c4111
// CHECK:     memref.prefetch %arg0[%[[LAST]]]
// CHECK-NOT: memref.prefetch
// EXAMPLE: --tir-vectorize=vector-bits=512 --tir-lower-loops --tir-prefetch
func.func @panel(%A: memref<16384xf32>, %Y: memref<512xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c32 = arith.constant 32 : index
  %c512 = arith.constant 512 : index
  tir.for serial %i from %c0 extent %c32 step %c1 {
    tir.for vectorized %j from %c0 extent %c16 step %c1 {
      %far = arith.muli %i, %c512 : index
      %from = arith.addi %far, %j : index
      %near = arith.muli %i, %c16 : index
      %to = arith.addi %near, %j : index
      %a = memref.load %A[%from] : memref<16384xf32>
      memref.store %a, %Y[%to] : memref<512xf32>
    }
  }
  return
}

// CHECK-LABEL: @stream
// CHECK-NOT: memref.prefetch
func.func @stream(%Y: memref<4096xf64>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c32 = arith.constant 32 : index
  %c128 = arith.constant 128 : index
  tir.for serial %i from %c0 extent %c32 step %c1 {
    tir.for vectorized %j from %c0 extent %c128 step %c1 {
      %row = arith.muli %i, %c128 : index
      %at = arith.addi %row, %j : index
      %x = memref.load %Y[%at] : memref<4096xf64>
      %y = arith.negf %x : f64
      memref.store %y, %Y[%at] : memref<4096xf64>
    }
  }
  return
}

// Eight tiles read each panel of 256 rows of 64. Each fetches an eighth of the next panel.
// CHECK-LABEL: @weights
// CHECK:     scf.for {{.*}} iter_args
// CHECK:       memref.prefetch %arg0
// CHECK-NOT:   memref.prefetch
func.func @weights(%W: memref<262144xf32>, %Y: memref<64xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c16 = arith.constant 16 : index
  %c64 = arith.constant 64 : index
  %c256 = arith.constant 256 : index
  %c16384 = arith.constant 16384 : index
  %zero = arith.constant dense<0.0> : vector<64xf32>
  scf.for %panel = %c0 to %c16 step %c1 {
    scf.for %tile = %c0 to %c8 step %c1 {
      %total = scf.for %k = %c0 to %c256 step %c1 iter_args(%sum = %zero) -> vector<64xf32> {
        %start = arith.muli %panel, %c16384 : index
        %row = arith.muli %k, %c64 : index
        %at = arith.addi %start, %row : index
        %w = vector.load %W[%at] : memref<262144xf32>, vector<64xf32>
        %next = arith.addf %sum, %w : vector<64xf32>
        scf.yield %next : vector<64xf32>
      }
      vector.store %total, %Y[%c0] : memref<64xf32>, vector<64xf32>
    }
  }
  return
}
