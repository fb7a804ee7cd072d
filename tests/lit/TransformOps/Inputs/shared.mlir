func.func @f(%X: memref<9xf32> {tir.name = "X"}, %Y: memref<8xf32> {tir.name = "Y"}) {
  %S = tir.alloc() : memref<1xf32>
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %c8 step %c1 {
    %0 = memref.load %X[%i] : memref<9xf32>
    %cst = arith.constant 2.000000e+00 : f32
    %1 = arith.mulf %0, %cst : f32
    memref.store %1, %S[%c0] : memref<1xf32>
    %2 = memref.load %S[%c0] : memref<1xf32>
    %cst_0 = arith.constant 1.000000e+00 : f32
    %3 = arith.addf %2, %cst_0 : f32
    %4 = arith.addi %i, %c1 : index
    memref.store %3, %X[%4] : memref<9xf32>
    %5 = memref.load %S[%c0] : memref<1xf32>
    memref.store %5, %Y[%i] : memref<8xf32>
  }
  return
}
