// RUN: tir-opt %s --tir-apply-layout-transforms --split-input-file --verify-diagnostics

func.func @folds() {
  // expected-error-re @+1 {{cannot lay out `B`: the map is not injective: [{{[0-9]+}}] and [{{[0-9]+}}] go to one place}}
  %B = tir.alloc() {tir.layout = #tir.index_map<(i) -> (i mod 4)>} : memref<16xf32>
  return
}

// -----

func.func @folds_when_large(%n: index) {
  // expected-error @+1 {{not injective}}
  %B = tir.alloc(%n) {tir.layout = #tir.index_map<(i, j) -> (i * 100 + j)>} : memref<4x?xf32>
  return
}

// -----

func.func @negative() {
  // expected-error @+1 {{the map takes [0] to a negative index}}
  %B = tir.alloc() {tir.layout = #tir.index_map<(i) -> (i - 1)>} : memref<16xf32>
  return
}

// -----

func.func @huge() {
  // expected-error @+1 {{more than 2^56 elements}}
  %B = tir.alloc() {tir.layout = #tir.index_map<(i, j) -> (i * 100000000000, j * 100000000000)>}
      : memref<16x16xf32>
  return
}

// -----

// expected-error @+1 {{a call could no longer tell the size of its axis 0}}
func.func @size_lost(
    %X: memref<?xf32> {tir.layout = #tir.index_map<(i) -> (i floordiv 4, i mod 4)>}) {
  return
}

// -----

// expected-error @+1 {{only loads and stores can follow a layout}}
func.func @copied(%X: memref<4xf32> {tir.layout = #tir.index_map<(i) -> (3 - i)>},
                  %Y: memref<4xf32>) {
  // expected-note @+1 {{this `memref.copy` also uses it}}
  memref.copy %X, %Y : memref<4xf32> to memref<4xf32>
  return
}

// -----

// expected-error @+1 {{`callee` has callers}}
func.func private @callee(%X: memref<4xf32> {tir.layout = #tir.index_map<(i) -> (3 - i)>}) {
  return
}
func.func @caller(%X: memref<4xf32>) {
  call @callee(%X) : (memref<4xf32>) -> ()
  return
}
