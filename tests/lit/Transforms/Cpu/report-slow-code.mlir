// RUN: tir-opt %s --tir-report-slow-code --verify-diagnostics

// EXAMPLE
func.func @nested(%Y: memref<64xf32>, %x: f32, %ok: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  tir.for parallel %i from %c0 extent %c8 step %c1 {
    // expected-remark @+1 {{loop `j` runs in order, since it lies in a parallel or vectorized loop}}
    tir.for parallel %j from %c0 extent %c8 step %c1 {
      // expected-remark @+1 {{loop `k` stays scalar, since it holds an assertion}}
      tir.for vectorized %k from %c0 extent %c8 step %c1 {
        cf.assert %ok, "not ok"
      }
    }
  }
  return
}
