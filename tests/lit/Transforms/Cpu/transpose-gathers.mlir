// RUN: tir-opt %s --tir-to-upstream="vector-bits=128" | FileCheck %s --check-prefix=WHOLE
// RUN: tir-opt %s --tir-flatten-buffers --tir-simplify-indices --tir-vectorize=vector-bits=128 \
// RUN:   --tir-unroll --tir-simplify-indices --cse --tir-transpose-gathers | FileCheck %s

// WHOLE-LABEL: @turns
// WHOLE-COUNT-4: vector.load {{.*}} vector<4xf32>
// CHECK-LABEL: @turns
// CHECK-NOT: vector.gather
// CHECK-COUNT-4: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-8: vector.shuffle
// CHECK-NOT: vector.gather
// EXAMPLE: --tir-flatten-buffers --tir-simplify-indices --tir-vectorize=vector-bits=128 --tir-unroll --tir-simplify-indices --cse --tir-transpose-gathers
// EXCERPT: vector\.(gather|load|shuffle)
func.func @turns(%X: memref<4x100xf32>, %Y: memref<4x4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for unrolled %i from %c0 extent %c4 step %c1 {
    tir.for vectorized %j from %c0 extent %c4 step %c1 {
      %x = memref.load %X[%j, %i] : memref<4x100xf32>
      memref.store %x, %Y[%i, %j] : memref<4x4xf32>
    }
  }
  return
}

// Each column may have been written since the first was read.
// CHECK-LABEL: @in_place
// CHECK-COUNT-4: vector.gather
func.func @in_place(%X: memref<8x100xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for unrolled %i from %c0 extent %c4 step %c1 {
    tir.for vectorized %j from %c0 extent %c4 step %c1 {
      %x = memref.load %X[%j, %i] : memref<8x100xf32>
      memref.store %x, %X[%i, %j] : memref<8x100xf32>
    }
  }
  return
}
