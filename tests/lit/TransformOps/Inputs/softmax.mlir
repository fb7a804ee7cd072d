func.func @f(%X: memref<4x32xf32> {tir.name = "X"}, %Y: memref<4xf32> {tir.name = "Y"}) {
  %M = tir.alloc() : memref<4xf32>
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %cst = arith.constant -3.40282347E+38 : f32
    memref.store %cst, %M[%i] : memref<4xf32>
    %c32 = arith.constant 32 : index
    tir.for serial %k from %c0 extent %c32 step %c1 {
      %0 = memref.load %M[%i] : memref<4xf32>
      %1 = memref.load %X[%i, %k] : memref<4x32xf32>
      %2 = arith.maximumf %0, %1 : f32
      memref.store %2, %M[%i] : memref<4xf32>
    }
  }
  tir.for serial %i from %c0 extent %c4 step %c1 {
    %cst = arith.constant 0.000000e+00 : f32
    memref.store %cst, %Y[%i] : memref<4xf32>
    %c32 = arith.constant 32 : index
    tir.for serial %k from %c0 extent %c32 step %c1 {
      %0 = memref.load %Y[%i] : memref<4xf32>
      %1 = memref.load %X[%i, %k] : memref<4x32xf32>
      %2 = memref.load %M[%i] : memref<4xf32>
      %3 = arith.subf %1, %2 : f32
      %4 = math.exp %3 : f32
      %5 = arith.addf %0, %4 : f32
      memref.store %5, %Y[%i] : memref<4xf32>
    }
  }
  return
}
