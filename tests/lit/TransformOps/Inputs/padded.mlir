func.func @f(%X: memref<3x4xf32> {tir.name = "X"}, %Y: memref<16xf32> {tir.name = "Y"}, %Z: memref<12xf32> {tir.name = "Z"}) {
  %c0 = arith.constant 0 : index
  %c16 = arith.constant 16 : index
  %c1 = arith.constant 1 : index
  tir.for serial %i from %c0 extent %c16 step %c1 {
    %c12_0 = arith.constant 12 : index
    %0 = arith.cmpi slt, %i, %c12_0 : index
    %1 = scf.if %0 -> (f32) {
      %c4 = arith.constant 4 : index
      %2 = tir.floordiv %i, %c4 : index
      %3 = tir.floormod %i, %c4 : index
      %4 = memref.load %X[%2, %3] : memref<3x4xf32>
      scf.yield %4 : f32
    } else {
      %cst = arith.constant 0.000000e+00 : f32
      scf.yield %cst : f32
    }
    memref.store %1, %Y[%i] : memref<16xf32>
  }
  %c12 = arith.constant 12 : index
  tir.for serial %i from %c0 extent %c12 step %c1 {
    %c4 = arith.constant 4 : index
    %0 = tir.floordiv %i, %c4 : index
    %1 = tir.floormod %i, %c4 : index
    %2 = memref.load %X[%0, %1] : memref<3x4xf32>
    memref.store %2, %Z[%i] : memref<12xf32>
  }
  return
}
