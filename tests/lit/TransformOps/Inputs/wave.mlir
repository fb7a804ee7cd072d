func.func @f(%A: memref<8x9xf32> {tir.name = "A"}) {
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  tir.for serial %i from %c1 extent %c7 step %c1 {
    %c0 = arith.constant 0 : index
    tir.for serial %j from %c0 extent %i step %c1 {
      %0 = arith.subi %i, %c1 : index
      %1 = arith.addi %j, %c1 : index
      %2 = memref.load %A[%0, %1] : memref<8x9xf32>
      %cst = arith.constant 5.000000e-01 : f32
      %3 = arith.mulf %2, %cst : f32
      memref.store %3, %A[%i, %j] : memref<8x9xf32>
    }
  }
  return
}
