// RUN: tir-opt %s --tir-unify-thread-binding -o %t
// RUN: FileCheck %s --input-file %t
// RUN: tir-opt %t --tir-unify-thread-binding | diff %t -

// Sibling loops become one loop around both bodies, in order.
// CHECK-LABEL: @siblings
// CHECK:      tir.for thread_binding "blockIdx.x" %i from %c0 extent %c128 {{.*}}tir.launch
// CHECK-NEXT:   tir.for thread_binding "threadIdx.x" %j from %c0 extent %c4 {{.*}}tir.launch
// CHECK-NEXT:     memref.store %{{.*}}, %arg0[%i, %j]
// CHECK-NEXT:     memref.store %{{.*}}, %arg1[%i, %j]
// CHECK-NEXT:   }
// CHECK-NEXT: }
// EXAMPLE
func.func @siblings(%A: memref<128x4xf32>, %B: memref<128x4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c128 = arith.constant 128 : index
  tir.for thread_binding "blockIdx.x" %i from %c0 extent %c128 step %c1 {
    tir.for thread_binding "threadIdx.x" %j from %c0 extent %c4 step %c1 {
      memref.store %x, %A[%i, %j] : memref<128x4xf32>
    }
    tir.for thread_binding "threadIdx.x" %k from %c0 extent %c4 step %c1 {
      memref.store %x, %B[%i, %k] : memref<128x4xf32>
    }
  }
  return
}

// The first type wins, and the uses of the others are cast.
// CHECK-LABEL: @types
// CHECK:      "threadIdx.x" %j {{.*}} : i32
// CHECK-NEXT:   memref.store %j, %arg0
// CHECK:        %[[WIDE:.*]] = arith.extsi %j : i32 to i64
// CHECK-NEXT:   memref.store %[[WIDE]], %arg1
// CHECK-NEXT:   %[[INDEX:.*]] = arith.index_cast %j : i32 to index
// CHECK-NEXT:   memref.store %[[INDEX]], %arg2
func.func @types(%A: memref<i32>, %B: memref<i64>, %C: memref<index>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %four = arith.constant 4 : i32
  %wide = arith.constant 4 : i64
  tir.for thread_binding "blockIdx.x" %i from %c0 extent %c1 step %c1 {
    tir.for thread_binding "threadIdx.x" %j from %zero extent %four step %one : i32 {
      memref.store %j, %A[] : memref<i32>
    }
    tir.launch_thread "threadIdx.x" %k extent %wide : i64 {
      memref.store %k, %B[] : memref<i64>
    }
    tir.for thread_binding "threadIdx.x" %l from %c0 extent %c4 step %c1 {
      memref.store %l, %C[] : memref<index>
    }
  }
  return
}

// The low-level form gives the same loops, alone or mixed with bound loops.
// CHECK-LABEL: @launched
// CHECK:      tir.for thread_binding "blockIdx.x" %i from %{{.*}} extent %c128 {{.*}}tir.launch
// CHECK-NEXT:   tir.for thread_binding "threadIdx.x" %j from %{{.*}} extent %c4 {{.*}}tir.launch
// CHECK-NOT:      thread
// CHECK:          memref.store %{{.*}}, %arg0[%i, %j]
// CHECK-NOT:      thread
// CHECK:          memref.store %{{.*}}, %arg1[%i, %j]
// CHECK-NEXT:     memref.store %{{.*}}, %arg0[%i, %j]
func.func @launched(%A: memref<128x4xf32>, %B: memref<128x4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %c128 = arith.constant 128 : index
  tir.launch_thread "blockIdx.x" %i extent %c128 {
    tir.launch_thread "threadIdx.x" %j extent %c4 {
      memref.store %x, %A[%i, %j] : memref<128x4xf32>
    }
    tir.launch_thread "threadIdx.x" %k extent %c4 {
      memref.store %x, %B[%i, %k] : memref<128x4xf32>
    }
    tir.for thread_binding "threadIdx.x" %l from %c0 extent %c4 step %c1 {
      memref.store %x, %A[%i, %l] : memref<128x4xf32>
    }
  }
  return
}

// Nested loops of one tag become one variable, so only the diagonal runs.
// Launch loops come in the order first seen, above any serial loop.
// CHECK-LABEL: @nested
// CHECK:      "vthread.x" %v
// CHECK-NEXT:   "threadIdx.x" %t
// CHECK-NEXT:     "blockIdx.x" %b
// CHECK-NEXT:       tir.for serial %k
// CHECK-NEXT:         memref.store %{{.*}}, %arg0[%v, %v, %t, %b]
func.func @nested(%A: memref<2x2x4x8xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "vthread.x" %v from %c0 extent %c2 step %c1 {
    tir.for serial %k from %c0 extent %c8 step %c1 {
      tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
        tir.for thread_binding "vthread.x" %w from %c0 extent %c2 step %c1 {
          tir.for thread_binding "blockIdx.x" %b from %c0 extent %c8 step %c1 {
            memref.store %x, %A[%v, %w, %t, %b] : memref<2x2x4x8xf32>
          }
        }
      }
    }
  }
  return
}

// Symbolic extents need only be provably equal, and may be computed inside.
// CHECK-LABEL: @symbolic
// CHECK:      %[[EXTENT:.*]] = arith.muli %c2, %arg1
// CHECK-NEXT: "blockIdx.x" %i
// CHECK-NEXT:   "threadIdx.x" %j from %c0 extent %[[EXTENT]]
// CHECK-NOT:      thread_binding
// CHECK:          memref.store %{{.*}}, %arg0[%i, %j]
// CHECK-NEXT:     memref.store %{{.*}}, %arg0[%i, %j]
func.func @symbolic(%A: memref<8x?xf32>, %n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  tir.for thread_binding "blockIdx.x" %i from %c0 extent %c8 step %c1 {
    %twice = arith.muli %c2, %n : index
    %sum = arith.addi %n, %n : index
    tir.for thread_binding "threadIdx.x" %j from %c0 extent %twice step %c1 {
      memref.store %x, %A[%i, %j] : memref<8x?xf32>
    }
    tir.for thread_binding "threadIdx.x" %k from %c0 extent %sum step %c1 {
      memref.store %x, %A[%i, %k] : memref<8x?xf32>
    }
  }
  return
}

// Sibling kernels are independent. With no blockIdx, the outermost binding
// starts the kernel, and the loop around it stays outside.
// CHECK-LABEL: @kernels
// CHECK:      tir.for serial %step
// CHECK-NEXT:   "threadIdx.x" %i from %c0 extent %c128 {{.*}}
// CHECK-NEXT:   }
// CHECK-NEXT:   "threadIdx.x" %j from %c0 extent %c256 {{.*}}
// CHECK-NEXT:   }
func.func @kernels() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c128 = arith.constant 128 : index
  %c256 = arith.constant 256 : index
  tir.for serial %step from %c0 extent %c2 step %c1 {
    tir.for thread_binding "threadIdx.x" %i from %c0 extent %c128 step %c1 {
    }
    tir.for thread_binding "threadIdx.x" %j from %c0 extent %c256 step %c1 {
    }
  }
  return
}
