// RUN: tir-opt %s --tir-vectorize-accesses --canonicalize --cse | FileCheck %s

// The bound falls between vectors, so no lane needs a test of its own.
// CHECK:      memref.extract_aligned_pointer_as_index %arg0
// CHECK:      memref.extract_aligned_pointer_as_index %arg1
// CHECK:      scf.if
// CHECK-NEXT:   "threadIdx.x"
// CHECK:          scf.if
// CHECK-NEXT:       %[[ROW:.*]] = vector.load %arg0[%{{.*}}] {alignment = 16 : i64} : memref<28xf32>, vector<4xf32>
// CHECK-NEXT:       vector.store %[[ROW]], %arg1[%{{.*}}] {alignment = 16 : i64}
// CHECK-NEXT:     }
// CHECK-NEXT:   }
// CHECK-NEXT: } else {
// CHECK-NEXT:   "threadIdx.x"
// CHECK-COUNT-4:  memref.store
// EXAMPLE: --tir-vectorize-accesses --canonicalize --cse
// EXCERPT: extract_aligned|vector\.(load|store)
func.func @copy(%A: memref<28xf32>, %B: memref<28xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  %c28 = arith.constant 28 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c8 step %c1 attributes {tir.launch} {
    %first = arith.muli %t, %c4 : index
    tir.for vectorized %lane from %c0 extent %c4 step %c1 {
      %at = arith.addi %first, %lane : index
      %inside = arith.cmpi slt, %at, %c28 : index
      scf.if %inside {
        %a = memref.load %A[%at] : memref<28xf32>
        memref.store %a, %B[%at] : memref<28xf32>
      }
    }
  }
  return
}
