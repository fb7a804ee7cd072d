// RUN: tir-opt %s --tir-hoist-scratch --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @sizes
// CHECK:      %S = tir.alloc() : memref<3xf32, #tir.scope<"shared">>
// CHECK:      %L = tir.alloc(%{{.*}}) : memref<?xf32>
// CHECK-NEXT: "blockIdx.x" %b
// CHECK:        %[[AT:.*]] = arith.addi %b, %c8
// CHECK-NEXT:   memref.store %{{.*}}, %L[%[[AT]]]
// EXAMPLE
func.func @sizes(%n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %S = tir.alloc(%b) : memref<?xf32, #tir.scope<"shared">>
    %L = tir.alloc(%n) : memref<?xf32, #tir.scope<"local">>
    memref.store %x, %L[%c2] : memref<?xf32, #tir.scope<"local">>
  }
  return
}

// -----

func.func @unbounded(%N: memref<index>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %c4 step %c1 attributes {tir.launch} {
    %n = memref.load %N[] : memref<index>
    // expected-error @+1 {{the size of `S` must have a bound that is known before its kernel starts}}
    %S = tir.alloc(%n) : memref<?xf32, #tir.scope<"shared">>
  }
  return
}
