// The three ways in which the passes apply their patterns.

#ifndef TIR_TRANSFORMS_COMMON_PATTERNDRIVERS_H
#define TIR_TRANSFORMS_COMMON_PATTERNDRIVERS_H

#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::tir {

/// Each of `Patterns`, constructed from the context of `root` and from `args`.
template <typename... Patterns, typename... Args>
RewritePatternSet makePatterns(Operation *root, Args &&...args) {
  RewritePatternSet patterns(root->getContext());
  patterns.add<Patterns...>(root->getContext(), args...);
  return patterns;
}

/// Applies `patterns` under `root`, outer ops first, until none matches.
inline LogicalResult applyPatterns(Operation *root,
                                   RewritePatternSet patterns) {
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal()
      .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled)
      .setMaxIterations(GreedyRewriteConfig::kNoLimit);
  return applyPatternsGreedily(root, std::move(patterns), config);
}

template <typename First, typename... Rest, typename... Args>
LogicalResult applyPatterns(Operation *root, Args &&...args) {
  return applyPatterns(root, makePatterns<First, Rest...>(root, args...));
}

/// Tries each op once, inner ops first. It folds nothing, and cannot fail.
template <typename First, typename... Rest, typename... Args>
void walkPatterns(Operation *root, Args &&...args) {
  walkAndApplyPatterns(root, makePatterns<First, Rest...>(root, args...));
}

/// The same, for patterns that are functions.
template <typename... Functions>
void walkWith(Operation *root, Functions... functions) {
  RewritePatternSet patterns(root->getContext());
  (patterns.add(functions), ...);
  walkAndApplyPatterns(root, std::move(patterns));
}

/// Applies `patterns` to `ops` alone, which lie under `root`, the last first.
/// Folds nothing, since arithmetic may have to be legalized first.
inline LogicalResult applyToEach(Operation *root, ArrayRef<Operation *> ops,
                                 RewritePatternSet patterns) {
  if (ops.empty())
    return success();
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingOps)
      .setScope(&root->getRegion(0))
      .enableFolding(false)
      .enableConstantCSE(false);
  return applyOpPatternsGreedily(ops, std::move(patterns), config);
}

/// The same for each `Op`, in order. Unlike in a walk, `pattern` may erase
/// other ops than the one that it matches.
template <typename Op>
LogicalResult applyToEach(Operation *root,
                          LogicalResult (*pattern)(Op, PatternRewriter &)) {
  SmallVector<Operation *> ops;
  root->walk<WalkOrder::PostOrder, ReverseIterator>(
      [&](Op op) { ops.push_back(op); });
  RewritePatternSet patterns(root->getContext());
  return applyToEach(root, ops, std::move(patterns.add(pattern)));
}

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_PATTERNDRIVERS_H
