// Whether a formula has a solution in integers.

#ifndef TIR_ANALYSIS_DEPENDENCE_SOLVER_H
#define TIR_ANALYSIS_DEPENDENCE_SOLVER_H

#include "Analysis/Dependence/Formula.h"

namespace mlir::tir {

/// Says that `unknown` is `lhs * rhs`.
struct Product {
  unsigned unknown;
  Linear lhs, rhs;
};

/// Says that `product` is `multiplier * factor`.
struct Multiple {
  Linear multiplier, factor, product;
};

struct Answer {
  /// False only if there is provably no solution.
  bool isPossible = true;
  /// A solution in small numbers, unless the search gave up.
  std::optional<Sample> sample;
};

/// Its work is bounded. A disjunction is split, and a product refined, only
/// once a trial solution breaks it.
Answer solve(const Formula &goal, ArrayRef<Product> products);

/// Inequalities on the kept unknowns that follow from a conjunction of
/// comparisons.
Formula project(const Formula &conjunction,
                function_ref<bool(unsigned)> isKept);

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_SOLVER_H
