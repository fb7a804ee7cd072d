// RUN: tir-opt %s --tir-substitute-intrinsics --tir-lower-intrinsics --split-input-file --verify-diagnostics

func.func @malformed() {
  // expected-error @+1 {{must be on a block, and have a name, a desc, an impl and windows}}
  tir.block "tile" attributes {tir.tensorized = {name = "x"}} {
  }
  return
}

// -----

func.func @missing() {
  // expected-error @+1 {{it needs an implementation with a parameter for each window}}
  tir.block "tile" attributes {tir.tensorized = {name = "x", desc = @a, impl = @b, windows = []}} {
  }
  return
}

// -----

func.func private @code(%X: memref<2xi32>) {
  return
}
func.func @no_such_access() {
  // expected-error @+1 {{a window does not fit}}
  tir.block "tile" attributes {tir.tensorized = {name = "x", desc = @code, impl = @code,
      windows = [{access = 3, axes = array<i64: 0>, offsets = array<i64: 0>}]}} {
  }
  return
}

// -----

func.func @unknown_family(%x: i32) {
  // expected-error @+1 {{knows llvm.*, warp.mma, warp.ldmatrix and warp.ldmatrix.trans}}
  %y = tir.intrinsic "popcount"(%x) : (i32) -> i32
  return
}

// -----

func.func @not_a_number(%x: memref<4xi32>) {
  // expected-error @+1 {{takes and gives numbers, or vectors of one axis}}
  %y = tir.intrinsic "llvm.ctpop"(%x) : (memref<4xi32>) -> i32
  return
}

// -----

func.func @wrong_fragments(%x: vector<4xf32>) {
  // expected-error @+1 {{warp.mma takes 8 and 4 elements of f16 or bf16}}
  %y = tir.intrinsic "warp.mma"(%x, %x, %x) : (vector<4xf32>, vector<4xf32>, vector<4xf32>) -> vector<4xf32>
  return
}

// -----

func.func @on_a_cpu(%row: vector<8xf16>) {
  // expected-error @+1 {{runs only in a GPU kernel}}
  %y = tir.intrinsic "warp.ldmatrix"(%row) : (vector<8xf16>) -> vector<2xf16>
  return
}
