// RUN: tir-opt %s --transform-interpreter --loop-invariant-code-motion --int-range-optimizations \
// RUN:   --canonicalize | FileCheck %s

module attributes {transform.with_named_sequence} {
// CHECK-LABEL: @ranges
// CHECK-NOT: arith.cmpi
// CHECK-COUNT-3: memref.store %true
// CHECK: arith.cmpi
func.func @ranges(%Y: memref<4xi1>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c8 = arith.constant 8 : index
  %c10 = arith.constant 10 : index
  tir.for serial %i from %c2 extent %c8 step %c1 {
    %a = arith.cmpi slt, %i, %c10 : index
    memref.store %a, %Y[%c0] : memref<4xi1>
    %q = tir.floordiv %i, %c8 : index
    %b = arith.cmpi slt, %q, %c2 : index
    memref.store %b, %Y[%c1] : memref<4xi1>
    %r = tir.floormod %n, %c8 : index
    %c = arith.cmpi sge, %r, %c0 : index
    memref.store %c, %Y[%c2] : memref<4xi1>
    %d = arith.cmpi slt, %i, %c8 : index
    memref.store %d, %Y[%c3] : memref<4xi1>
  }
  return
}

// CHECK-LABEL: @bounds
// CHECK-NOT: affine.min
// CHECK:     memref.store %c4
func.func @bounds(%Y: memref<?xindex>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %S = tir.alloc(%n) : memref<?xf32>
  %size = memref.dim %S, %c0 : memref<?xf32>
  tir.for serial %i from %c0 extent %n step %c1 {
    tir.block "Y" (spatial %vi from %c0 extent %n = %i) {
      %four = affine.min affine_map<()[v, size] -> (4, size - v + 4)>()[%vi, %size]
      memref.store %four, %Y[%vi] : memref<?xindex>
    }
  }
  return
}

// CHECK-LABEL: @once
// CHECK-NEXT: arith.constant
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: memref.store %{{.*}}[%c5]
func.func @once(%Y: memref<8xf32>, %x: f32) {
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  tir.for serial %i from %c5 extent %c1 step %c1 {
    %y = arith.mulf %x, %x : f32
    memref.store %y, %Y[%i] : memref<8xf32>
  }
  tir.for serial %idle from %c1 extent %c5 step %c1 {
    %unused = memref.load %Y[%idle] : memref<8xf32>
  }
  return
}

  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %least = transform.structured.match ops{["affine.min"]} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.affine.simplify_min_max_affine_ops %least : !transform.any_op
    %loops = transform.structured.match interface{LoopLikeInterface} in %root
        : (!transform.any_op) -> !transform.any_op
    transform.loop.promote_if_one_iteration %loops : !transform.any_op
    transform.yield
  }
}
