// The unknowns of a question, and what ties each to the others.

#ifndef TIR_ANALYSIS_DEPENDENCE_UNKNOWNS_H
#define TIR_ANALYSIS_DEPENDENCE_UNKNOWNS_H

#include "Analysis/Dependence/Solver.h"

#include <deque>
#include <set>

namespace mlir::tir {

/// Inclusive. An end that is not known is the end of `int64_t`.
struct Interval {
  int64_t least = INT64_MIN, most = INT64_MAX;
};

struct Unknown {
  enum Kind {
    /// How many iterations of a loop came before.
    Counter,
    /// A size or a scalar parameter.
    Input,
    /// What the memory holds, as some function of the operands.
    Data,
    /// Some other function of the operands.
    Opaque,
    Quotient,
    Product,
    /// The first operand if the guard holds, and otherwise the second.
    Choice,
  };
  auto key() const { return std::tie(kind, identity, operands, guard); }
  bool operator<(const Unknown &other) const { return key() < other.key(); }

  Kind kind;
  /// Tells functions of equal operands apart.
  std::array<const void *, 3> identity = {};
  std::vector<Linear> operands = {};
  Formula guard = {};
  Interval range = {};
};

/// Equal expressions get the same unknown.
class Unknowns {
public:
  Linear get(const Unknown &unknown);
  /// One that is tied to no other.
  Linear create(Interval range);
  const Unknown &operator[](unsigned number) const { return all[number]; }

  Linear multiply(const Linear &lhs, const Linear &rhs);
  /// These are `tir.floordiv` and `tir.floormod`, but for a divisor of 0, which
  /// leaves the whole remainder.
  Linear divide(const Linear &lhs, const Linear &rhs);
  Linear remainder(const Linear &lhs, const Linear &rhs);
  Linear choose(const Formula &guard, const Linear &lhs, const Linear &rhs);
  /// Whether the factors of `sum` are those of `divisor`, and more.
  bool isMultiple(const Linear &sum, const Linear &divisor) const;
  /// Turns `i * n + j * n` into `(i + j) * n`.
  Linear factorize(const Linear &sum);

  /// False only where the two are equal, as equal functions of equal operands.
  Formula mayDiffer(const Linear &lhs, const Linear &rhs) const;

  Interval getRange(const Linear &sum) const;
  /// Whether `test` holds for an unknown that `sum` is made of, at any depth.
  bool mentions(const Linear &sum, function_ref<bool(unsigned)> test) const;
  bool mentions(const Linear &sum, Unknown::Kind kind) const;

  /// A goal with the laws of its unknowns, and those unknowns.
  struct Question {
    Formula goal;
    std::vector<Product> products;
    SmallVector<unsigned> involved;
  };
  Question pose(const Formula &goal);
  Answer ask(const Formula &goal) {
    Question question = pose(goal);
    return solve(question.goal, question.products);
  }

private:
  /// A constant, and the other factors of a product.
  using Factors = std::pair<std::optional<int64_t>, std::multiset<Linear>>;

  Factors split(const Linear &whole) const;
  Formula define(unsigned number);
  Formula relateQuotients(ArrayRef<unsigned> used);

  std::deque<Unknown> all;
  std::map<Unknown, unsigned> numbers;
};

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_UNKNOWNS_H
