// Conditions on integer unknowns.

#ifndef TIR_ANALYSIS_DEPENDENCE_FORMULA_H
#define TIR_ANALYSIS_DEPENDENCE_FORMULA_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace mlir::tir {

/// A value for each unknown. One that is missing is 0.
using Sample = std::map<unsigned, int64_t>;

/// A constant plus a sum of multiples of numbered unknowns.
struct Linear {
  using Terms = SmallVector<std::pair<unsigned, int64_t>, 4>;

  Linear(int64_t constant = 0) : constant(constant) {}
  static Linear of(unsigned unknown);

  Linear operator+(const Linear &other) const;
  Linear operator*(int64_t factor) const;
  Linear operator-() const { return *this * -1; }
  Linear operator-(const Linear &other) const { return *this + -other; }
  auto key() const { return std::tie(constant, overflowed, terms); }
  bool operator==(const Linear &other) const { return key() == other.key(); }
  bool operator<(const Linear &other) const { return key() < other.key(); }

  std::optional<int64_t> getConstant() const;
  /// The unknown that is the whole of this sum, if there is one.
  std::optional<unsigned> getUnknown() const;
  int64_t getFactor(unsigned unknown) const;
  Linear substitute(unsigned unknown, const Linear &value) const;
  /// A constant, which may have overflowed.
  Linear at(const Sample &sample) const;

  /// Sorted, and with no factor of 0.
  Terms terms;
  int64_t constant = 0;
  /// A number left 62 bits, so the sum says nothing.
  bool overflowed = false;
};

/// Comparisons with 0, joined by `and` and `or`. The default is true.
struct Formula {
  enum Kind { NonNegative, Zero, All, Any };

  static Formula of(bool truth) { return {truth ? All : Any, 0, {}}; }
  Formula operator&(const Formula &other) const;
  Formula operator|(const Formula &other) const;
  Formula operator!() const;
  auto key() const { return std::tie(kind, sum, parts); }
  bool operator==(const Formula &other) const { return key() == other.key(); }
  bool operator<(const Formula &other) const;

  bool is(bool truth) const {
    return parts.empty() && kind == (truth ? All : Any);
  }
  ArrayRef<Formula> getConjuncts() const {
    return kind == All ? ArrayRef(parts) : ArrayRef(*this);
  }
  bool holdsAt(const Sample &sample) const;
  size_t getSize() const;
  void forEachUnknown(function_ref<void(unsigned)> visit) const;

  Kind kind = All;
  Linear sum;
  std::vector<Formula> parts;
};

Formula atMost(const Linear &lhs, const Linear &rhs);
Formula equal(const Linear &lhs, const Linear &rhs);
inline Formula less(const Linear &lhs, const Linear &rhs) {
  return atMost(lhs + 1, rhs);
}

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_FORMULA_H
