include "mlir/Pass/PassBase.td"

// A pass that runs on `root`, or on any op. It may create ops of the common
// dialects, and of those in `more`.
class TirPass<string flag, string root = "", list<string> more = []>
    : Pass<flag, !if(!empty(root), "", "::mlir::" # root)> {
  let dependentDialects = !foreach(name, [
    "arith::ArithDialect", "math::MathDialect", "memref::MemRefDialect",
    "scf::SCFDialect", "tir::TirDialect", "vector::VectorDialect"] # more,
    "::mlir::" # name);
}
