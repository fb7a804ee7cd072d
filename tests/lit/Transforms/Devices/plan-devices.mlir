// RUN: tir-opt %s --tir-plan-devices | FileCheck %s
// RUN: tir-opt %s --tir-plan-devices --tir-plan-devices | FileCheck %s
// RUN: tir-opt %s --tir-plan-devices --tir-to-upstream | FileCheck %s --check-prefix=LOWERED

// CHECK: func.func private @twice.stage0({{.*}} attributes {tir.device = #tir.virtual_device<name = "gpu"
// CHECK: func.func private @twice.stage1({{.*}} attributes {tir.device = #tir.virtual_device<name = "host"
// CHECK: func.func @twice(%[[X:.*]]: memref<4xf32> {tir.device = #tir.virtual_device<name = "host", type = "cpu", scope = "global">})
// CHECK-NEXT: %[[FAR:.*]] = tir.alloc() {{.*}}name = "gpu"
// CHECK-NEXT: memref.copy %[[X]], %[[FAR]]
// CHECK-NEXT: %[[P:.*]] = tir.alloc() {{.*}}name = "gpu"
// CHECK-NEXT: call @twice.stage0(%[[FAR]], %[[P]])
// CHECK-NEXT: %[[NEAR:.*]] = tir.alloc() {{.*}}name = "host"
// CHECK-NEXT: memref.copy %[[P]], %[[NEAR]]
// CHECK-NEXT: call @twice.stage1(%[[NEAR]], %[[X]])
// CHECK-NEXT: return
// LOWERED-NOT: tir.
// EXAMPLE
// EXCERPT: tir.alloc|call |memref.copy|func.func
module attributes {tir.devices = [#tir.virtual_device<name = "host", type = "cpu">,
                                  #tir.virtual_device<name = "gpu", target = "cuda -arch=sm_90">]} {
  func.func @twice(%X: memref<4xf32>) {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %c4 = arith.constant 4 : index
    %P = tir.alloc() : memref<4xf32>
    tir.block "there" attributes {tir.device = #tir.virtual_device<type = "cuda">} {
      tir.for serial %i from %c0 extent %c4 step %c1 {
        %x = memref.load %X[%i] : memref<4xf32>
        memref.store %x, %P[%i] : memref<4xf32>
      }
    }
    tir.for serial %i from %c0 extent %c4 step %c1 {
      %p = memref.load %P[%i] : memref<4xf32>
      %sum = arith.addf %p, %p : f32
      memref.store %sum, %X[%i] : memref<4xf32>
    }
    return
  }
}
