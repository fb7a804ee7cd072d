// Passes for every target. Passes.td documents them.

#ifndef TIR_TRANSFORMS_COMMON_PASSES_H
#define TIR_TRANSFORMS_COMMON_PASSES_H

#include "IR/AttrNames.h"
#include "IR/Tir.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::tir {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Transforms/Common/Passes.h.inc"

/// Applies `patterns` under `root`, outer ops first, until none matches.
inline LogicalResult applyPatterns(Operation *root,
                                   RewritePatternSet patterns) {
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal()
      .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled)
      .setMaxIterations(GreedyRewriteConfig::kNoLimit);
  return applyPatternsGreedily(root, std::move(patterns), config);
}

/// The same, for patterns that need no arguments.
template <typename... Patterns>
LogicalResult applyPatterns(Operation *root) {
  RewritePatternSet patterns(root->getContext());
  patterns.add<Patterns...>(root->getContext());
  return applyPatterns(root, std::move(patterns));
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_PASSES_H
