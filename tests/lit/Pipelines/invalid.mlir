// RUN: tir-opt %s --tir-to-llvm --split-input-file --verify-diagnostics

func.func @bound(%Y: memref<f32>, %x: f32, %n: index) {
  // expected-error @below {{loop `t` is bound to threadIdx.x, which a CPU does not have}}
  tir.launch_thread "threadIdx.x" %t extent %n {
    memref.store %x, %Y[] : memref<f32>
  }
  return
}

// -----

// expected-error @below {{`result` returns a value; a kernel writes its results to parameters}}
func.func @result(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @below {{a caller cannot pass `A` of type 'memref<4xi3>'}}
func.func @odd_width(%A: memref<4xi3> {tir.name = "A"}) {
  return
}

// -----

func.func private @__tvm_ffi_taken()
// expected-error @below {{the name `__tvm_ffi_taken` is reserved}}
func.func @taken() {
  return
}

// -----

func.func @loaded_shape(%N: memref<index>, %A: memref<?xf32> {tir.name = "A"}) {
  %n = memref.load %N[] : memref<index>
  // expected-error @below {{the shape of `A` depends on the contents of a buffer}}
  tir.match_shape %A[%n] : memref<?xf32>
  return
}

// -----

func.func @huge(%x: f32, %at: index, %other: index) {
  // expected-error @below {{`T` is larger than the limit of 2^47 bytes}}
  %T = tir.alloc() : memref<1000000000000000xf32>
  memref.store %x, %T[%at] : memref<1000000000000000xf32>
  memref.store %x, %T[%other] : memref<1000000000000000xf32>
  return
}

// -----

func.func private @escapes(%n: index) -> memref<?xf32> {
  // expected-error @below {{`T` outlives the block that allocates it}}
  %T = tir.alloc(%n) : memref<?xf32>
  return %T : memref<?xf32>
}

// -----

func.func @two_bits() {
  %T = tir.alloc() : memref<i2>
  %one = arith.constant 1 : i2
  // expected-error @below {{`memref.store` cannot access elements of type 'i2', which are narrower than a byte}}
  memref.store %one, %T[] : memref<i2>
  return
}
