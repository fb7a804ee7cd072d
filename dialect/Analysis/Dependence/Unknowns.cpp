#include "Analysis/Dependence/Unknowns.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/Support/MathExtras.h"

#include <numeric>
#include <set>

using namespace mlir;
using namespace mlir::tir;

constexpr size_t kMostFactors = 16;

Linear Unknowns::get(const Unknown &unknown) {
  auto [entry, isNew] = numbers.try_emplace(unknown, all.size());
  if (isNew)
    all.push_back(unknown);
  return Linear::of(entry->second);
}

Linear Unknowns::create(Interval range) {
  all.push_back({Unknown::Counter, {}, {}, {}, range});
  return Linear::of(all.size() - 1);
}

/// Divides `sum` by the common factor of its parts, and gives that.
static int64_t extractFactor(Linear &sum) {
  int64_t common = sum.constant;
  for (int64_t factor : llvm::make_second_range(sum.terms))
    common = std::gcd(common, factor);
  sum.constant /= common;
  for (auto &term : sum.terms)
    term.second /= common;
  return common;
}

Linear Unknowns::multiply(const Linear &lhs, const Linear &rhs) {
  if (lhs.overflowed || rhs.overflowed)
    return lhs + rhs;
  if (lhs.terms.empty() || rhs.terms.empty())
    return lhs.terms.empty() ? rhs * lhs.constant : lhs * rhs.constant;
  Unknown product{Unknown::Product, {}, {lhs, rhs}};
  int64_t first = extractFactor(product.operands[0]);
  int64_t second = extractFactor(product.operands[1]);
  llvm::sort(product.operands);
  if (getRange(lhs).least >= 0 && getRange(rhs).least >= 0)
    product.range.least = 0;
  return get(product) * first * second;
}

Linear Unknowns::divide(const Linear &lhs, const Linear &rhs) {
  if (lhs.overflowed || rhs.overflowed)
    return lhs + rhs;
  if (!rhs.terms.empty()) {
    Unknown quotient{Unknown::Quotient, {}, {lhs, rhs}};
    if (getRange(lhs).least >= 0 && getRange(rhs).least >= 0)
      quotient.range = {0, getRange(lhs).most};
    return get(quotient);
  }
  int64_t divisor = rhs.constant;
  if (divisor <= 0)
    return divisor == 0 ? 0 : divide(-lhs, -rhs);

  Linear whole = llvm::divideFloorSigned(lhs.constant, divisor);
  Linear rest = llvm::mod(lhs.constant, divisor);
  for (auto [unknown, factor] : lhs.terms) {
    if (factor % divisor == 0)
      whole.terms.emplace_back(unknown, factor / divisor);
    else
      rest.terms.emplace_back(unknown, factor);
  }
  Interval range = getRange(rest);
  for (int64_t *end : {&range.least, &range.most})
    if (*end != INT64_MIN && *end != INT64_MAX)
      *end = llvm::divideFloorSigned(*end, divisor);
  if (range.least == range.most)
    return whole + range.least;
  return whole + get({Unknown::Quotient, {}, {rest, rhs}, {}, range});
}

Linear Unknowns::remainder(const Linear &lhs, const Linear &rhs) {
  return lhs - multiply(divide(lhs, rhs), rhs);
}

Linear Unknowns::choose(const Formula &guard, const Linear &lhs,
                        const Linear &rhs) {
  auto settles = [&](const Formula &test) {
    return test.is(true) ||
           (test.kind == Formula::NonNegative && getRange(test.sum).least >= 0);
  };
  if (lhs == rhs || settles(guard))
    return lhs;
  if (settles(!guard))
    return rhs;
  Interval left = getRange(lhs), right = getRange(rhs);
  Interval range{std::min(left.least, right.least),
                 std::max(left.most, right.most)};
  if (guard == atMost(rhs, lhs))
    range.least = std::max(left.least, right.least);
  if (guard == atMost(lhs, rhs))
    range.most = std::min(left.most, right.most);
  return get({Unknown::Choice, {}, {lhs, rhs}, guard, range});
}

Unknowns::Factors Unknowns::split(const Linear &whole) const {
  std::multiset<Linear> factors;
  Linear times = 1;
  for (std::vector<Linear> pending{whole}; !pending.empty();) {
    Linear next = pending.back();
    pending.pop_back();
    times = times * extractFactor(next);
    std::optional<unsigned> number = next.getUnknown();
    if (number && all[*number].kind == Unknown::Product &&
        pending.size() + factors.size() < kMostFactors)
      llvm::append_range(pending, all[*number].operands);
    else if (!(next == 1))
      factors.insert(next);
  }
  return {times.getConstant(), factors};
}

bool Unknowns::isMultiple(const Linear &sum, const Linear &divisor) const {
  if (sum == 0 || divisor == 0)
    return false;
  auto whole = split(sum), part = split(divisor);
  return whole != part && whole.first && part.first &&
         *whole.first % *part.first == 0 &&
         std::includes(whole.second.begin(), whole.second.end(),
                       part.second.begin(), part.second.end());
}

Linear Unknowns::factorize(const Linear &sum) {
  std::map<Linear, Linear> multipliers;
  Linear result = sum;
  for (auto [number, times] : sum.terms) {
    if (all[number].kind != Unknown::Product)
      continue;
    Linear multiplier = all[number].operands[0];
    Linear factor = all[number].operands[1];
    if (mentions(factor, Unknown::Counter))
      std::swap(multiplier, factor);
    // The product in a remainder must stay the one in its quotient's law.
    if (mentions(factor, Unknown::Counter) ||
        !mentions(multiplier, Unknown::Counter) ||
        (multiplier.getUnknown() && times < 0))
      continue;
    multipliers[factor] = multipliers[factor] + multiplier * times;
    result = result - Linear::of(number) * times;
  }
  for (auto &[factor, multiplier] : multipliers)
    result = result + multiply(multiplier, factor);
  return result;
}

Formula Unknowns::mayDiffer(const Linear &lhs, const Linear &rhs) const {
  Formula differs = Formula::of(false);
  std::set<std::pair<Linear, Linear>> seen;
  std::vector<std::pair<Linear, Linear>> pending{{lhs, rhs}};
  while (!pending.empty()) {
    auto [left, right] = pending.back();
    pending.pop_back();
    if (left == right || !seen.emplace(left, right).second)
      continue;
    std::optional<unsigned> a = left.getUnknown(), b = right.getUnknown();
    if (!a || !b || all[*a].kind != all[*b].kind ||
        all[*a].identity != all[*b].identity ||
        all[*a].operands.size() != all[*b].operands.size()) {
      differs = differs | !equal(left, right);
      continue;
    }
    const Formula &first = all[*a].guard, &second = all[*b].guard;
    differs = differs | (first & !second) | (second & !first);
    for (auto [own, other] : llvm::zip(all[*a].operands, all[*b].operands))
      pending.emplace_back(own, other);
  }
  return differs;
}

Interval Unknowns::getRange(const Linear &sum) const {
  Linear least = sum.constant, most = sum.constant;
  for (auto [number, factor] : sum.terms) {
    Interval own = all[number].range;
    least = least + Linear(factor > 0 ? own.least : own.most) * factor;
    most = most + Linear(factor > 0 ? own.most : own.least) * factor;
  }
  if (sum.overflowed)
    return {};
  return {least.getConstant().value_or(INT64_MIN),
          most.getConstant().value_or(INT64_MAX)};
}

bool Unknowns::mentions(const Linear &sum,
                        function_ref<bool(unsigned)> test) const {
  SetVector<unsigned> found(llvm::from_range,
                            llvm::make_first_range(sum.terms));
  for (size_t at = 0; at < found.size(); ++at) {
    if (test(found[at]))
      return true;
    const Unknown &unknown = all[found[at]];
    for (const Linear &operand : unknown.operands)
      found.insert_range(llvm::make_first_range(operand.terms));
    unknown.guard.forEachUnknown([&](unsigned each) { found.insert(each); });
  }
  return false;
}

bool Unknowns::mentions(const Linear &sum, Unknown::Kind kind) const {
  return mentions(sum,
                  [&](unsigned number) { return all[number].kind == kind; });
}

Formula Unknowns::define(unsigned number) {
  const Unknown &unknown = all[number];
  Linear self = Linear::of(number);
  Formula law;
  if (unknown.range.least != INT64_MIN)
    law = law & atMost(unknown.range.least, self);
  if (unknown.range.most != INT64_MAX)
    law = law & atMost(self, unknown.range.most);
  if (unknown.kind == Unknown::Choice)
    return law & ((unknown.guard & equal(self, unknown.operands[0])) |
                  ((!unknown.guard) & equal(self, unknown.operands[1])));
  if (unknown.kind != Unknown::Quotient)
    return law;
  Linear divisor = unknown.operands[1];
  Linear rest = unknown.operands[0] - multiply(self, divisor);
  Formula isBelow = atMost(0, rest) & less(rest, divisor);
  int64_t least = getRange(divisor).least;
  // A linear consequence, which spares the search from trying each divisor.
  if (least > 1 && !divisor.terms.empty())
    law = law & (less(self, 0) | atMost(self * least, unknown.operands[0]));
  if (least > 0)
    return law & isBelow;
  return law & (isBelow | (equal(divisor, 0) & equal(self, 0)) |
                (atMost(rest, 0) & less(divisor, rest)));
}

/// `f // b // a` is `f // (a * b)`, unless `a` is negative.
Formula Unknowns::relateQuotients(ArrayRef<unsigned> used) {
  auto isQuotient = [&](unsigned number) {
    return all[number].kind == Unknown::Quotient;
  };
  Formula laws;
  for (unsigned outer : llvm::make_filter_range(used, isQuotient)) {
    std::optional<unsigned> inner = all[outer].operands[0].getUnknown();
    if (!inner || !isQuotient(*inner))
      continue;
    const Linear &divisor = all[outer].operands[1];
    Linear both = multiply(divisor, all[*inner].operands[1]);
    if (both.overflowed || both.terms.empty())
      continue;
    Factors factors = split(both);
    Formula isNegative =
        getRange(divisor).least >= 0 ? Formula::of(false) : less(divisor, 0);
    for (unsigned direct : llvm::make_filter_range(used, isQuotient))
      if (factors.first && all[direct].operands[0] == all[*inner].operands[0] &&
          split(all[direct].operands[1]) == factors)
        laws =
            laws & (equal(Linear::of(outer), Linear::of(direct)) | isNegative);
  }
  return laws;
}

Unknowns::Question Unknowns::pose(const Formula &goal) {
  SetVector<unsigned> used;
  auto use = [&](unsigned number) { used.insert(number); };
  goal.forEachUnknown(use);
  Formula laws;
  std::vector<Product> products;
  for (size_t at = 0; at < used.size(); ++at) {
    Formula law = define(used[at]);
    law.forEachUnknown(use);
    llvm::append_range(laws.parts, law.getConjuncts());
    const Unknown &unknown = all[used[at]];
    if (unknown.kind == Unknown::Product) {
      const Linear &lhs = unknown.operands[0], &rhs = unknown.operands[1];
      Linear self = Linear::of(used[at]);
      products.push_back({used[at], lhs, rhs});
      // First, since it rules out the divisors of 0 in a fused loop that runs.
      if (unknown.range.least == 0 && !mentions(self, Unknown::Counter))
        laws.parts.insert(laws.parts.begin(),
                          (less(0, lhs) & less(0, rhs) & less(0, self)) |
                              (equal(lhs, 0) & equal(self, 0)) |
                              (equal(rhs, 0) & equal(self, 0)));
      for (const Linear &operand : unknown.operands)
        used.insert_range(llvm::make_first_range(operand.terms));
    }
  }
  laws = relateQuotients(used.getArrayRef()) & laws;
  return {goal & laws, products, llvm::to_vector(used)};
}
