include "mlir/Pass/PassBase.td"

// A pass that runs on `root`, or on any op. It may create ops of the common
// dialects, and of those in `more`.
class TirPass<string flag, string root = "", list<string> more = []>
    : Pass<flag, !if(!empty(root), "", "::mlir::" # root)> {
  let dependentDialects = !foreach(name, [
    "arith::ArithDialect", "math::MathDialect", "memref::MemRefDialect",
    "scf::SCFDialect", "tir::TirDialect", "vector::VectorDialect"] # more,
    "::mlir::" # name);

  // Whether users may run it alone, and rely on it from release to release.
  bit isPublic = false;
  // What it does, and why nothing of upstream's can stand in for it.
  code details = "";
  code whyNotUpstream = "";
  let description = "\n    " # !if(isPublic, "**Public.**", "**Internal.**") #
      "\n" # details # !if(!empty(whyNotUpstream), "",
          "\n    **Why not upstream's:**" # whyNotUpstream);
}
