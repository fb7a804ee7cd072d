// RUN: tir-opt %s --tir-reassociate | FileCheck %s

// CHECK: arith.addf %{{.*}}, %{{.*}} : f32
// CHECK: arith.addf %{{.*}}, %{{.*}} fastmath<reassoc,nsz> : f32
// EXAMPLE
func.func @sum(%X: memref<64xf32>, %Y: memref<f32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  tir.for serial %k from %c0 extent %c64 step %c1 {
    tir.block "Y" (reduce %vk from %c0 extent %c64 = %k) annotations {reassociate = true} {
      %x = memref.load %X[%vk] : memref<64xf32>
      %term = arith.addf %x, %x : f32
      %y = memref.load %Y[] : memref<f32>
      %sum = arith.addf %y, %term : f32
      memref.store %sum, %Y[] : memref<f32>
    }
  }
  return
}
