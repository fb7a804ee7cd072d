func.func @f(%X: memref<?x6xf32> {tir.name = "X"}, %Y: memref<?x6xf32> {tir.name = "Y"}) {
  %c0 = arith.constant 0 : index
  %dim = memref.dim {tir.name = "n"} %X, %c0 : memref<?x6xf32>
  tir.match_shape %X[%dim] : memref<?x6xf32>
  tir.match_shape %Y[%dim] : memref<?x6xf32>
  %P = tir.alloc(%dim) : memref<?x6xf32>
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %dim step %c1 {
    %c6 = arith.constant 6 : index
    tir.for serial %j from %c0 extent %c6 step %c1 {
      %0 = memref.load %X[%i, %j] : memref<?x6xf32>
      %cst = arith.constant 2.000000e+00 : f32
      %1 = arith.mulf %0, %cst : f32
      memref.store %1, %P[%i, %j] : memref<?x6xf32>
    }
  }
  tir.for serial %i from %c0 extent %dim step %c1 {
    %c6 = arith.constant 6 : index
    tir.for serial %j from %c0 extent %c6 step %c1 {
      %0 = memref.load %P[%i, %j] : memref<?x6xf32>
      %cst = arith.constant 1.000000e+00 : f32
      %1 = arith.addf %0, %cst : f32
      memref.store %1, %Y[%i, %j] : memref<?x6xf32>
    }
  }
  return
}
