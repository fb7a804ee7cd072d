// RUN: tir-opt %s --tir-unify-thread-binding --split-input-file --verify-diagnostics
// No earlier pass hides an error, although these loops are dead.
// RUN: tir-opt %s --tir-to-gpu --split-input-file --verify-diagnostics

func.func @extents() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c64 = arith.constant 64 : index
  %c128 = arith.constant 128 : index
  tir.for thread_binding "blockIdx.x" %i from %c0 extent %c1 step %c1 {
    // expected-note @+1 {{threadIdx.x is first bound here}}
    tir.for thread_binding "threadIdx.x" %j from %c0 extent %c128 step %c1 {
    }
    // expected-error @+1 {{loop `k` binds threadIdx.x with extent 64, but loop `j` of the same kernel binds it with extent 128}}
    tir.launch_thread "threadIdx.x" %k extent %c64 {
    }
  }
  return
}

// -----

func.func @minima() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  // expected-note @+1 {{first bound here}}
  tir.for thread_binding "vthread.x" %j from %c0 extent %c4 step %c1 {
    // expected-error @+1 {{binds vthread.x with minimum 1, but loop `j` of the same kernel binds it with minimum 0}}
    tir.for thread_binding "vthread.x" %k from %c1 extent %c4 step %c1 {
    }
  }
  return
}

// -----

func.func @symbolic(%n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %twice = arith.muli %n, %c2 : index
  // expected-note @+1 {{first bound here}}
  tir.for thread_binding "blockIdx.x" %j from %c0 extent %twice step %c1 {
    // expected-error @+1 {{with extent arg0, but loop `j` of the same kernel binds it with extent arg0 * 2}}
    tir.for thread_binding "blockIdx.x" %k from %c0 extent %n step %c1 {
    }
  }
  return
}

// -----

func.func @triangle() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "blockIdx.x" %i from %c0 extent %c4 step %c1 {
    // expected-error @+1 {{its extent must be known before the kernel starts}}
    tir.for thread_binding "threadIdx.x" %j from %c0 extent %i step %c1 {
    }
  }
  return
}
