func.func @f(%X: memref<8xf32> {tir.name = "X"}, %Y: memref<4xf32> {tir.name = "Y"}) {
  %half = memref.subview %X[4] [4] [1] : memref<8xf32> to memref<4xf32, strided<[1], offset: 4>>
  affine.for %i = 0 to 4 {
    %x = memref.load %half[%i] : memref<4xf32, strided<[1], offset: 4>>
    memref.store %x, %Y[%i] : memref<4xf32>
  }
  return
}
