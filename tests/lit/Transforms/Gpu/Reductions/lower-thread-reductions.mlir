// RUN: tir-opt %s --tir-lower-thread-reductions --tir-lower-thread-reductions --canonicalize | FileCheck %s

// A thread sums its own terms, the warp combines once, and thread 0 writes.
// CHECK-LABEL: @one_warp
// CHECK-NOT:     "shared"
// CHECK:         %Y_part = tir.alloc
// CHECK:         tir.for serial %r
// CHECK-NOT:       tir.init
// CHECK:           memref.store %{{.*}}, %Y_part
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK-NOT:     gpu.
// CHECK:         arith.cmpi eq, %t, %c0
// CHECK:         memref.store %arg2, %arg1[]
// CHECK:         arith.addf
// CHECK-NEXT:    memref.store %{{.*}}, %arg1[]
// EXAMPLE
// EXCERPT: tir.alloc|gpu.shuffle|memref.store %[0-9]+, %arg1
func.func @one_warp(%X: memref<64xf32>, %Y: memref<f32> {tir.name = "Y"}, %start: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %c64 = arith.constant 64 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c8 step %c1 {
    tir.for serial %r from %c0 extent %c64 step %c8 {
      %k = arith.addi %r, %t : index
      tir.block "Y" (reduce %vk from %c0 extent %c64 = %k) {
        tir.init {
          memref.store %start, %Y[] : memref<f32>
        }
        %y = memref.load %Y[] : memref<f32>
        %x = memref.load %X[%vk] : memref<64xf32>
        %sum = arith.addf %y, %x : f32
        memref.store %sum, %Y[] : memref<f32>
      }
    }
  }
  return
}

// Four warps, the last of 4 lanes. Each step moves 64 bits in two halves.
// CHECK-LABEL:    @four_warps
// CHECK:          %Y_part_slots = tir.alloc() : memref<4xi64, #tir.scope<"shared">>
// CHECK:          tir.launch_thread
// CHECK-COUNT-10: gpu.shuffle down {{.*}} : i32
// CHECK:          memref.store %{{.*}}, %Y_part_slots
// CHECK:          gpu.barrier
// CHECK:          memref.load %Y_part_slots
func.func @four_warps(%X: memref<100xi64>, %Y: memref<i64> {tir.name = "Y"}) {
  %c0 = arith.constant 0 : index
  %c100 = arith.constant 100 : index
  %width = arith.constant 100 : i32
  tir.launch_thread "threadIdx.x" %t extent %width : i32 {
    %k = arith.index_cast %t : i32 to index
    tir.block "Y" (reduce %vk from %c0 extent %c100 = %k) {
      %y = memref.load %Y[] : memref<i64>
      %x = memref.load %X[%vk] : memref<100xi64>
      %peak = arith.maxsi %y, %x : i64
      memref.store %peak, %Y[] : memref<i64>
    }
  }
  return
}

// The condition moves off the shuffle, and onto the terms and the final store.
// CHECK-LABEL: @guarded
// CHECK:      %[[INSIDE:.*]] = arith.cmpi slt, %i
// CHECK-NEXT: tir.for thread_binding "threadIdx.x"
// CHECK:        scf.if %[[INSIDE]]
// CHECK:          tir.block
// CHECK:          }
// CHECK-NEXT:   }
// CHECK-NEXT:   memref.load %Y_part
// CHECK:        gpu.shuffle
// CHECK:        scf.if
// CHECK:          memref.store %{{.*}}, %arg0[%i]
func.func @guarded(%Y: memref<3xindex> {tir.name = "Y"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.y" %i from %c0 extent %c4 step %c1 {
    %inside = arith.cmpi slt, %i, %c3 : index
    scf.if %inside {
      tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
        tir.block "Y" (reduce %vk from %c0 extent %c4 = %t) {
          %y = memref.load %Y[%i] : memref<3xindex>
          %least = arith.minsi %y, %vk : index
          memref.store %least, %Y[%i] : memref<3xindex>
        }
      }
    }
  }
  return
}

// The iterator is declared `reduce`, but each thread has an element of its own.
// CHECK-LABEL: @not_shared
// CHECK-NOT:   gpu.shuffle
func.func @not_shared(%Y: memref<4xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
    tir.block "Y" (reduce %vk from %c0 extent %c4 = %t) {
      %y = memref.load %Y[%vk] : memref<4xindex>
      %sum = arith.addi %y, %vk : index
      memref.store %sum, %Y[%vk] : memref<4xindex>
    }
  }
  return
}
