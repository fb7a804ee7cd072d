// Sizes as polynomials, which tell when two that are spelled apart are equal.

#ifndef TIR_CONVERSION_LINALGTOTIR_POLYNOMIALS_H
#define TIR_CONVERSION_LINALGTOTIR_POLYNOMIALS_H

#include "IR/Tir.h"

#include <map>

namespace mlir::tir::from_linalg {

/// The factor of each product of unknowns, which are numbered and sorted.
/// Factors wrap, as the ops do.
using Polynomial = std::map<std::vector<unsigned>, uint64_t>;

Polynomial multiply(const Polynomial &lhs, const Polynomial &rhs);

/// Reads the arithmetic on `index` and `i64`. `IndexAnalysis` cannot serve,
/// since it takes a product of sizes for an unknown.
class SizeAlgebra {
public:
  Polynomial read(Value value);

  /// Whether it is made of sizes and small numbers, and so has not wrapped.
  bool isModest(const Polynomial &polynomial) const;
  bool isNonNegative(const Polynomial &polynomial) const;
  /// Whether it is the unknown that stands for `value`.
  bool isUnknown(const Polynomial &polynomial, Value value) const;
  /// The value of `cmp`, if it is the same for all sizes.
  std::optional<bool> decide(arith::CmpIOp cmp);

  /// Builds an `index`.
  Value emit(OpBuilder &builder, Location loc, const Polynomial &polynomial);

private:
  struct Unknown {
    Value value;
    bool isModest, isNonNegative;
  };

  Polynomial readResult(Operation *op);
  Polynomial makeUnknown(Value value, bool isModest = false,
                         bool isNonNegative = false);

  std::vector<Unknown> unknowns;
  DenseMap<Value, Polynomial> known;
  unsigned depth = 0;
};

} // namespace mlir::tir::from_linalg

#endif // TIR_CONVERSION_LINALGTOTIR_POLYNOMIALS_H
