// RUN: tir-opt %s --tir-split-vector-accesses --tir-substitute-intrinsics | FileCheck %s
// RUN: tir-opt %s --tir-to-upstream | FileCheck %s --check-prefix=VECTORS

// CHECK-NOT: func.func private
// CHECK: tir.block "tile"
// CHECK-NOT: tir.for
// CHECK-COUNT-2: memref.load %{{.*}} : memref<3x8xi32>
// CHECK: tir.intrinsic "llvm.ctpop"
// CHECK-COUNT-2: memref.store %{{.*}} : memref<3x8xi32>

// VECTORS: vector.load {{.*}} vector<2xi32>
// VECTORS: llvm.call_intrinsic "llvm.ctpop"
// VECTORS: vector.store {{.*}} vector<2xi32>
// EXAMPLE: --tir-split-vector-accesses --tir-substitute-intrinsics
func.func private @described(%X: memref<2xi32>) {
  return
}

func.func private @code(%X: memref<2xi32>) {
  %c0 = arith.constant 0 : index
  %x = vector.load %X[%c0] : memref<2xi32>, vector<2xi32>
  %ones = tir.intrinsic "llvm.ctpop"(%x) : (vector<2xi32>) -> vector<2xi32>
  vector.store %ones, %X[%c0] : memref<2xi32>, vector<2xi32>
  return
}

func.func @count(%A: memref<3x8xi32>) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.block "tile" attributes {tir.tensorized = {name = "count", desc = @described, impl = @code,
      windows = [{access = 0, axes = array<i64: 1>, offsets = array<i64: 0>}]}} {
    tir.for serial %j from %c4 extent %c2 step %c1 {
      %a = memref.load %A[%c2, %j] : memref<3x8xi32>
      %ones = math.ctpop %a : i32
      memref.store %ones, %A[%c2, %j] : memref<3x8xi32>
    }
  }
  return
}
// END OF EXAMPLE
