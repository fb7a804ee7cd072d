func.func @f(%A: memref<8x12xf32> {tir.name = "A"}, %B: memref<12x16xf32> {tir.name = "B"}, %C: memref<8x16xf32> {tir.name = "C"}) {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %c16 = arith.constant 16 : index
    tir.for serial %j from %c0 extent %c16 step %c1 {
      %cst = arith.constant 0.000000e+00 : f32
      memref.store %cst, %C[%i, %j] : memref<8x16xf32>
      %c12 = arith.constant 12 : index
      tir.for serial %k from %c0 extent %c12 step %c1 {
        %0 = memref.load %C[%i, %j] : memref<8x16xf32>
        %1 = memref.load %A[%i, %k] : memref<8x12xf32>
        %2 = memref.load %B[%k, %j] : memref<12x16xf32>
        %3 = arith.mulf %1, %2 : f32
        %4 = arith.addf %0, %3 : f32
        memref.store %4, %C[%i, %j] : memref<8x16xf32>
      }
    }
  }
  return
}
