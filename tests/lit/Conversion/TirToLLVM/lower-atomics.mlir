// RUN: tir-opt %s --tir-lower-atomics | FileCheck %s

// CHECK-LABEL: @count
// CHECK: llvm.atomicrmw add {{.*}} monotonic
// CHECK: llvm.cmpxchg {{.*}} acq_rel acquire
// EXAMPLE
func.func @count(%C: memref<i32>, %a: i32, %b: i32) -> i32 {
  %unused = memref.atomic_rmw addi %a, %C[] : (i32, memref<i32>) -> i32
  %old = tir.atomic_cas %a, %b, %C[] : memref<i32>
  return %old : i32
}
