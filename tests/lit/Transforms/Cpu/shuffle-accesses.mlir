// RUN: tir-opt %s --tir-vectorize=vector-bits=256 --tir-unroll --tir-simplify-indices \
// RUN:   --tir-shuffle-accesses --canonicalize | FileCheck %s

// CHECK-LABEL: @repeats
// CHECK-NOT: vector.gather
// CHECK: vector.load {{.*}} vector<4xf32>
// CHECK: vector.shuffle {{.*}} [0, 0, 1, 1, 2, 2, 3, 3]
// CHECK-NOT: vector.gather
// EXAMPLE: --tir-vectorize=vector-bits=256 --tir-shuffle-accesses --canonicalize
func.func @repeats(%X: memref<4xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    %half = tir.floordiv %i, %c2 : index
    %x = memref.load %X[%half] : memref<4xf32>
    memref.store %x, %Y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @interleaves
// CHECK: vector.interleave
// CHECK: vector.store {{.*}} vector<16xf32>
// CHECK-NOT: vector.scatter
func.func @interleaves(%X: memref<8xf32>, %Y: memref<16xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  tir.for unrolled %u from %c0 extent %c2 step %c1 {
    tir.for vectorized %i from %c0 extent %c8 step %c1 {
      %pair = arith.muli %i, %c2 : index
      %to = arith.addi %pair, %u : index
      %x = memref.load %X[%i] : memref<8xf32>
      memref.store %x, %Y[%to] : memref<16xf32>
    }
  }
  return
}

// The second pass reads what the first has stored.
// CHECK-LABEL: @reads_between
// CHECK-COUNT-2: vector.scatter
func.func @reads_between(%Y: memref<24xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  tir.for unrolled %u from %c0 extent %c2 step %c1 {
    %y = memref.load %Y[%c0] : memref<24xf32>
    tir.for vectorized %i from %c0 extent %c8 step %c1 {
      %pair = arith.muli %i, %c2 : index
      %to = arith.addi %pair, %u : index
      memref.store %y, %Y[%to] : memref<24xf32>
    }
  }
  return
}
