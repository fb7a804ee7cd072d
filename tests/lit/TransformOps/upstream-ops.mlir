// RUN: tir-opt %S/Inputs/stages.mlir --transform-preload-library=transform-library-paths=%s \
// RUN:   --transform-interpreter | FileCheck %s
// RUN: mlir-opt %S/Inputs/stages.mlir --load-dialect-plugin=%plugin \
// RUN:   --transform-preload-library=transform-library-paths=%s --transform-interpreter \
// RUN:   | FileCheck %s

// CHECK:     tir.for parallel %i
// CHECK:       tir.for serial %j_0
// CHECK:         tir.for vectorized %j_1
// CHECK:           tir.block "P"
// CHECK:     tir.for parallel %i
// CHECK:       tir.for serial %j_0
// CHECK:         tir.for vectorized %j_1
// CHECK:           tir.block "Y"
// CHECK-NOT: unrolled
!op = !transform.any_op
module attributes {transform.with_named_sequence} {
  transform.named_sequence @in_lanes(%loop: !op {transform.readonly}) -> !op {
    %tiles, %lanes = transform.tir.split %loop {factors = [unit, 4]} : (!op) -> (!op, !op)
    transform.yield %lanes : !op
  }

  transform.named_sequence @__transform_main(%root: !op {transform.readonly}) {
    transform.tir.infer_blocks %root : (!op) -> ()
    %function = transform.structured.match ops{["func.func"]} in %root : (!op) -> !op
    %chosen = transform.alternatives %function : !op -> !op {
    ^bb0(%copy: !op):
      %loops = transform.structured.match ops{["tir.for"]} in %copy : (!op) -> !op
      transform.tir.unroll %loops : (!op) -> ()
      %Y = transform.tir.get_block %copy {name = "Y"} : (!op) -> !op
      transform.tir.compute_inline %Y : (!op) -> ()
      transform.yield %copy : !op
    }, {
    ^bb0(%copy: !op):
      %blocks = transform.structured.match ops{["tir.block"]} in %copy : (!op) -> !op
      %rows, %lanes = transform.foreach %blocks : !op -> !op, !op {
      ^bb0(%block: !op):
        %i, %j = transform.tir.get_loops %block : (!op) -> (!op, !op)
        %inner = transform.include @in_lanes failures(propagate) (%j) : (!op) -> !op
        transform.yield %i, %inner : !op, !op
      }
      transform.tir.parallel %rows : (!op) -> ()
      transform.tir.vectorize %lanes : (!op) -> ()
      transform.yield %copy : !op
    }
    transform.yield
  }
}
