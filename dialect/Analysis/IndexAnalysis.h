// Index values as sums of terms, and their bounds over enclosing loops.
//
// Passes need bounds that are expressions of outer values, that see through
// floor division and that use enclosing conditions, thousands of times in a
// compile. This analysis gets them by substituting one variable at a time,
// innermost first. Every answer is sound; when unsure it gives none.

#ifndef TIR_ANALYSIS_INDEXANALYSIS_H
#define TIR_ANALYSIS_INDEXANALYSIS_H

#include "IR/Tir.h"

#include "mlir/IR/IRMapping.h"

#include <deque>

namespace mlir::tir {

struct Atom;

/// A constant plus a sum of multiples of atoms.
struct IndexExpr {
  struct Term {
    const Atom *atom;
    int64_t factor;
    bool operator==(const Term &other) const {
      return atom == other.atom && factor == other.factor;
    }
  };

  IndexExpr(int64_t constant = 0) : constant(constant) {}
  explicit IndexExpr(const Atom *atom) : terms{{atom, 1}} {}

  IndexExpr operator+(const IndexExpr &other) const;
  IndexExpr operator*(int64_t factor) const;
  IndexExpr operator-() const { return *this * -1; }
  IndexExpr operator-(const IndexExpr &other) const { return *this + -other; }
  bool operator==(const IndexExpr &other) const {
    return !overflowed && !other.overflowed && constant == other.constant &&
           terms == other.terms;
  }

  std::optional<int64_t> getConstant() const;
  /// The number of atoms, counting those inside others each time they occur.
  size_t getSize() const;
  int64_t getFactor(const Atom *atom) const;
  /// Whether `test` holds for every value that the expression is made of.
  bool allValues(function_ref<bool(Value)> test) const;
  /// The factor of `value`, if it occurs in no other term.
  std::optional<int64_t> getStride(Value value) const;

  /// Outermost atom first.
  SmallVector<Term, 4> terms;
  int64_t constant = 0;
  /// A number left 64 bits, so the expression says nothing.
  bool overflowed = false;
};

struct Atom {
  enum Kind { Leaf, Div, Mod, Min, Max };
  Kind kind;
  /// The value of a leaf.
  Value value;
  /// The operands of the others. Div and Mod have a positive constant `rhs`.
  IndexExpr lhs, rhs;
  /// Loop depth, then age. An atom's bounds hold only lesser atoms.
  std::pair<unsigned, unsigned> order;
  size_t size = 1 + lhs.getSize() + rhs.getSize();
};

/// Holds no IR state beyond the values read, so make one for each rewrite.
class IndexAnalysis {
public:
  using ValueTest = function_ref<bool(Value)>;

  /// With a `context`, also uses the conditions that enclose it.
  explicit IndexAnalysis(Operation *context = nullptr);

  /// Uses the conditions that enclose `context`, or none, in place of those so
  /// far. Expressions that were read before stay comparable with new ones.
  void setContext(Operation *context);

  IndexExpr read(OpFoldResult value);
  /// An expression that is at least 0 exactly when the ordering `cmp` holds.
  std::optional<IndexExpr> readInequality(arith::CmpIOp cmp);

  IndexExpr div(const IndexExpr &lhs, int64_t rhs);
  IndexExpr mod(const IndexExpr &lhs, int64_t rhs);
  IndexExpr min(const IndexExpr &lhs, const IndexExpr &rhs);
  IndexExpr max(const IndexExpr &lhs, const IndexExpr &rhs);
  /// Turns `c * (x / c) + x % c` back into `x`.
  IndexExpr recombine(IndexExpr expr);

  /// `expr`, with what `replace` gives in the place of each value.
  IndexExpr substitute(const IndexExpr &expr,
                       function_ref<std::optional<IndexExpr>(Value)> replace);

  /// Inclusive bounds, each valid alone, made only of values that pass `keep`.
  SmallVector<IndexExpr> upperBounds(const IndexExpr &expr, ValueTest keep);
  SmallVector<IndexExpr> lowerBounds(const IndexExpr &expr, ValueTest keep);
  std::optional<int64_t> maximum(const IndexExpr &expr);
  std::optional<int64_t> minimum(const IndexExpr &expr);
  bool isNonNegative(const IndexExpr &expr);
  /// The value of `cmp`, if it is the same wherever it is reached.
  std::optional<bool> decide(arith::CmpIOp cmp);

  /// False for 64-bit data and what is computed from it, which may lie at the
  /// end of its range. Rearranging a comparison with it could overflow.
  bool isModest(Value value, Operation *user);
  /// For a caller that has tested `value` to be small.
  void assumeModest(Value value) { modest.insert(value); }
  /// Whether the bounds of `expr` hold although its ops wrap.
  bool isSafeFromOverflow(const IndexExpr &expr, Operation *user);

  /// The least value that `value` has at `user`, or -1 if it may be negative. A
  /// size is positive inside a loop that would be empty without it.
  int64_t getLeast(Value value, Operation *user);

  /// Builds `expr`, which must not have overflowed, from its values or from
  /// what `mapping` replaces them with.
  Value emit(OpBuilder &builder, Location loc, const IndexExpr &expr,
             const IRMapping *mapping = nullptr);

private:
  IndexExpr readOperation(Value value);
  IndexExpr leaf(Value value);
  IndexExpr intern(Atom::Kind kind, const IndexExpr &lhs, const IndexExpr &rhs);
  /// Whether a multiple of data that is not modest may have wrapped in `expr`.
  bool mayHaveWrapped(const IndexExpr &expr, Operation *user);
  void assumeEnclosing(Operation *context);
  void collectUpperBounds(const IndexExpr &expr, ValueTest keep,
                          SmallVectorImpl<IndexExpr> &bounds);
  SmallVector<IndexExpr> boundTerm(IndexExpr::Term term, ValueTest keep);
  SmallVector<IndexExpr> boundLeaf(Value value, bool upper);
  bool vanishesWith(const IndexExpr &extent, Value size);

  std::deque<Atom> atoms;
  DenseMap<Value, IndexExpr> known;
  DenseMap<Value, const Atom *> leaves;
  /// Each is at least 0.
  SmallVector<IndexExpr> facts;
  DenseSet<Value> modest;
  /// Limits the search for bounds, which can branch at every atom.
  int fuel = 0;
  unsigned nesting = 0;
  /// Of the calls of `read`, each of which takes stack.
  unsigned readDepth = 0;
};

/// The operands of a tree of `arith.andi`, or `condition` itself.
SmallVector<Value> getConjuncts(Value condition);

/// Adds the simplest conditions, each with its value, that together say that
/// `condition` has the value `holds`.
void splitCondition(Value condition, bool holds,
                    SmallVectorImpl<std::pair<Value, bool>> &parts);

/// Those of all the branches around `op`, the innermost first.
SmallVector<std::pair<Value, bool>> getEnclosingConditions(Operation *op);

/// The values that `op` and the ops in it take from outside.
SetVector<Value> getInputs(Operation *op);

/// `values`, and all that they are computed from. An iterator is computed from
/// its binding.
SetVector<Value> getSources(ValueRange values);

/// Whether `value` is defined outside `op`.
inline bool isDefinedOutside(Value value, Operation *op) {
  return !op->isAncestor(value.getParentBlock()->getParentOp());
}

} // namespace mlir::tir

#endif // TIR_ANALYSIS_INDEXANALYSIS_H
