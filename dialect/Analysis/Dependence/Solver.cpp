// Upstream's search for an integer point has no budget, and takes time
// exponential in the number of unknowns. Those of a loop nest can nearly all be
// eliminated, so it gets only what is left.

#include "Analysis/Dependence/Solver.h"

#include "mlir/Analysis/Presburger/IntegerRelation.h"
#include "llvm/ADT/MapVector.h"

#include <numeric>

namespace mlir::tir {
namespace {

constexpr size_t kMostRows = 600, kMostColumns = 16;
/// For one question: the conjunctions tried, and the products pinned down.
constexpr int kMostTrials = 1500, kMostRefinements = 24;

const Answer kImpossible{false, std::nullopt};

struct Conjunction {
  std::vector<Linear> zeros, nonNegatives;
};

/// Divides by the common factor, and rounds the constant down. False if that
/// lost something.
bool reduce(Linear &row) {
  int64_t common = 0;
  for (int64_t factor : llvm::make_second_range(row.terms))
    common = std::gcd(common, factor);
  if (common == 0)
    return row.constant == 0;
  for (auto &term : row.terms)
    term.second /= common;
  bool isExact = row.constant % common == 0;
  row.constant = llvm::divideFloorSigned(row.constant, common);
  return isExact;
}

/// Keeps the tightest of parallel rows. False if some contradict each other.
bool normalize(Conjunction &rows) {
  if (!llvm::all_of(rows.zeros, reduce))
    return false;
  llvm::erase_if(rows.zeros, [](Linear &row) { return row.terms.empty(); });
  std::map<Linear::Terms, int64_t> tightest;
  for (Linear &row : rows.nonNegatives) {
    reduce(row);
    if (row.terms.empty() && row.constant < 0)
      return false;
    if (row.terms.empty())
      continue;
    int64_t &least = tightest.try_emplace(row.terms, INT64_MAX).first->second;
    least = std::min(least, row.constant);
  }
  rows.nonNegatives.clear();
  for (auto &[terms, constant] : tightest) {
    Linear row = constant;
    row.terms = terms;
    auto opposite = tightest.find((-row).terms);
    int64_t room = opposite == tightest.end() ? 1 : constant + opposite->second;
    if (room < 0)
      return false;
    if (room > 0)
      rows.nonNegatives.push_back(row);
    else if (terms.front().second > 0)
      rows.zeros.push_back(row);
  }
  return true;
}

Answer askUpstream(ArrayRef<Linear> rows) {
  llvm::MapVector<unsigned, unsigned> columns;
  for (const Linear &row : rows)
    for (unsigned unknown : llvm::make_first_range(row.terms))
      columns.try_emplace(unknown, columns.size());
  if (columns.size() > kMostColumns || rows.size() > 4 * kMostColumns)
    return {};
  presburger::IntegerPolyhedron set(
      presburger::PresburgerSpace::getSetSpace(columns.size()));
  for (const Linear &row : rows) {
    SmallVector<int64_t> dense(columns.size() + 1);
    for (auto [unknown, factor] : row.terms)
      dense[columns[unknown]] = factor;
    dense.back() = row.constant;
    set.addInequality(dense);
  }
  auto point = set.findIntegerSample();
  if (!point)
    return kImpossible;
  Sample sample;
  for (auto [unknown, column] : columns) {
    if (llvm::abs((*point)[column]) > INT64_MAX / 4)
      return {};
    sample[unknown] = static_cast<int64_t>((*point)[column]);
  }
  return {true, sample};
}

Answer solveRows(Conjunction rows);

/// Solves an equation for an unknown. If none has the factor 1, it takes a step
/// of Euclid's algorithm instead, which changes the meaning of one.
Answer eliminateEquation(Conjunction rows) {
  Linear row;
  unsigned unknown = 0;
  int64_t factor = INT64_MAX;
  for (const Linear &each : rows.zeros)
    for (auto [own, times] : each.terms)
      if (std::abs(times) < factor)
        std::tie(row, unknown, factor) =
            std::tuple(times > 0 ? each : -each, own, std::abs(times));
  Linear value = factor == 1 ? Linear(-row.constant) : Linear::of(unknown);
  for (auto [own, times] : row.terms)
    if (own != unknown)
      value = value - Linear::of(own) * llvm::divideFloorSigned(times, factor);
  for (Linear &each : llvm::concat<Linear>(rows.zeros, rows.nonNegatives))
    each = each.substitute(unknown, value);
  Answer answer = solveRows(std::move(rows));
  if (!answer.sample)
    return answer;
  std::optional<int64_t> number = value.at(*answer.sample).getConstant();
  if (!number)
    return {};
  (*answer.sample)[unknown] = *number;
  return answer;
}

/// Prefers one whose elimination is exact, and then one that adds few rows.
std::optional<unsigned>
chooseUnknown(ArrayRef<Linear> rows,
              function_ref<bool(unsigned)> isKept = nullptr) {
  struct Side {
    int64_t count = 0, largest = 0;
  };
  std::map<unsigned, std::array<Side, 2>> bounds;
  for (const Linear &row : rows) {
    for (auto [unknown, factor] : row.terms) {
      if (isKept && isKept(unknown))
        continue;
      Side &side = bounds[unknown][factor > 0];
      side = {side.count + 1, std::max(side.largest, std::abs(factor))};
    }
  }
  auto cost = [](auto &entry) {
    auto [upper, lower] = entry.second;
    return std::pair(
        std::max<int64_t>(std::min(upper.largest, lower.largest), 1),
        upper.count * lower.count - upper.count - lower.count);
  };
  if (bounds.empty())
    return std::nullopt;
  return llvm::min_element(
             bounds,
             [&](auto &lhs, auto &rhs) { return cost(lhs) < cost(rhs); })
      ->first;
}

/// Fourier and Motzkin's elimination. None if that makes too many rows.
std::optional<Conjunction> eliminate(ArrayRef<Linear> rows, unsigned unknown) {
  Conjunction shadow;
  std::vector<Linear> lower, upper;
  for (const Linear &row : rows) {
    int64_t factor = row.getFactor(unknown);
    (factor ? factor > 0 ? lower : upper : shadow.nonNegatives).push_back(row);
  }
  if (shadow.nonNegatives.size() + lower.size() * upper.size() > kMostRows)
    return std::nullopt;
  for (const Linear &low : lower)
    for (const Linear &high : upper)
      shadow.nonNegatives.push_back(high * low.getFactor(unknown) -
                                    low * high.getFactor(unknown));
  return shadow;
}

Answer eliminateUnknown(ArrayRef<Linear> rows) {
  unsigned unknown = chooseUnknown(rows).value_or(0);
  std::optional<Conjunction> shadow = eliminate(rows, unknown);
  if (!shadow)
    return askUpstream(rows);
  Answer answer = solveRows(std::move(*shadow));
  if (!answer.isPossible)
    return answer;
  if (!answer.sample)
    return askUpstream(rows);

  int64_t least = INT64_MIN, most = INT64_MAX;
  for (const Linear &row : rows) {
    int64_t factor = row.getFactor(unknown);
    if (factor == 0)
      continue;
    std::optional<int64_t> rest = row.at(*answer.sample).getConstant();
    if (!rest)
      return {};
    if (factor > 0)
      least = std::max(least, llvm::divideCeilSigned(-*rest, factor));
    else
      most = std::min(most, llvm::divideFloorSigned(*rest, -factor));
  }
  if (least > most)
    return askUpstream(rows);
  (*answer.sample)[unknown] = std::clamp<int64_t>(0, least, most);
  return answer;
}

Answer solveRows(Conjunction rows) {
  for (Linear &row : llvm::concat<Linear>(rows.zeros, rows.nonNegatives))
    if (row.overflowed)
      return {};
  if (!normalize(rows))
    return kImpossible;
  if (!rows.zeros.empty())
    return eliminateEquation(std::move(rows));
  if (rows.nonNegatives.empty())
    return {true, Sample()};
  return eliminateUnknown(rows.nonNegatives);
}

/// How the product compares with `pivot * factor`.
Formula compareWith(const Multiple &multiple, int64_t pivot) {
  auto &[multiplier, factor, product] = multiple;
  Linear excess = product - factor * pivot;
  Formula isFlipped = less(factor, 0) & !equal(multiplier, pivot);
  return (equal(multiplier, pivot) & equal(excess, 0)) |
         (less(pivot, multiplier) & atMost(factor, excess)) |
         (less(multiplier, pivot) & atMost(excess, -factor)) | isFlipped;
}

class Search {
public:
  explicit Search(ArrayRef<Product> products) {
    for (auto &[unknown, lhs, rhs] : products) {
      multiples.push_back({lhs, rhs, Linear::of(unknown)});
      multiples.push_back({rhs, lhs, Linear::of(unknown)});
    }
    // The difference of two multiples of one factor is another.
    for (size_t first = 0, count = multiples.size(); first < count; ++first)
      for (size_t second = 0; second < first; ++second)
        if (Multiple a = multiples[first], b = multiples[second];
            a.factor == b.factor)
          multiples.push_back(
              {a.multiplier - b.multiplier, a.factor, a.product - b.product});
    std::reverse(multiples.begin(), multiples.end());
    for (const Multiple &multiple : multiples)
      laws.push_back(compareWith(multiple, 0));
  }

  Answer run(Conjunction rows, std::vector<const Formula *> choices,
             const Formula &goal) {
    if (++trials > kMostTrials)
      return {};
    std::vector<const Formula *> added;
    for (const Formula &part : goal.getConjuncts()) {
      if (part.kind == Formula::Any)
        added.push_back(&part);
      else
        (part.kind == Formula::Zero ? rows.zeros : rows.nonNegatives)
            .push_back(part.sum);
    }
    choices.insert(choices.begin(), added.begin(), added.end());
    Answer trial = solveRows(rows);
    if (!trial.sample)
      return trial;

    Formula broken = findBroken(rows, choices, *trial.sample);
    if (broken.is(true))
      return isExact(*trial.sample) ? trial : Answer();
    for (const Formula &option : broken.kind == Formula::Any
                                     ? ArrayRef(broken.parts)
                                     : ArrayRef(broken))
      if (Answer answer = run(rows, choices, option); answer.isPossible)
        return answer;
    return kImpossible;
  }

private:
  static bool isRight(const Multiple &multiple, const Sample &sample) {
    return multiple.product.at(sample) ==
           multiple.factor.at(sample) * multiple.multiplier.at(sample).constant;
  }

  bool isExact(const Sample &sample) const {
    return llvm::all_of(
        multiples, [&](const Multiple &each) { return isRight(each, sample); });
  }

  static bool isZero(const Linear &sum, const Conjunction &rows) {
    return llvm::none_of(std::array{sum - 1, -sum - 1}, [&](const Linear &row) {
      Conjunction more = rows;
      more.nonNegatives.push_back(row);
      return solveRows(std::move(more)).isPossible;
    });
  }

  Formula findBroken(const Conjunction &rows, ArrayRef<const Formula *> choices,
                     const Sample &sample) {
    for (const Formula *choice : choices)
      if (!choice->holdsAt(sample))
        return *choice;
    // Equal multipliers give equal products, which needs no split.
    for (const Multiple &multiple : multiples)
      if (multiple.multiplier.at(sample) == 0 && !isRight(multiple, sample) &&
          (trials += 2) < kMostTrials && isZero(multiple.multiplier, rows))
        return equal(multiple.product, 0);
    for (const Formula &law : laws)
      if (!law.holdsAt(sample))
        return law;
    for (const Multiple &multiple : multiples)
      if (!isRight(multiple, sample) && ++refinements <= kMostRefinements)
        return compareWith(multiple, multiple.multiplier.at(sample).constant);
    return {};
  }

  std::vector<Multiple> multiples;
  std::vector<Formula> laws;
  int trials = 0, refinements = 0;
};

} // namespace

Answer solve(const Formula &goal, ArrayRef<Product> products) {
  return goal.is(false) ? kImpossible : Search(products).run({}, {}, goal);
}

Formula project(const Formula &conjunction,
                function_ref<bool(unsigned)> isKept) {
  if (conjunction.is(false))
    return conjunction;
  std::optional<Conjunction> rows(std::in_place);
  for (const Formula &part : conjunction.getConjuncts())
    (part.kind == Formula::Zero ? rows->zeros : rows->nonNegatives)
        .push_back(part.sum);
  while (rows) {
    for (auto *list : {&rows->zeros, &rows->nonNegatives})
      llvm::erase_if(*list, [](const Linear &row) { return row.overflowed; });
    if (!normalize(*rows))
      return Formula::of(false);
    // An equation gives its unknown exactly, and adds no rows.
    std::optional<std::pair<unsigned, Linear>> solved;
    std::vector<Linear> all = rows->nonNegatives;
    for (const Linear &row : rows->zeros) {
      all.insert(all.end(), {row, -row});
      for (auto [unknown, factor] : row.terms)
        if (!solved && std::abs(factor) == 1 && !isKept(unknown))
          solved.emplace(unknown, Linear::of(unknown) - row * factor);
    }
    if (solved) {
      for (Linear &row : llvm::concat<Linear>(rows->zeros, rows->nonNegatives))
        row = row.substitute(solved->first, solved->second);
    } else if (std::optional<unsigned> unknown = chooseUnknown(all, isKept)) {
      rows = eliminate(all, *unknown);
    } else {
      Formula shadow;
      for (const Linear &row : all)
        shadow = shadow & atMost(0, row);
      return shadow;
    }
  }
  return {};
}

} // namespace mlir::tir
