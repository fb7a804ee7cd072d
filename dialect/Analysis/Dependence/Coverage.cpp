// Whether reads see only what was written nearby. The run of a write that
// serves a read is guessed from their subscripts, and the solver checks the
// guess, so a bad one only loses a proof.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Analysis/Threads.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

#include <set>

using namespace mlir;
using namespace mlir::tir;

namespace {

/// Finds values of some counters that give sums of them wanted values.
class Inverter {
public:
  Inverter(Unknowns &unknowns, DenseSet<unsigned> counters)
      : unknowns(unknowns), counters(std::move(counters)) {}

  void solve(std::vector<std::pair<Linear, Linear>> equations) {
    pending = std::move(equations);
    for (Linear &sum : llvm::make_first_range(pending))
      isolateRemainders(sum);
    auto countOpen = [&](const std::pair<Linear, Linear> &equation) {
      return getOpenTerms(substitute(equation.first)).size();
    };
    // What a quotient leaves open is settled last, as its remainder may follow.
    while (!pending.empty() || !quotients.empty()) {
      if (pending.empty())
        pending.push_back(quotients.pop_back_val());
      auto next = llvm::min_element(pending, [&](auto &lhs, auto &rhs) {
        return countOpen(lhs) < countOpen(rhs);
      });
      auto [sum, value] = *next;
      pending.erase(next);
      peel(substitute(sum), value);
    }
  }

  /// A counter that no equation decides is 0.
  Linear get(const Linear &counter) {
    Linear value = substitute(counter);
    return value.overflowed || isOpen(value) ? 0 : value;
  }

private:
  bool isOpen(const Linear &sum) const {
    return unknowns.mentions(
        sum, [&](unsigned number) { return counters.contains(number); });
  }

  Linear::Terms getOpenTerms(const Linear &sum) const {
    Linear::Terms open;
    for (auto term : sum.terms)
      if (isOpen(Linear::of(term.first)))
        open.push_back(term);
    return open;
  }

  /// `x % d` is read as `x - d * (x / d)`, which hides how small it is. Beside
  /// other digits, it becomes a counter of its own.
  void isolateRemainders(Linear &sum) {
    for (auto term : getOpenTerms(sum)) {
      unsigned number = term.first;
      const Unknown &quotient = unknowns[number];
      if (quotient.kind != Unknown::Quotient)
        continue;
      Linear whole = quotient.operands[0];
      int64_t divisor = quotient.operands[1].getConstant().value_or(0);
      Linear::Terms parts = getOpenTerms(whole);
      auto isPart = [&](auto term) {
        return llvm::is_contained(llvm::make_first_range(parts), term.first);
      };
      auto shown = llvm::find_if(sum.terms, isPart);
      if (divisor < 2 || shown == sum.terms.end() || remainders.count(number))
        continue;
      int64_t times = shown->second / parts.front().second;
      Linear others = sum - (whole - Linear::of(number) * divisor) * times;
      if (!isOpen(others) || llvm::any_of(others.terms, isPart))
        continue;
      Linear rest = remainders[number] = unknowns.create({0, divisor - 1});
      counters.insert(*rest.getUnknown());
      quotients.emplace_back(whole - rest, 0);
      sum = others + rest * times;
    }
  }

  Linear substitute(const Linear &sum) {
    Linear result = sum;
    for (auto [number, factor] : getOpenTerms(sum)) {
      const Unknown &unknown = unknowns[number];
      if (auto found = solved.find(number); found != solved.end())
        result = result.substitute(number, found->second);
      else if (unknown.kind == Unknown::Product)
        result = result.substitute(
            number, unknowns.multiply(substitute(unknown.operands[0]),
                                      substitute(unknown.operands[1])));
    }
    return result;
  }

  /// Reads `value` as a number whose digits are the open terms of `sum`.
  void peel(const Linear &sum, const Linear &value) {
    Linear open;
    open.terms = getOpenTerms(sum);
    Linear rest = value - (sum - open);
    auto weight = [&](std::pair<unsigned, int64_t> term) {
      return std::pair(unknowns[term.first].kind == Unknown::Product,
                       std::abs(term.second));
    };
    while (!open.terms.empty() && !rest.overflowed) {
      auto [number, factor] = *llvm::max_element(
          open.terms, [&](auto a, auto b) { return weight(a) < weight(b); });
      if (factor < 0) {
        open = -open;
        rest = -rest;
        factor = -factor;
      }
      open = open - Linear::of(number) * factor;
      Interval others = unknowns.getRange(open);
      int64_t least = others.least == INT64_MIN ? 0 : others.least;
      Linear digit = unknowns.divide(rest - least, factor);
      // Where windows overlap, the last that holds the element serves.
      int64_t most = unknowns[number].range.most;
      if (most != INT64_MAX && others.most != INT64_MAX &&
          others.most - least >= factor)
        digit = unknowns.choose(atMost(digit, most), digit, most);
      rest = rest - assign(number, digit) * factor;
    }
  }

  /// Gives the value that the unknown then has.
  Linear assign(unsigned number, Linear value) {
    const Unknown &unknown = unknowns[number];
    if (unknown.kind == Unknown::Product) {
      bool isLeft = isOpen(unknown.operands[0]);
      Linear factor = unknown.operands[isLeft ? 1 : 0];
      Linear multiplier = unknowns.divide(value, factor);
      pending.emplace_back(unknown.operands[isLeft ? 0 : 1], multiplier);
      value = unknowns.multiply(multiplier, factor);
    } else if (unknown.kind == Unknown::Quotient) {
      quotients.emplace_back(unknown.operands[0] - remainders[number],
                             unknowns.multiply(value, unknown.operands[1]));
    } else if (unknown.kind == Unknown::Choice) {
      pending.emplace_back(
          unknown.operands[isOpen(unknown.operands[0]) ? 0 : 1], value);
    }
    return solved[number] = isOpen(value) ? 0 : value;
  }

  Unknowns &unknowns;
  DenseSet<unsigned> counters;
  std::map<unsigned, Linear> solved, remainders;
  std::vector<std::pair<Linear, Linear>> pending;
  SmallVector<std::pair<Linear, Linear>, 0> quotients;
};

} // namespace

/// Whether a run of `write` in the same iteration of `same` loops as `read`
/// gives it its element. Past their common loops, that pairs theirs by depth.
static Formula isServed(Dependences &dependences, AccessInstance read,
                        const BufferAccess &write, size_t same,
                        function_ref<bool(StringRef)> isPinned) {
  Unknowns &unknowns = dependences.unknowns;
  StatementInstance open(unknowns, dependences,
                         write.op->getParentOfType<ModuleOp>(), 2);
  StatementInstance guess = open;
  SmallVector<Operation *> loops = getLoopsAround(write.op), free;
  SmallVector<Operation *> theirs = getLoopsAround(read.access.op);
  DenseSet<unsigned> counters;
  for (auto [depth, loop] : llvm::enumerate(loops)) {
    Operation *twin = depth < same ? theirs[depth] : nullptr;
    if (isPinned && isPinned(getTag(loop)) && twin != loop) {
      twin = nullptr;
      for (Operation *other : theirs)
        twin = getTag(other) == getTag(loop) ? other : twin;
      if (!twin)
        return Formula::of(false);
    }
    if (twin) {
      open.setCounter(loop, read.instance.getCounter(twin));
      guess.setCounter(loop, read.instance.getCounter(twin));
    } else if (auto number = open.getCounter(loop).getUnknown()) {
      counters.insert(*number);
      free.push_back(loop);
    }
  }

  Element wanted = read.instance.locate(read.access),
          given = open.locate(write);
  if (wanted.base != write.buffer || given.base != write.buffer ||
      !isa<memref::StoreOp>(write.op))
    return Formula::of(false);
  std::vector<std::pair<Linear, Linear>> equations;
  for (auto [index, value] : llvm::zip(given.indices, wanted.indices))
    equations.emplace_back(index, value);
  Inverter inverter(unknowns, counters);
  inverter.solve(equations);
  for (Operation *loop : free)
    guess.setCounter(loop, inverter.get(open.getCounter(loop)));
  AccessInstance source{write, guess};
  return meet(source, read) & guess.reaches(write.op->getBlock()) &
         precedes(source, read);
}

bool Dependences::isCovered(const BufferAccess &read, const AccessList &writes,
                            size_t depth,
                            function_ref<bool(StringRef)> isPinned) {
  StatementInstance instance(unknowns, *this,
                             read.op->getParentOfType<ModuleOp>(), 1);
  Element element = instance.locate(read);
  if (element.base != read.buffer || !isa<MemRefType>(read.buffer.getType()))
    return false;
  // A read outside the buffer is another check's business.
  Formula runs = instance.reaches(read.op->getBlock()) & element.bounds;
  for (auto [axis, index] : llvm::enumerate(element.indices))
    runs = runs & atMost(0, index) &
           less(index, instance.readSize(read.buffer, axis));

  // The nearest write is the likeliest.
  AccessList nearest(writes);
  llvm::sort(nearest, [&](auto *lhs, auto *rhs) {
    return read.position - lhs->position < read.position - rhs->position;
  });
  Formula isMissed;
  std::set<Formula> tried;
  for (const BufferAccess *write : nearest) {
    size_t common = llvm::count_if(getLoopsAround(write->op), [&](auto *loop) {
      return loop->isProperAncestor(read.op);
    });
    auto guesses = llvm::to_vector(
        llvm::reverse(llvm::seq(std::min(depth, common + 1), common + 1)));
    size_t paired = std::min(getLoopsAround(write->op).size(),
                             getLoopsAround(read.op).size());
    if (paired > common && common >= depth)
      guesses.push_back(paired);
    for (size_t same : guesses) {
      Formula misses =
          !isServed(*this, {read, instance}, *write, same, isPinned);
      if (misses.is(true) || !tried.insert(misses).second)
        continue;
      if (!unknowns.ask(misses & runs).isPossible)
        return true;
      isMissed = isMissed & misses;
    }
  }
  return !unknowns.ask(isMissed & runs).isPossible;
}

bool Dependences::isPrivate(Value buffer, ForOp loop) {
  AccessList inside = find(buffer, loop), writes = getWrites(inside);
  size_t depth = getLoopsAround(loop).size() + 1;
  for (const BufferAccess *access : inside)
    if (access->isAtomic ||
        (!access->isWrite && !isCovered(*access, writes, depth)))
      return false;

  Operation *function = loop->getParentOfType<FunctionOpInterface>();
  AccessList outside = find(buffer, function);
  llvm::erase_if(outside,
                 [&](auto *access) { return loop->isAncestor(access->op); });
  auto anywhere = [](AccessInstance, AccessInstance) { return Formula(); };
  for (const BufferAccess *read : outside) {
    if ((read->isWrite && !read->isAtomic) ||
        !findConflict(writes, {read}, function, anywhere, precedes))
      continue;
    AccessList sameSide = getWrites(outside);
    llvm::erase_if(sameSide, [&](auto *write) {
      return (write->position < getPosition(loop)) !=
             (read->position < getPosition(loop));
    });
    size_t common = llvm::count_if(getLoopsAround(loop), [&](auto *outer) {
      return outer->isProperAncestor(read->op);
    });
    if (!isCovered(*read, sameSide, common))
      return false;
  }
  return true;
}

bool Dependences::overwrites(const AccessList &accesses, Value buffer) {
  AccessList writes = getWrites(accesses);
  // It has no subscripts, so it stands for a read of every element at the end.
  BufferAccess whole{&buffer.getParentBlock()->back(),
                     buffer,
                     buffer,
                     /*isWrite=*/false,
                     /*isAtomic=*/false,
                     UINT_MAX};
  return isCovered(whole, writes, 0) &&
         llvm::all_of(accesses, [&](const BufferAccess *access) {
           return (access->isWrite && !access->isAtomic) ||
                  isCovered(*access, writes, 0);
         });
}
