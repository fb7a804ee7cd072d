// Whether a kernel, run by its threads, computes what its loops do in order.

#include "Analysis/Buffers.h"
#include "Analysis/Locations.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Races/Resolver.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

/// A store that may run in any order with others of an equal `kind`.
struct Commuting {
  memref::StoreOp store;
  /// The reducer, and for `assign` the constant.
  std::pair<Reducer, Attribute> kind;
};

} // namespace

/// For each load and store of `accesses` that an atomic could stand for.
static DenseMap<Operation *, Commuting>
findCommuting(const AccessList &accesses, bool takesLocal) {
  DenseMap<Operation *, Commuting> found;
  for (const BufferAccess *access : accesses) {
    if (auto atomic = dyn_cast<memref::AtomicRMWOp>(access->op))
      found[atomic] = {nullptr, {atomic.getKind(), nullptr}};
    auto store = dyn_cast<memref::StoreOp>(access->op);
    if (!store || (isLocal(access->buffer) && !takesLocal) ||
        store->getParentOfType<InitOp>())
      continue;
    if (Attribute value; matchPattern(store.getValue(), m_Constant(&value)))
      found[store] = {store, {Reducer::assign, value}};
    std::optional<Update> update = matchUpdate(store);
    if (!update)
      continue;
    // The atomic reads where the store was, so no write may lie between.
    auto before =
        llvm::reverse(llvm::make_filter_range(accesses, [&](auto *each) {
          return each->position < access->position &&
                 (each->isWrite || each->op == update->load);
        }));
    if (!before.empty() && (*before.begin())->op == update->load)
      found[store] = found[update->load] = {store, {update->reducer, nullptr}};
  }
  return found;
}

namespace {

/// Data that the element of a scatter is computed from.
struct ScatterIndex {
  Linear value;
  /// A buffer, or the result of an atomic.
  Value source;
  /// Where in the buffer, or which run of the atomic.
  ArrayRef<Linear> place;
};

} // namespace

/// The slots that `loop` picks for a plain store. Neither a condition nor an
/// iteration's own scratch is one.
static SmallVector<ScatterIndex> findSlots(AccessInstance run, ForOp loop,
                                           const Unknowns &unknowns) {
  auto store = dyn_cast<memref::StoreOp>(run.access.op);
  if (!store || matchUpdate(store))
    return {};
  std::optional<unsigned> counter = run.instance.getCounter(loop).getUnknown();
  auto isPicked = [&](const Linear &sum) {
    return unknowns.mentions(sum,
                             [&](unsigned each) { return each == counter; });
  };
  SetVector<unsigned> parts;
  for (const Linear &index : run.instance.locate(run.access).indices)
    parts.insert_range(llvm::make_first_range(index.terms));
  SmallVector<ScatterIndex> slots;
  for (size_t at = 0; at < parts.size(); ++at) {
    const Unknown &unknown = unknowns[parts[at]];
    if (unknown.range.least == -1 && unknown.range.most == 0)
      continue;
    for (const Linear &operand : unknown.operands)
      parts.insert_range(llvm::make_first_range(operand.terms));
    if (unknown.kind != Unknown::Data)
      continue;
    ScatterIndex slot{Linear::of(parts[at]),
                      Value::getFromOpaquePointer(unknown.identity[0]),
                      unknown.operands};
    if (auto type = dyn_cast<MemRefType>(slot.source.getType())) {
      Value root = getRootBuffer(slot.source);
      if (!unknown.identity[1] || isLocal(root) ||
          !(isShared(root) || isDefinedOutside(root, loop)))
        continue;
      // A view that the loop picks is part of the place.
      slot.place = slot.place.take_front(type.getRank() + 1);
      if (root == slot.source)
        slot.place = slot.place.drop_front();
    } else if (Operation *op = slot.source.getDefiningOp();
               !op || !isAtomic(op)) {
      continue;
    }
    if (llvm::any_of(slot.place, isPicked))
      slots.push_back(slot);
  }
  return slots;
}

/// Whether `index` is computed from data, where `slot[t] if c else 0` may not
/// be.
static Formula readsData(const Linear &index, const Unknowns &unknowns) {
  Formula reads = Formula::of(false);
  for (unsigned number : llvm::make_first_range(index.terms)) {
    const Unknown &unknown = unknowns[number];
    auto through = [&](const Linear &part) {
      return readsData(part, unknowns);
    };
    bool isChoice = unknown.kind == Unknown::Choice;
    // Data that is clamped is still data.
    if (isChoice &&
        (unknown.guard == atMost(unknown.operands[0], unknown.operands[1]) ||
         unknown.guard == atMost(unknown.operands[1], unknown.operands[0])))
      reads =
          reads | through(unknown.operands[0]) | through(unknown.operands[1]);
    else if (isChoice)
      reads = reads | (unknown.guard & through(unknown.operands[0])) |
              ((!unknown.guard) & through(unknown.operands[1]));
    else if (unknown.kind == Unknown::Quotient)
      reads = reads | through(unknown.operands[0]);
    else if (unknowns.mentions(Linear::of(number), Unknown::Data))
      return {};
  }
  return reads;
}

/// Whether both runs scatter, and could be kept apart by their slots.
static Formula scatterApart(AccessInstance first, AccessInstance second,
                            ForOp loop, const Unknowns &unknowns) {
  SmallVector<ScatterIndex> left = findSlots(first, loop, unknowns);
  SmallVector<ScatterIndex> right = findSlots(second, loop, unknowns);
  if (left.empty() || right.empty())
    return Formula::of(false);
  Formula differs = Formula::of(left.size() != right.size());
  for (auto [own, other] : llvm::zip(left, right)) {
    differs = differs | Formula::of(own.source != other.source) |
              !equal(own.value, other.value);
    for (auto [lhs, rhs] : llvm::zip(own.place, other.place))
      differs = differs | !equal(lhs, rhs);
  }
  Formula scatters = Formula::of(false);
  for (AccessInstance run : {first, second})
    for (const Linear &index : run.instance.locate(run.access).indices)
      scatters = scatters | readsData(index, unknowns);
  return differs & scatters;
}

/// The update that `store` ends, if the threads of `loop` reduce it together.
std::optional<ThreadUpdate> Resolver::findSum(Operation *store, ForOp loop) {
  std::optional<ThreadUpdate> update;
  if (isa<memref::StoreOp>(store))
    update = findThreadUpdate(cast<memref::StoreOp>(store));
  if (!update || !llvm::is_contained(update->across, NestLoop(loop)))
    return std::nullopt;
  AccessList own, starts;
  for (const BufferAccess *access :
       dependences->find(getRootBuffer(update->getBuffer()), update->block)) {
    if (access->op == store)
      own.push_back(access);
    else if (auto init = access->op->getParentOfType<InitOp>();
             init && update->block->isAncestor(init))
      starts.push_back(access);
  }
  // The first thread runs the init, before all the updates.
  auto anywhere = [](AccessInstance, AccessInstance) { return Formula(); };
  if (llvm::any_of(
          starts,
          [&](auto *at) { return dependences->runsLate(at->op, loop); }) ||
      dependences->findConflict(own, starts, update->across.front(), anywhere,
                                precedes))
    return std::nullopt;
  return update;
}

LogicalResult Resolver::resolveBinding(ForOp loop, Value buffer) {
  AccessList accesses = dependences->find(buffer, loop);
  DenseMap<Operation *, ThreadUpdate> sums;
  bool isReordered = false;
  for (const BufferAccess *write : getWrites(accesses)) {
    if (std::optional<ThreadUpdate> sum = findSum(write->op, loop))
      sums[sum->load] = sums[sum->store] = *sum;
    if (auto store = dyn_cast<memref::StoreOp>(write->op))
      isReordered |= findThreadUpdate(store).has_value();
  }
  auto isUnsummed = [&](AccessInstance earlier, AccessInstance later) {
    auto sum = sums.find(later.access.op);
    Operation *op = earlier.access.op;
    auto init = op->getParentOfType<InitOp>();
    return Formula::of(sum == sums.end() ||
                       !(op == sum->second.load || op == sum->second.store ||
                         (init && sum->second.block->isAncestor(init))));
  };
  auto alloc = buffer.getDefiningOp<AllocOp>();
  if ((adopted.contains(alloc) && isOwnedBy(alloc, getTag(loop))) ||
      !dependences->findRace(loop, accesses, isUnsummed))
    return success();
  if (privatize(buffer, loop) || (alloc && adopt(alloc, loop)))
    return success();

  auto refuse = [&](const Conflict &race) -> LogicalResult {
    InFlightDiagnostic error = emitError(loop.getLoc())
                               << "loop `" << loop.getVarName()
                               << "` cannot be bound to " << getTag(loop)
                               << ": ";
    race.explain(error, kVouchAdvice);
    return error;
  };
  bool isTeam = isShared(buffer) && bindsThreads(loop);
  bool isUniform = isTeam && !variesIn(loop, buffer);
  // What every thread fills alike needs only one of them.
  if (isUniform &&
      getWrites(dependences->find(buffer, function)).front()->position >=
          dependences->getPosition(loop))
    return success();
  if (isTeam && loop->isAncestor(alloc)) {
    if (dependences->isPrivate(buffer, loop)) {
      // Threads that could not run one statement together get a copy each.
      // Otherwise they could mean to hand each other what they store.
      auto byWriters = [&](bool isOneStore) {
        return dependences->findRace(
            loop, getWrites(accesses), [&](AccessInstance a, AccessInstance b) {
              return Formula::of(!isOneStore || a.access.op == b.access.op);
            });
      };
      std::optional<Conflict> overwrite = byWriters(false);
      return overwrite && !byWriters(true) ? refuse(*overwrite) : success();
    }
    alloc->setAttr(kExplicitAttr, UnitAttr::get(loop.getContext()));
  }
  if (isVouched(loop))
    return success();

  bool isShareable = alloc && canShare(alloc, loop);
  DenseMap<Operation *, Commuting> commuting =
      findCommuting(accesses, isShareable);
  auto commute = [&](AccessInstance earlier, AccessInstance later) {
    auto first = commuting.find(earlier.access.op);
    auto second = commuting.find(later.access.op);
    return first != commuting.end() && second != commuting.end() &&
           first->second.kind == second->second.kind;
  };
  auto isUnstated = [&](AccessInstance earlier, AccessInstance later) {
    // Labels that mark one constant may well repeat.
    if (commute(earlier, later))
      return isUnsummed(earlier, later);
    return isUnsummed(earlier, later) &
           !scatterApart(earlier, later, loop, dependences->unknowns);
  };
  auto isLeft = [&](AccessInstance earlier, AccessInstance later) {
    return isUnstated(earlier, later) & Formula::of(!commute(earlier, later));
  };
  auto findRace = [&](PairFilter test, bool leavesRaces) {
    return isTeam ? findMisorder(alloc, loop, test, leavesRaces)
                  : dependences->findRace(loop, accesses, test);
  };
  std::optional<Conflict> race = findRace(isLeft, isSimulated);
  std::optional<Formula> precondition =
      race && !isTeam ? dependences->findPrecondition(loop, accesses, isLeft)
                      : std::nullopt;
  // The lowering puts a reduction in some order, which would hide its race.
  if (race && isSimulated && getMemory(buffer) == Memory::Global &&
      !isReordered) {
    // Where a GPU would pass the test, its updates would be atomic.
    if (!precondition)
      return success();
  } else if (race) {
    if (!precondition || isSimulated)
      return refuse(*race);
    Value isSafe = emitAtEntry(*precondition, loop.getLoc());
    OpBuilder builder(loop);
    builder.setInsertionPointAfterValue(isSafe);
    cf::AssertOp::create(builder, loop.getLoc(), isSafe,
                         ("loop `" + loop.getVarName() + "`" +
                          describePlace(loop.getLoc()) + " cannot run on " +
                          getTag(loop) +
                          " with these sizes and scalars: two "
                          "iterations may touch one element of `" +
                          getDisplayName(buffer) + "`")
                             .str());
  }

  auto isPlain = [&](AccessInstance run) {
    Operation *store = commuting.lookup(run.access.op).store;
    return store && !atomics.contains(store);
  };
  auto needsAtomic = [&](AccessInstance a, AccessInstance b) {
    return isUnstated(a, b) &
           Formula::of(commute(a, b) && (isPlain(a) || isPlain(b)));
  };
  if (isShareable && findRace(needsAtomic, /*leavesRaces=*/false))
    return share(alloc, loop);
  while ((race = findRace(needsAtomic, /*leavesRaces=*/false)))
    for (const BufferAccess *access : {race->earlier, race->later})
      if (Operation *store = commuting.lookup(access->op).store)
        atomics.insert(store);
  return success();
}

/// Of two nested loops with one tag, only the diagonal runs. That is enough for
/// a fill of shared memory that is the same in each outer iteration.
static LogicalResult checkNest(ForOp inner, const Accesses &accesses) {
  if (getConstantIntValue(inner.getExtent()) == 1)
    return success();
  for (Operation *op : getLoopsAround(inner)) {
    if (getTag(op) != getTag(inner))
      continue;
    auto outer = cast<ForOp>(op);
    for (Value buffer : accesses.getWritten(inner)) {
      bool isKept = isShared(buffer) || !isDefinedOutside(buffer, inner);
      if (isKept && !variesIn(outer, buffer))
        continue;
      return emitError(inner.getLoc())
             << "loop `" << inner.getVarName() << "` lies in loop `"
             << outer.getVarName() << "`, and both are " << getTag(inner)
             << ", so iterations would be lost: `" << getDisplayName(buffer)
             << "` "
             << (isKept ? "depends on loop `" + outer.getVarName().str() + "`"
                        : "is not shared")
             << "; if each thread is meant to run only its own iteration, say "
                "T.func_attr({\""
             << kScheduledKey << "\": True})";
    }
  }
  return success();
}

LogicalResult Resolver::checkNests(Operation *kernel) {
  return success(llvm::all_of(getLaunchLoops(kernel), [&](ForOp loop) {
    return succeeded(checkNest(loop, *dependences));
  }));
}

/// Conflicts between thread blocks that no single run of a loop shows.
LogicalResult Resolver::checkBlocks(Operation *kernel) {
  for (StringRef tag : getTags(kernel, "blockIdx")) {
    for (Value buffer : dependences->getWritten(kernel)) {
      if (adopted.contains(buffer.getDefiningOp()))
        continue;
      auto isUnchecked = [&](AccessInstance earlier, AccessInstance later) {
        SmallVector<Operation *> around = getLoopsAround(earlier.access.op);
        auto *own = llvm::find_if(
            around, [&](Operation *loop) { return getTag(loop) == tag; });
        if (own == around.end())
          return Formula::of(getMemory(buffer) == Memory::Global) &
                 runApart(earlier, later, tag);
        bool isOneRun =
            (*own)->isAncestor(later.access.op) &&
            std::all_of(around.begin(), own, [&](Operation *loop) {
              return !kernel->isAncestor(loop) || !getTag(loop).empty();
            });
        return Formula::of(!isOneRun && !isVouched(*own)) &
               runApart(earlier, later, tag);
      };
      AccessList accesses = dependences->find(buffer, kernel);
      if (std::optional<Conflict> conflict = dependences->findConflict(
              accesses, accesses, kernel, isUnchecked, precedes)) {
        InFlightDiagnostic error = emitError(kernel->getLoc())
                                   << "one thread block depends on another: ";
        bool canVouch =
            llvm::any_of(getLoopsAround(conflict->earlier->op),
                         [&](Operation *loop) { return getTag(loop) == tag; });
        conflict->explain(error, canVouch ? StringRef(kVouchAdvice) : "");
        return error;
      }
    }
  }
  return success();
}

void Resolver::emitAtomics(Operation *kernel) {
  for (Operation *op : atomics.takeVector()) {
    auto store = cast<memref::StoreOp>(op);
    OpBuilder builder(store);
    // Threads that reduce together update their element once.
    if (getMemory(store.getMemRef()) == Memory::Global) {
      std::optional<ThreadUpdate> sum = findThreadUpdate(store);
      if (sum && llvm::all_of(sum->across, [&](Operation *loop) {
            return findSum(store, cast<ForOp>(loop));
          })) {
        store->setAttr(kAtomicAttr, builder.getUnitAttr());
        continue;
      }
    }
    std::optional<Update> update = matchUpdate(store);
    if (update) {
      builder.setInsertionPoint(update->load);
      update->load.replaceAllUsesWith(emitIdentity(
          builder, store.getLoc(), update->reducer, update->load.getType()));
      update->load.erase();
      builder.setInsertionPoint(store);
    }
    memref::AtomicRMWOp::create(
        builder, store.getLoc(), update ? update->reducer : Reducer::assign,
        store.getValue(), store.getMemRef(), store.getIndices());
    store.erase();
    dependences.emplace(function);
  }
  stopInterleaving(kernel);
}

/// Interleaved iterations would run an atomic once if it is the same in all.
void Resolver::stopInterleaving(Operation *kernel) {
  kernel->walk([&](Operation *op) {
    if (!isAtomic(op) && !op->hasAttr(kAtomicAttr) && !keepsItsOrder(op))
      return;
    for (Operation *outer : getLoopsAround(op)) {
      auto loop = dyn_cast<ForOp>(outer);
      if (!loop || (loop.getKind() != ForKind::Vectorized &&
                    !getTag(loop).starts_with("vthread")))
        continue;
      if (loop.getThread() && getConstantIntValue(loop.getExtent()) == 1)
        continue;
      if (loop == getKernel(loop)) {
        OpBuilder builder(loop);
        ForOp root = createUnitLoop(builder, loop.getLoc());
        root.setKind(ForKind::ThreadBinding);
        root.setThreadAttr(loop.getThreadAttr());
        loop->moveBefore(root.getBody(), root.getBody()->end());
      }
      loop.setKind(ForKind::Serial);
      loop.removeThreadAttr();
    }
  });
  dependences.emplace(function);
}

LogicalResult Resolver::resolveKernel(Operation *kernel) {
  if (isLaunched(kernel)) {
    stopInterleaving(kernel);
    return success();
  }
  SmallVector<ForOp> loops = getLaunchLoops(kernel);
  for (ForOp loop : loops)
    for (Value buffer : dependences->getWritten(loop))
      if (failed(resolveBinding(loop, buffer)))
        return failure();
  if (failed(checkNests(kernel)))
    return failure();
  if (!isSimulated && failed(checkBlocks(kernel)))
    return failure();
  emitAtomics(kernel);
  return success();
}
