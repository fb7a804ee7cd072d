// RUN: tir-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{an index map has no symbols}}
#map = #tir.index_map<(i)[n] -> (i + n)>

// -----

// expected-error @+1 {{divides only by positive constants}}
#map = #tir.index_map<(i) -> (i floordiv -2)>

// -----

// expected-error @+1 {{must stay below 2^48}}
#map = #tir.index_map<(i) -> (i * 1000000000000000)>

// -----

// expected-error @+1 {{separators must rise, and lie between the 2 axes}}
#map = #tir.index_map<(i, j) -> (i, j), separators = [2]>

// -----

// expected-error @+1 {{the map takes 1 indices, but the buffer has rank 2}}
func.func @rank(%X: memref<4x4xf32> {tir.layout = #tir.index_map<(i) -> (i)>})  {
  return
}

// -----

// expected-error @+1 {{it belongs on a buffer parameter or a tir.alloc}}
func.func @scalar(%x: f32 {tir.layout = #tir.index_map<(i) -> (i)>})  {
  return
}

// -----

// expected-error @+1 {{the buffer already has strides}}
func.func @strided(%X: memref<4xf32, strided<[2]>> {tir.layout = #tir.index_map<(i) -> (i)>})  {
  return
}

// -----

// expected-error @+1 {{expected a list of {map, shape, pad_value}}}
func.func @record(%X: memref<4xf32> {tir.packed = [{shape = array<i64: 4>}]})  {
  return
}
