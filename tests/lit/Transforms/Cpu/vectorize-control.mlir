// RUN: tir-opt %s --tir-vectorize=vector-bits=256 | FileCheck %s

// A lane whose condition fails must not read.
// CHECK-LABEL: @lazy
// CHECK: %[[MASK:.*]] = arith.cmpi slt, {{.*}} : vector<8xi32>
// CHECK: %[[READ:.*]] = vector.gather %arg0[%c0] [%{{.*}}], %[[MASK]]
// CHECK: arith.select %[[MASK]], %[[READ]]
func.func @lazy(%A: memref<4xi32>, %Y: memref<8xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %limit = arith.constant 4 : i32
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    %raw = memref.load %Y[%i] : memref<8xi32>
    %inside = arith.cmpi slt, %raw, %limit : i32
    %y = scf.if %inside -> i32 {
      %at = arith.index_cast %raw : i32 to index
      %a = memref.load %A[%at] : memref<4xi32>
      scf.yield %a : i32
    } else {
      scf.yield %limit : i32
    }
    memref.store %y, %Y[%i] : memref<8xi32>
  }
  return
}

// CHECK-LABEL: @scratch_for_each_lane
// CHECK: %T = tir.alloc() : memref<24xf32>
// CHECK: tir.for serial %k
// CHECK:   vector.store %{{.*}}, %T
func.func @scratch_for_each_lane(%A: memref<10xf32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    %T = tir.alloc() : memref<3xf32>
    tir.for serial %k from %c0 extent %c3 step %c1 {
      %at = arith.addi %i, %k : index
      %a = memref.load %A[%at] : memref<10xf32>
      memref.store %a, %T[%k] : memref<3xf32>
    }
    %t = memref.load %T[%c1] : memref<3xf32>
    memref.store %t, %Y[%i] : memref<8xf32>
  }
  return
}

// CHECK-LABEL: @triangle
// CHECK:     tir.for serial %i
// CHECK-NOT: vector
func.func @triangle(%Y: memref<8xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    tir.for serial %k from %c0 extent %i step %c1 {
      memref.store %k, %Y[%i] : memref<8xindex>
    }
  }
  return
}

// CHECK-LABEL: @integer_power
// CHECK:     tir.for serial %i
// CHECK-NOT: vector
func.func @integer_power(%N: memref<8xi32>, %Y: memref<8xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for vectorized %i from %c0 extent %c8 step %c1 {
    %x = memref.load %Y[%i] : memref<8xf32>
    %n = memref.load %N[%i] : memref<8xi32>
    %y = math.fpowi %x, %n : f32, i32
    memref.store %y, %Y[%i] : memref<8xf32>
  }
  return
}
