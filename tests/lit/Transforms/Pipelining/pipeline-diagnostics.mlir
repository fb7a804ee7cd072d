// RUN: tir-opt %s --tir-plan-pipelines --tir-pipeline-loops --split-input-file --verify-diagnostics

func.func @too_many_stages(%Y: memref<index>, %n: index) {
  // expected-error @below {{`software_pipeline_stage` of loop `k` needs a stage for each of its 1 statements, but has 2}}
  tir.for serial %k from %n extent %n step %n annotations {software_pipeline_stage = [0, 1]} {
    memref.store %k, %Y[] : memref<index>
  }
  return
}

// -----

func.func @huge_stage(%n: index) {
  // expected-error @below {{must be a list of integers from 0 to 15}}
  tir.for serial %k from %n extent %n step %n
      annotations {software_pipeline_stage = [36893488147419103232 : i128]} {
  }
  return
}

// -----

func.func @on_the_host(%Y: memref<index>, %n: index) {
  // expected-remark @below {{only a serial loop in a kernel is pipelined}}
  tir.for serial %k from %n extent %n step %n annotations {software_pipeline_stage = [0]} {
    memref.store %k, %Y[] : memref<index>
  }
  return
}

// -----

!tile = memref<4xf32, #tir.scope<"shared">>
func.func @unsafe(%X: memref<4xf32>, %Y: memref<4xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  tir.for thread_binding "threadIdx.x" %t from %c0 extent %c4 step %c1 {
    // expected-remark @below {{`S` is not pipelined: its fill reads memory that the loop writes}}
    tir.for serial %k from %c0 extent %c4 step %c1 annotations {software_pipeline_stage = [0, 1]} {
      %S = tir.alloc() : !tile
      %x = memref.load %X[%c0] : memref<4xf32>
      memref.store %x, %S[%t] : !tile
      %s = memref.load %S[%k] : !tile
      memref.store %s, %X[%t] : memref<4xf32>
    }
    // expected-remark @below {{`R` is not pipelined: the threads do not all run the loop equally often}}
    tir.for serial %k from %c0 extent %t step %c1 annotations {software_pipeline_stage = [0, 1]} {
      %R = tir.alloc() : !tile
      %x = memref.load %X[%k] : memref<4xf32>
      memref.store %x, %R[%t] : !tile
      %r = memref.load %R[%t] : !tile
      memref.store %r, %Y[%t] : memref<4xf32>
    }
  }
  return
}
