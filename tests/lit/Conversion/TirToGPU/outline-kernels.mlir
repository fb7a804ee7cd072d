// RUN: tir-opt %s --tir-outline-kernels=arch=sm_90 --split-input-file --verify-diagnostics | FileCheck %s
// RUN: not tir-opt %s --tir-outline-kernels=arch=gfx90a 2>&1 | FileCheck %s --check-prefix=ARCH

// ARCH: unknown architecture "gfx90a"

// CHECK:      module attributes {gpu.container_module}
// CHECK:        %[[P:.*]] = gpu.alloc {{.*}}tir.name = "P"
// CHECK:        %[[ANY:.*]] = arith.cmpi sgt, %arg0
// CHECK:        scf.if %[[ANY]]
// CHECK:          gpu.launch_func @kernels::@fill_kernel blocks in (%arg0, {{.*}}) threads in (%c4, {{.*}}) dynamic_shared_memory_size %c32
// CHECK:        gpu.dealloc %[[P]]
// CHECK:      gpu.func @fill_kernel({{.*}}) workgroup(%{{.*}} : memref<4xf32, #gpu.address_space<workgroup>> {llvm.align = 16 : i64, tir.name = "S"}) kernel
// CHECK-SAME:   known_block_size = array<i32: 4, 1, 1>
// CHECK:        memref.alloca() {tir.name = "L"} : memref<2xf32>
// CHECK:        gpu.dynamic_shared_memory
// CHECK:        memref.view {{.*}}tir.name = "D"
// CHECK:        gpu.block_id x
// CHECK:        gpu.thread_id x upper_bound 4
// EXAMPLE
// EXCERPT: gpu\.(alloc|dealloc|launch_func|dynamic_shared|thread_id|block_id)|memref\.alloca
func.func @fill(%n: index, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %P = tir.alloc(%n) : memref<?xf32>
  %S = tir.alloc() : memref<4xf32, #tir.scope<"shared">>
  %D = tir.alloc() : memref<5xf32, #tir.scope<"shared.dyn">>
  tir.for thread_binding "blockIdx.x" %b from %c0 extent %n step %c1 attributes {tir.launch} {
    tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
      %L = tir.alloc() : memref<2xf32, #tir.scope<"local">>
      memref.store %x, %L[%c0] : memref<2xf32, #tir.scope<"local">>
      memref.store %x, %S[%t] : memref<4xf32, #tir.scope<"shared">>
      memref.store %x, %D[%t] : memref<5xf32, #tir.scope<"shared.dyn">>
      memref.store %x, %P[%b] : memref<?xf32>
    }
  }
  return
}

// -----

func.func @not_unified() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  // expected-error @+1 {{loop `t` is not ready for a launch}}
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
  }
  return
}

// -----

func.func @too_much_local_memory() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 attributes {tir.launch} {
    // expected-error @+1 {{of them for `L`, but a thread has at most 524288}}
    %L = tir.alloc() : memref<200000xf32, #tir.scope<"local">>
  }
  return
}

// -----

func.func @no_device_form(%A: memref<4xf32>, %B: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c1 step %c1 attributes {tir.launch} {
    // expected-error @+1 {{`memref.copy` cannot run in a kernel}}
    memref.copy %A, %B : memref<4xf32> to memref<4xf32>
  }
  return
}
