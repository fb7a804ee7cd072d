// RUN: tir-opt %s --tir-lower-kernel-signatures --split-input-file --verify-diagnostics | FileCheck %s

// EXAMPLE
// EXCERPT: memref.store|gpu.launch_func .*copy
module attributes {gpu.container_module} {
  gpu.module @kernels {
    // CHECK: gpu.func @f_copy_kernel(%{{.*}}: !llvm.ptr {llvm.noalias, llvm.readonly}, %{{.*}}: !llvm.ptr {llvm.noalias}, %{{.*}}: index, %{{.*}}: i64)
    gpu.func @f.copy(%a: memref<?xf32>, %b: memref<8xf32>, %i: index) kernel {
      %x = memref.load %a[%i] : memref<?xf32>
      memref.store %x, %b[%i] : memref<8xf32>
      gpu.return
    }
    // CHECK: gpu.func @waits_kernel(%{{[a-z0-9]*}}: !llvm.ptr, %{{.*}}: index)
    gpu.func @waits(%b: memref<8xf32>, %i: index) kernel {
      %x = memref.load %b[%i] : memref<8xf32>
      gpu.barrier
      memref.store %x, %b[%i] : memref<8xf32>
      gpu.return
    }
    // CHECK: gpu.func @twice_kernel(%{{.*}}: !llvm.ptr {llvm.readonly}, %{{[a-z0-9]*}}: !llvm.ptr, %{{.*}}: index)
    gpu.func @twice(%a: memref<8xf32>, %b: memref<8xf32>, %i: index) kernel {
      %x = memref.load %a[%i] : memref<8xf32>
      memref.store %x, %b[%i] : memref<8xf32>
      gpu.return
    }
  }
  // CHECK: gpu.launch_func @kernels::@f_copy_kernel {{.*}} : !llvm.ptr, {{.*}} : !llvm.ptr, {{.*}} : index, {{.*}} : i64)
  func.func @f(%a: memref<?xf32>, %b: memref<8xf32>, %n: index) {
    gpu.launch_func @kernels::@f.copy blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%a : memref<?xf32>, %b : memref<8xf32>, %n : index)
    gpu.launch_func @kernels::@waits blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%b : memref<8xf32>, %n : index)
    gpu.launch_func @kernels::@twice blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%b : memref<8xf32>, %b : memref<8xf32>, %n : index)
    return
  }
}

// -----

module attributes {gpu.container_module} {
  gpu.module @kernels {
    // expected-error @below {{a kernel cannot take an argument of type 'memref<8xf32, strided<[2]>>'}}
    gpu.func @k(%a: memref<8xf32, strided<[2]>>) kernel {
      gpu.return
    }
  }
  func.func @f(%a: memref<8xf32, strided<[2]>>, %n: index) {
    gpu.launch_func @kernels::@k blocks in (%n, %n, %n) threads in (%n, %n, %n) args(%a : memref<8xf32, strided<[2]>>)
    return
  }
}
