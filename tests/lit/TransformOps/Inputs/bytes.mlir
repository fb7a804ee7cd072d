func.func @f(%A: memref<4xi8> {tir.name = "A"}, %B: memref<4x4xi8> {tir.name = "B"}, %C: memref<4xi32> {tir.name = "C"}) {
  %c0 = arith.constant 0 : index
  %c4 = arith.constant 4 : index
  %c1 = arith.constant 1 : index
  tir.for serial %j from %c0 extent %c4 step %c1 {
    tir.for serial %k from %c0 extent %c4 step %c1 {
      %0 = memref.load %C[%j] : memref<4xi32>
      %1 = memref.load %A[%k] : memref<4xi8>
      %2 = arith.extsi %1 : i8 to i32
      %3 = memref.load %B[%j, %k] : memref<4x4xi8>
      %4 = arith.extsi %3 : i8 to i32
      %5 = arith.muli %2, %4 : i32
      %6 = arith.addi %0, %5 : i32
      memref.store %6, %C[%j] : memref<4xi32>
    }
  }
  return
}
