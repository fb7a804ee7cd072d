#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Analysis/Dependence/Preconditions.h"
#include "Analysis/Threads.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <numeric>
#include <set>

using namespace mlir;
using namespace mlir::tir;

/// After this many in one search, the next pair counts as a conflict.
constexpr int kMostPairs = 20000;
/// More writes than this to one buffer are not compared.
constexpr size_t kMostWrites = 32;
/// The most conflicts that one precondition excludes.
constexpr size_t kMostExclusions = 32;
/// A precondition must let a loop of symbolic extent be this long.
constexpr int64_t kLongLoop = 1 << 16;

Formula tir::precedes(AccessInstance earlier, AccessInstance later) {
  Formula isBefore = Formula::of(false), isTied;
  for (Operation *loop : getLoopsAround(earlier.access.op)) {
    if (!loop->isProperAncestor(later.access.op))
      break;
    Linear first = earlier.instance.getCounter(loop);
    Linear second = later.instance.getCounter(loop);
    isBefore = isBefore | (isTied & less(first, second));
    isTied = isTied & equal(first, second);
  }
  return earlier.access.position < later.access.position ? isTied | isBefore
                                                         : isBefore;
}

/// Whether equal elements of `first` and `second` have equal indices.
static bool areComparable(const Element &first, const Element &second,
                          const BufferAccess &access) {
  if (first.base != second.base ||
      first.indices.size() != second.indices.size())
    return false;
  Operation *view = first.base.getDefiningOp();
  if (first.base == access.buffer && view &&
      (isWholeBuffer(first.base) || isa<memref::GetGlobalOp>(view)))
    return true;
  // A buffer that a loop picks may be another in its next iteration.
  return getLoopsAround(&Value(first.base).getParentBlock()->front()).empty() &&
         !isa_and_nonnull<memref::ReinterpretCastOp>(view);
}

static Formula shareAllocation(AccessInstance first, AccessInstance second) {
  Value buffer = first.access.buffer;
  Formula isSame;
  if (buffer != second.access.buffer || !buffer.getDefiningOp() ||
      !isWholeBuffer(buffer))
    return isSame;
  for (Operation *loop : getLoopsAround(buffer.getDefiningOp()))
    if (getMemory(buffer) != Memory::Shared || !bindsThreads(loop))
      isSame = isSame & equal(first.instance.getCounter(loop),
                              second.instance.getCounter(loop));
  return isSame;
}

static Formula meetAt(AccessInstance first, const Element &left,
                      AccessInstance second, const Element &right) {
  Formula isSame = shareAllocation(first, second) & left.bounds & right.bounds;
  if (areComparable(left, right, first.access))
    for (auto [lhs, rhs] : llvm::zip(left.indices, right.indices))
      isSame = isSame & equal(lhs, rhs);
  return isSame;
}

Formula tir::meet(AccessInstance first, AccessInstance second) {
  return meetAt(first, first.instance.locate(first.access), second,
                second.instance.locate(second.access));
}

Formula tir::meetInStorage(Unknowns &unknowns, Operation *first,
                           StatementInstance &left, Operation *second,
                           StatementInstance &right) {
  auto isElements = [](Operation *op) {
    auto tile = dyn_cast<TileOp>(op);
    return tile ? tile.getType().getRank() == 1
                : getAccessIndices(op) && getSubscripts(op);
  };
  auto locate = [&](Operation *op, StatementInstance &instance, unsigned axis) {
    Linear index = instance.read((*getAccessIndices(op))[axis].get());
    if (int64_t extent = getAccessExtent(op, axis); extent > 1)
      index = index + unknowns.create({0, extent - 1});
    return unknowns.factorize(index);
  };
  Formula isSame;
  if (isElements(first) && isElements(second) &&
      getAccessedView(first) == getAccessedView(second) &&
      isDistinctBuffer(getAccessedView(first)))
    for (unsigned axis = 0; axis < getAccessIndices(first)->size(); ++axis)
      isSame = isSame &
               equal(locate(first, left, axis), locate(second, right, axis));
  return isSame;
}

bool tir::hasDisjointWrites(Value buffer, ForOp loop) {
  if (!isOnlyAccessed(buffer))
    return false;
  Accesses accesses(loop->getParentWithTrait<OpTrait::IsIsolatedFromAbove>());
  SmallVector<Operation *> writes;
  for (Operation *user : buffer.getUsers())
    if (!isa<memref::LoadOp, TileOp>(user) && loop->isAncestor(user))
      writes.push_back(user);
  if (writes.size() > kMostWrites)
    return false;
  Unknowns unknowns;
  StatementInstance a(unknowns, accesses, loop, 1),
      b(unknowns, accesses, loop, 2);
  Formula isEarlier = less(a.getCounter(loop), b.getCounter(loop));
  for (Operation *first : writes)
    for (Operation *second : writes)
      if (unknowns
              .ask(meetInStorage(unknowns, first, a, second, b) & isEarlier &
                   a.reaches(first->getBlock()) & b.reaches(second->getBlock()))
              .isPossible)
        return false;
  return true;
}

static StringRef getVerb(const BufferAccess &access) {
  return access.isWrite ? "write" : "read";
}

void Conflict::explain(InFlightDiagnostic &diagnostic,
                       const Twine &advice) const {
  diagnostic << text << (isCertain && !needsInputs ? "" : advice.str());
  diagnostic.attachNote(later->op->getLoc()) << "the " << getVerb(*later);
  if (earlier != later)
    diagnostic.attachNote(earlier->op->getLoc())
        << "the earlier " << getVerb(*earlier);
}

static std::string describeRun(AccessInstance run, Operation *frame,
                               const Sample &sample) {
  SmallVector<std::string> parts;
  for (Operation *op : getLoopsAround(run.access.op))
    if (auto loop = dyn_cast<ForOp>(op); loop && frame->isAncestor(loop))
      parts.push_back(
          (loop.getVarName() + "=" +
           Twine(run.instance.read(loop.getInductionVar()).at(sample).constant))
              .str());
  return parts.empty() ? "a statement" : "iteration " + llvm::join(parts, ", ");
}

/// As in "lda=0". Empty for what the caller does not give, as a view's size.
static std::string describeInput(const Unknown &input, int64_t number) {
  auto argument =
      dyn_cast<BlockArgument>(Value::getFromOpaquePointer(input.identity[0]));
  if (!argument || !input.operands.empty())
    return "";
  std::string name = getDisplayName(argument);
  if (input.identity[1]) {
    int64_t axis = reinterpret_cast<intptr_t>(input.identity[1]) - 1;
    name += ".shape[" + std::to_string(axis) + "]";
    for (Operation *user : argument.getUsers())
      if (auto size = dyn_cast<memref::DimOp>(user);
          size && size.getConstantIndex() == axis)
        if (auto own = size->getAttrOfType<StringAttr>(kNameAttr))
          name = own.str();
  }
  if (argument.getType().isInteger(1))
    return name + (number ? "=True" : "=False");
  return name + "=" + std::to_string(number);
}

static Conflict describeConflict(AccessInstance earlier, AccessInstance later,
                                 Operation *frame, const Answer &answer,
                                 const Unknowns &unknowns,
                                 ArrayRef<unsigned> involved) {
  std::string name = getDisplayName(later.access.buffer);
  if (auto global = later.access.buffer.getDefiningOp<memref::GetGlobalOp>())
    name = global.getName();
  if (!answer.sample)
    return {&earlier.access, &later.access,
            "two accesses to `" + name + "` are not proved to be apart", false};
  Element first = earlier.instance.locate(earlier.access);
  Element second = later.instance.locate(later.access);
  bool isCertain = !first.isRegion && !second.isRegion &&
                   areComparable(first, second, earlier.access);
  bool needsInputs = false;
  std::set<std::string> inputs;
  for (unsigned number : involved) {
    const Unknown &unknown = unknowns[number];
    isCertain &=
        unknown.kind != Unknown::Data && unknown.kind != Unknown::Opaque;
    if (unknown.kind != Unknown::Input)
      continue;
    needsInputs = true;
    inputs.insert(
        describeInput(unknown, Linear::of(number).at(*answer.sample).constant));
  }
  inputs.erase("");
  bool isAlways = isCertain && !needsInputs;
  auto indices = llvm::map_range(second.indices, [&](const Linear &index) {
    return std::to_string(index.at(*answer.sample).constant);
  });
  std::string text;
  llvm::raw_string_ostream(text)
      << describeRun(later, frame, *answer.sample) << (isAlways ? " " : " may ")
      << getVerb(later.access) << (isAlways ? "s " : " ") << name << "["
      << (indices.empty() ? "()" : llvm::join(indices, ", ")) << "], which "
      << describeRun(earlier, frame, *answer.sample) << " "
      << getVerb(earlier.access) << "s";
  if (!inputs.empty())
    text += ", as when " + llvm::join(inputs, ", ");
  return {&earlier.access, &later.access, text, isCertain, needsInputs};
}

namespace {

/// Accesses of one block whose indices differ by constants, as a vector's do.
struct AccessGroup {
  AccessList members;
  /// Takes in the elements of them all.
  Element hull;
};

} // namespace

static std::vector<AccessGroup> formGroups(const AccessList &accesses,
                                           StatementInstance &instance,
                                           Unknowns &unknowns) {
  using Key = std::tuple<Block *, bool, const void *, std::vector<Linear>>;
  std::map<Key, size_t> numbers;
  std::vector<AccessGroup> groups;
  std::vector<std::vector<Element>> elements;
  for (const BufferAccess *access : accesses) {
    Element element = instance.locate(*access);
    std::vector<Linear> shape;
    for (const Linear &index : element.indices)
      shape.push_back(index - index.constant);
    Key key(access->op->getBlock(), access->isWrite,
            element.base.getAsOpaquePointer(), shape);
    auto [entry, isNew] = numbers.try_emplace(key, groups.size());
    if (isNew) {
      groups.push_back({{}, element});
      elements.emplace_back();
    }
    groups[entry->second].members.push_back(access);
    elements[entry->second].push_back(element);
  }
  for (auto [group, own] : llvm::zip(groups, elements)) {
    for (auto [axis, index] : llvm::enumerate(group.hull.indices)) {
      int64_t least = 0, most = 0, step = 0;
      for (const Element &element : own) {
        int64_t offset = element.indices[axis].constant - index.constant;
        least = std::min(least, offset);
        most = std::max(most, offset);
        step = std::gcd(step, offset);
      }
      if (step > 0)
        index = index + unknowns.create({least / step, most / step}) * step;
    }
  }
  // "Reads what another writes" explains more than "writes what it writes".
  std::stable_partition(
      groups.begin(), groups.end(),
      [](const AccessGroup &group) { return !group.members.front()->isWrite; });
  return groups;
}

std::optional<Conflict> Dependences::findConflict(const AccessList &earlier,
                                                  const AccessList &later,
                                                  Operation *frame,
                                                  PairFilter byPlace,
                                                  PairFilter test) {
  StatementInstance first(unknowns, *this, frame, 1),
      second(unknowns, *this, frame, 2);
  std::vector<AccessGroup> sources = formGroups(earlier, first, unknowns);
  std::set<Formula> cleared;
  int pairs = 0;
  for (const AccessGroup &sinks : formGroups(later, second, unknowns)) {
    for (const AccessGroup &group : sources) {
      AccessInstance a{*group.members.front(), first},
          b{*sinks.members.front(), second};
      if (!a.access.isWrite && !b.access.isWrite)
        continue;
      Formula bothRun = byPlace(a, b) & first.reaches(a.access.op->getBlock()) &
                        second.reaches(b.access.op->getBlock());
      if (bothRun.is(false))
        continue;
      if (group.members.size() * sinks.members.size() > 1 &&
          !unknowns.ask(meetAt(a, group.hull, b, sinks.hull) & bothRun)
               .isPossible)
        continue;
      for (const BufferAccess *sink : sinks.members) {
        for (const BufferAccess *source : group.members) {
          AccessInstance from{*source, first}, to{*sink, second};
          Formula goal = test ? test(from, to) : Formula();
          if (goal.is(false))
            continue;
          goal = meet(from, to) & goal & bothRun;
          if (goal.is(false) || excluded.count(goal) ||
              !cleared.insert(goal).second)
            continue;
          Answer answer = ++pairs > kMostPairs ? Answer() : unknowns.ask(goal);
          if (!answer.isPossible)
            continue;
          Conflict conflict = describeConflict(
              from, to, frame, answer, unknowns, unknowns.pose(goal).involved);
          conflict.bothRun = bothRun;
          conflict.goal = goal;
          return conflict;
        }
      }
    }
  }
  return std::nullopt;
}

/// Whether the axes that all `accesses` index alike keep the iterations apart.
/// That is the usual case, and takes one question.
bool Dependences::separates(ForOp loop, const AccessList &accesses,
                            PairFilter byPlace) {
  StatementInstance first(unknowns, *this, loop, 1),
      second(unknowns, *this, loop, 2);
  AccessInstance a{*accesses.front(), first}, b{*accesses.front(), second};
  Element left = first.locate(a.access), right = second.locate(b.access);
  Block *common = a.access.op->getBlock();
  for (const BufferAccess *access : accesses) {
    Element own = first.locate(*access);
    if (!areComparable(own, left, *access))
      return false;
    for (auto [index, lhs, rhs] :
         llvm::zip(own.indices, left.indices, right.indices))
      if (!(index == lhs))
        lhs = rhs = 0;
    while (!common->findAncestorOpInBlock(*access->op))
      common = common->getParentOp()->getBlock();
  }
  left.bounds = right.bounds = {};
  return !unknowns
              .ask(meetAt(a, left, b, right) & byPlace(a, b) &
                   first.reaches(common) & second.reaches(common))
              .isPossible;
}

std::optional<Conflict>
Dependences::findRace(ForOp loop, const AccessList &accesses, PairFilter test) {
  auto isEarlier = [&](AccessInstance earlier, AccessInstance later) {
    return less(earlier.instance.getCounter(loop),
                later.instance.getCounter(loop));
  };
  if (accesses.empty() || separates(loop, accesses, isEarlier))
    return std::nullopt;
  return findConflict(accesses, accesses, loop, isEarlier,
                      [&](AccessInstance earlier, AccessInstance later) {
                        if (earlier.access.isAtomic && later.access.isAtomic)
                          return Formula::of(false);
                        return test ? test(earlier, later) : Formula();
                      });
}

std::optional<Formula> Dependences::findPrecondition(ForOp loop,
                                                     const AccessList &accesses,
                                                     PairFilter test) {
  Linear extent =
      StatementInstance(unknowns, *this, loop, 1).read(loop.getExtent());
  Formula isLong =
      atMost(std::min(unknowns.getRange(extent).most, kLongLoop), extent);
  Formula precondition;
  std::set<Formula> before = excluded;
  while (std::optional<Conflict> race = findRace(loop, accesses, test)) {
    precondition = precondition & !projectOnInputs(unknowns, race->goal);
    // A loop that is safe only for sizes of 1 deserves its warning.
    Formula isUseful = race->bothRun & isLong & precondition;
    bool hasScalar = false;
    for (unsigned number : unknowns.pose(precondition).involved) {
      bool isInput = unknowns[number].kind == Unknown::Input;
      if (isInput && unknowns[number].identity[1])
        isUseful = isUseful & less(1, Linear::of(number));
      else
        hasScalar |= isInput;
    }
    Answer use = unknowns.ask(isUseful);
    if (excluded.size() == before.size() + kMostExclusions ||
        !(use.sample || (use.isPossible && hasScalar))) {
      excluded = before;
      return std::nullopt;
    }
    excluded.insert(race->goal);
  }
  return precondition;
}

bool Dependences::runsLate(Operation *op, ForOp loop) {
  StatementInstance instance(unknowns, *this, loop, 1);
  return unknowns
      .ask(instance.reaches(op->getBlock()) &
           less(0, instance.getCounter(loop)))
      .isPossible;
}
