func.func @f(%X: memref<10x8xf32> {tir.name = "X"}, %Y: memref<8x8xf32> {tir.name = "Y"}) {
  %P = tir.alloc() : memref<10x8xf32>
  %c0 = arith.constant 0 : index
  %c10 = arith.constant 10 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %c10 step %c1 {
    %c8_0 = arith.constant 8 : index
    tir.for serial %j from %c0 extent %c8_0 step %c1 {
      %0 = memref.load %X[%i, %j] : memref<10x8xf32>
      %cst = arith.constant 2.000000e+00 : f32
      %1 = arith.mulf %0, %cst : f32
      memref.store %1, %P[%i, %j] : memref<10x8xf32>
    }
  }
  %c8 = arith.constant 8 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    tir.for serial %j from %c0 extent %c8 step %c1 {
      %0 = memref.load %P[%i, %j] : memref<10x8xf32>
      %c2 = arith.constant 2 : index
      %1 = arith.addi %i, %c2 : index
      %2 = memref.load %P[%1, %j] : memref<10x8xf32>
      %3 = arith.addf %0, %2 : f32
      memref.store %3, %Y[%i, %j] : memref<8x8xf32>
    }
  }
  return
}
