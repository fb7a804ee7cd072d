#include "Analysis/Dependence/Formula.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir;
using namespace mlir::tir;

/// The margin leaves room to negate, and to add 1.
static bool isHuge(int64_t number) {
  constexpr int64_t kLargest = int64_t(1) << 61;
  return number > kLargest || number < -kLargest;
}

Linear Linear::of(unsigned unknown) {
  Linear sum;
  sum.terms.emplace_back(unknown, 1);
  return sum;
}

Linear Linear::operator+(const Linear &other) const {
  Linear sum = *this;
  sum.overflowed |= other.overflowed;
  auto add = [&](int64_t &to, int64_t amount) {
    sum.overflowed |= llvm::AddOverflow(to, amount, to) || isHuge(to);
  };
  add(sum.constant, other.constant);
  for (const auto &term : other.terms) {
    auto *at = llvm::partition_point(
        sum.terms, [&](auto &own) { return own.first < term.first; });
    if (at == sum.terms.end() || at->first != term.first) {
      sum.terms.insert(at, term);
      continue;
    }
    add(at->second, term.second);
    if (at->second == 0)
      sum.terms.erase(at);
  }
  return sum;
}

Linear Linear::operator*(int64_t factor) const {
  if (factor == 0)
    return 0;
  Linear product = *this;
  auto scale = [&](int64_t &number) {
    product.overflowed |=
        llvm::MulOverflow(number, factor, number) || isHuge(number);
  };
  scale(product.constant);
  for (auto &term : product.terms)
    scale(term.second);
  return product;
}

std::optional<int64_t> Linear::getConstant() const {
  if (overflowed || !terms.empty())
    return std::nullopt;
  return constant;
}

std::optional<unsigned> Linear::getUnknown() const {
  if (terms.size() != 1 || !(*this == of(terms.front().first)))
    return std::nullopt;
  return terms.front().first;
}

int64_t Linear::getFactor(unsigned unknown) const {
  for (auto [own, factor] : terms)
    if (own == unknown)
      return factor;
  return 0;
}

Linear Linear::substitute(unsigned unknown, const Linear &value) const {
  int64_t factor = getFactor(unknown);
  return factor ? *this + (value - of(unknown)) * factor : *this;
}

Linear Linear::at(const Sample &sample) const {
  Linear total = constant;
  total.overflowed = overflowed;
  for (auto [unknown, factor] : terms)
    if (auto found = sample.find(unknown); found != sample.end())
      total = total + Linear(found->second) * factor;
  return total;
}

static Formula join(Formula::Kind kind, const Formula &lhs,
                    const Formula &rhs) {
  bool decisive = kind == Formula::Any;
  if (lhs.is(decisive) || rhs.is(!decisive))
    return lhs;
  if (rhs.is(decisive) || lhs.is(!decisive))
    return rhs;
  Formula both{kind, 0, {}};
  for (const Formula *side : {&lhs, &rhs}) {
    if (side->kind == kind)
      llvm::append_range(both.parts, side->parts);
    else
      both.parts.push_back(*side);
  }
  return both;
}

Formula Formula::operator&(const Formula &other) const {
  return join(All, *this, other);
}

Formula Formula::operator|(const Formula &other) const {
  return join(Any, *this, other);
}

Formula Formula::operator!() const {
  if (kind == NonNegative)
    return less(sum, 0);
  if (kind == Zero)
    return less(0, sum) | less(sum, 0);
  Formula opposite = of(kind == Any);
  for (const Formula &part : parts)
    opposite = join(kind == Any ? All : Any, opposite, !part);
  return opposite;
}

bool Formula::operator<(const Formula &other) const {
  if (kind != other.kind || !(sum == other.sum))
    return std::tie(kind, sum) < std::tie(other.kind, other.sum);
  // Equality first, or each level would compare its parts both ways.
  auto [own, theirs] = std::mismatch(parts.begin(), parts.end(),
                                     other.parts.begin(), other.parts.end());
  return theirs != other.parts.end() && (own == parts.end() || *own < *theirs);
}

bool Formula::holdsAt(const Sample &sample) const {
  auto holds = [&](const Formula &part) { return part.holdsAt(sample); };
  if (kind == All)
    return llvm::all_of(parts, holds);
  if (kind == Any)
    return llvm::any_of(parts, holds);
  int64_t value = sum.at(sample).getConstant().value_or(-1);
  return kind == Zero ? value == 0 : value >= 0;
}

size_t Formula::getSize() const {
  size_t size = 1;
  for (const Formula &part : parts)
    size += part.getSize();
  return size;
}

void Formula::forEachUnknown(function_ref<void(unsigned)> visit) const {
  for (unsigned unknown : llvm::make_first_range(sum.terms))
    visit(unknown);
  for (const Formula &part : parts)
    part.forEachUnknown(visit);
}

Formula tir::atMost(const Linear &lhs, const Linear &rhs) {
  Linear margin = rhs - lhs;
  return margin.getConstant() ? Formula::of(margin.constant >= 0)
                              : Formula{Formula::NonNegative, margin, {}};
}

Formula tir::equal(const Linear &lhs, const Linear &rhs) {
  Linear gap = rhs - lhs;
  return gap.getConstant() ? Formula::of(gap.constant == 0)
                           : Formula{Formula::Zero, gap, {}};
}
