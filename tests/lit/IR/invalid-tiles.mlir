// RUN: tir-opt %s --split-input-file --verify-diagnostics

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{needs a buffer with its elements}}
  %t = tir.tile %S[%i, %i] : memref<64x64xf16>, vector<8xf32>
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{needs an index for each axis}}
  %t = tir.tile %S[%i] : memref<64x64xf16>, vector<8xf16>
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{is only an operand of tir.mma}}
  %t = tir.tile %S[%i, %i] : memref<64x64xf16>, vector<8xf16>
  %u = arith.negf %t : vector<8xf16>
  return
}

// -----

func.func @f(%r: vector<4xf16>) {
  // expected-error @+1 {{takes 8 elements of 16 bits}}
  %f = tir.load_matrix %r : vector<4xf16> -> vector<2xf16>
  return
}

// -----

func.func @f(%a: vector<8xf16>, %c: vector<4xf32>) {
  // expected-error @+1 {{must name the types of its operands}}
  %d = tir.mma "bf16" %a, "f16" %a, %c : vector<8xf16>, vector<8xf16>, vector<4xf32>
  return
}

// -----

func.func @f(%a: vector<8xf16>, %c: vector<4xf32>) {
  // expected-error @+1 {{of fragments takes 8 and 4 elements}}
  %d = tir.mma "f16" %a, "f16" %a, %c : vector<8xf16>, vector<8xf16>, vector<4xf32>
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index, %c: vector<4xf32>) {
  %a = tir.tile %S[%i, %i] : memref<64x64xf16>, vector<16x16xf16>
  // expected-error @+1 {{takes a tile of 16 by K}}
  %d = tir.mma "f16" %a, "f16" %a, %c : vector<16x16xf16>, vector<16x16xf16>, vector<4xf32>
  return
}

// -----

func.func @f(%a: i64, %b: i64, %c: vector<8xf32>) {
  // expected-error @+1 {{cannot sum products of s8 and s8}}
  %d = tir.wgmma %a, %b, %c {a_type = "s8", b_type = "s8"} : i64, vector<8xf32>
  return
}

// -----

func.func @f(%a: i64, %b: i64, %c: vector<8xf32>) {
  // expected-error @+1 {{can transpose only elements of 16 bits}}
  %d = tir.wgmma %a, %b, %c {a_type = "tf32", b_type = "tf32", transposes_b} : i64, vector<8xf32>
  return
}

// -----

func.func @f(%a: i64, %b: i64, %c: vector<4xi32>) {
  // expected-error @+1 {{needs a multiple of 16 columns}}
  %d = tir.wgmma %a, %b, %c {a_type = "s8", b_type = "u8"} : i64, vector<4xi32>
  return
}

// -----

func.func @f(%a: vector<8xf16>, %b: i64, %c: vector<4xf32>) {
  // expected-error @+1 {{takes a fragment as it is}}
  %d = tir.wgmma %a, %b, %c {a_type = "f16", b_type = "f16", transposes_a} : vector<8xf16>, vector<4xf32>
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{copies 4, 8 or 16 bytes}}
  tir.async_copy 3 from %S[%i, %i] to %S[%i, %i] : memref<64x64xf16>, memref<64x64xf16>
  return
}

// -----

func.func @f() {
  %group = tir.commit
  // expected-error @+1 {{takes a tir.commit with `pending`}}
  tir.wait %group
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{1 to 256 elements in the box}}
  %m = tir.tensor_map %S[%i, %i] extents [%i, %i] strides [%i] box [8, 512] swizzle 0 : memref<64x64xf16> -> !llvm.ptr
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  // expected-error @+1 {{needs a swizzle of 0, 32, 64 or 128}}
  %m = tir.tensor_map %S[%i, %i] extents [%i, %i] strides [%i] box [8, 8] swizzle 16 : memref<64x64xf16> -> !llvm.ptr
  return
}

// -----

func.func @f(%S: memref<64x64xf16>, %i: index) {
  %m = tir.tensor_map %S[%i, %i] extents [%i, %i] strides [%i] box [8, 8] swizzle 0 : memref<64x64xf16> -> !llvm.ptr
  // expected-error @+1 {{a coordinate for each of its axes}}
  tir.tensor_store %S[%i, %i] to %m[%i] : memref<64x64xf16>, !llvm.ptr
  return
}
