// RUN: tir-opt %s --tir-lower-thread-reductions --split-input-file --verify-diagnostics

func.func @different_steps(%N: memref<4xindex>, %Y: memref<4x?xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.y" %i from %c0 extent %c4 step %c1 {
    %n = memref.load %N[%i] : memref<4xindex>
    // expected-note @below {{this differs between threads; use a `for` loop with one step}}
    tir.for serial %j from %c0 extent %c4 step %n {
      tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
        // expected-error @below {{all threads of a block must reach a reduction across threads equally often}}
        tir.block "Y" (reduce %vk from %c0 extent %c4 = %t) {
          %y = memref.load %Y[%i, %j] : memref<4x?xindex>
          %sum = arith.addi %y, %vk : index
          memref.store %sum, %Y[%i, %j] : memref<4x?xindex>
        }
      }
    }
  }
  return
}

// -----

func.func @overwritten(%Y: memref<index> {tir.name = "Y"}) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
    tir.block "Y" (reduce %vk from %c0 extent %c4 = %t) {
      %y = memref.load %Y[] : memref<index>
      %sum = arith.addi %y, %vk : index
      // expected-error @below {{cannot reduce `Y` across threads: another statement uses the running value}}
      memref.store %sum, %Y[] : memref<index>
      memref.store %vk, %Y[] : memref<index>
    }
  }
  return
}
