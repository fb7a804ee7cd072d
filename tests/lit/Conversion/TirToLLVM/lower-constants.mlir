// RUN: tir-opt %s --tir-lower-constants=least-bytes=8 --split-input-file --verify-diagnostics | FileCheck %s

// CHECK: @small : memref<2xi16> = dense<[1, 2]> {alignment = 64 : i64}
// CHECK: @large : memref<8xi8> = dense<[1, 0, 2, 0, 3, 0, 4, 0]> {alignment = 64 : i64}
// CHECK: func.func @read(
// CHECK:   %[[BYTES:.*]] = memref.get_global @large : memref<8xi8>
// CHECK:   %[[VIEW:.*]] = memref.view %[[BYTES]]{{.*}} to memref<2x2xi16>
// CHECK:   memref.load %[[VIEW]]
// EXAMPLE: --tir-lower-constants=least-bytes=8
memref.global "private" constant @small : memref<2xi16> = dense<[1, 2]>
memref.global "private" constant @large : memref<2x2xi16> = dense<[[1, 2], [3, 4]]>
func.func @read(%i: index) -> i16 {
  %W = memref.get_global @large : memref<2x2xi16>
  %w = memref.load %W[%i, %i] : memref<2x2xi16>
  return %w : i16
}
// END OF EXAMPLE

// -----

// CHECK: @zeros : memref<64xf32> = dense<0.000000e+00> {alignment = 128 : i64}
// CHECK: @variable : memref<4xi32> = dense<[1, 2, 3, 4]>{{$}}
memref.global "private" constant @zeros : memref<64xf32> = dense<0.0> {alignment = 128}
memref.global "private" @variable : memref<4xi32> = dense<[1, 2, 3, 4]>

// -----

// expected-error @below {{`W` needs 16 bytes, but its resource has 0}}
memref.global "private" constant @W : memref<4xf32> = dense_resource<__elided__>
