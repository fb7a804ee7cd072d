// RUN: tir-opt %s --tir-legalize-arithmetic | FileCheck %s

// CHECK-LABEL: @half
// CHECK:      arith.addf {{.*}} : f32
// CHECK-NEXT: arith.truncf {{.*}} : f32 to f16
// CHECK:      arith.mulf {{.*}} : f32
// CHECK-NEXT: arith.truncf {{.*}} : f32 to f16
// EXAMPLE
func.func @half(%Y: memref<f16>) {
  %x = memref.load %Y[] : memref<f16>
  %sum = arith.addf %x, %x : f16
  %y = arith.mulf %sum, %x : f16
  memref.store %y, %Y[] : memref<f16>
  return
}

// CHECK-LABEL: @saturate
// CHECK: arith.cmpf oge
// CHECK: arith.select %{{.*}}, %c127_i8
// CHECK: arith.cmpf ole
// CHECK: arith.select %{{.*}}, %c-128_i8
// CHECK: arith.cmpf uno
// CHECK: arith.select %{{.*}}, %c0_i8
func.func @saturate(%Y: memref<i8>, %x: f32) {
  %scale = arith.constant 1000.0 : f32
  %large = arith.mulf %x, %scale : f32
  %y = arith.fptosi %large : f32 to i8
  memref.store %y, %Y[] : memref<i8>
  return
}

// CHECK-LABEL: @shift
// CHECK: %[[AMOUNT:.*]] = arith.minui %arg1, %c7_i8
// CHECK: arith.shli %arg1, %[[AMOUNT]]
// CHECK: arith.select
func.func @shift(%Y: memref<i8>, %x: i8) {
  %y = arith.shli %x, %x : i8
  memref.store %y, %Y[] : memref<i8>
  return
}
