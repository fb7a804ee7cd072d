// RUN: tir-opt %s --tir-transpose-sums | FileCheck %s

// CHECK-COUNT-2: vector.load
// CHECK: vector.shuffle {{.*}} [0, 1, 4, 5]
// CHECK: vector.shuffle {{.*}} [2, 3, 6, 7]
// CHECK: vector.extract {{.*}}[0]
// CHECK: vector.extract {{.*}}[1]
// EXAMPLE
// EXCERPT: vector[.]|= memref.load %parts|tir.for
func.func @two(%X: memref<8xf32>, %Y: memref<2xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %parts = tir.alloc() : memref<8xf32>
  memref.copy %X, %parts : memref<8xf32> to memref<8xf32>
  tir.for serial %k from %c0 extent %c4 step %c1 {
    %y = memref.load %Y[%c0] : memref<2xf32>
    %x = memref.load %parts[%k] : memref<8xf32>
    %sum = arith.addf %y, %x fastmath<reassoc> : f32
    memref.store %sum, %Y[%c0] : memref<2xf32>
  }
  tir.for serial %k from %c0 extent %c4 step %c1 {
    %at = arith.addi %k, %c4 : index
    %y = memref.load %Y[%c1] : memref<2xf32>
    %x = memref.load %parts[%at] : memref<8xf32>
    %sum = arith.addf %y, %x fastmath<reassoc> : f32
    memref.store %sum, %Y[%c1] : memref<2xf32>
  }
  return
}
