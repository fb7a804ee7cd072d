// RUN: tir-opt %s --tir-add-line-tables --mlir-print-debuginfo | FileCheck %s

// CHECK-DAG: #llvm.di_file<"scale.py" in "src">
// CHECK-DAG: #llvm.di_compile_unit<{{.*}}emissionKind = LineTablesOnly
// CHECK-DAG: #llvm.di_subprogram<{{.*}}name = "scale"{{.*}}line = 3
// CHECK-DAG: #llvm.di_compile_unit<{{.*}}emissionKind = DebugDirectivesOnly
// EXAMPLE: --tir-add-line-tables --mlir-print-debuginfo
llvm.func @scale() {
  llvm.return loc("src/scale.py":4:5)
} loc("src/scale.py":3:1)
// END OF EXAMPLE

gpu.module @kernels {
  llvm.func @kernel() {
    llvm.return
  }
}
