// Whether barriers keep the result where threads hand each other shared memory.
// With them, all threads run a statement, or an iteration of a serial loop,
// before any runs the next.

#include "Transforms/Races/Resolver.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::tir;

/// No barrier parts a statement from itself, or the arms of a branch.
static bool runAtOnce(Operation *first, Operation *second) {
  Operation *common = first;
  while (!common->isAncestor(second))
    common = common->getParentOp();
  return first == second ||
         (isa<scf::IfOp>(common) &&
          common->getRegion(0).isAncestor(first->getParentRegion()) !=
              common->getRegion(0).isAncestor(second->getParentRegion()));
}

bool Resolver::readsAhead(AllocOp alloc, Operation *kernel) {
  auto isRead = [](AccessInstance earlier, AccessInstance) {
    return Formula::of(!earlier.access.isWrite || earlier.access.isAtomic);
  };
  return llvm::any_of(getLaunchLoops(kernel), [&](ForOp loop) {
    return bindsThreads(loop) &&
           dependences->findRace(loop, dependences->find(alloc, loop), isRead);
  });
}

bool Resolver::isSerial(AllocOp alloc, ForOp loop) {
  AccessList accesses = dependences->find(alloc, function);
  AccessList writes = getWrites(accesses);
  // A serial run would give each iteration its own, with nothing to hand on.
  bool isInside = loop->isAncestor(alloc);
  if (isInside && !dependences->findRace(loop, writes))
    return false;
  Operation *kernel = getKernel(loop);
  if (writes.front()->position < dependences->getPosition(loop) ||
      !readsAhead(alloc, kernel))
    return true;
  // Nor could it read what only a later thread writes.
  return !isInside && llvm::all_of(accesses, [&](const BufferAccess *access) {
    return access->isWrite ||
           dependences->isCovered(*access, writes,
                                  getLoopsAround(kernel).size());
  });
}

std::optional<Conflict> Resolver::findMisorder(AllocOp alloc, ForOp loop,
                                               PairFilter test,
                                               bool leavesRaces) {
  bool hasSerialMeaning = isSerial(alloc, loop);
  if (!hasSerialMeaning)
    noteSimt(function);
  auto isMisordered = [&](AccessInstance earlier, AccessInstance later) {
    Operation *first = earlier.access.op, *second = later.access.op;
    Formula isOvertaken = Formula::of(false), isTied;
    for (Operation *inner : getLoopsAround(first)) {
      if (!loop->isProperAncestor(inner) || !inner->isProperAncestor(second) ||
          !getTag(inner).empty())
        continue;
      Linear own = earlier.instance.getCounter(inner);
      Linear other = later.instance.getCounter(inner);
      isOvertaken = isOvertaken | (isTied & less(other, own));
      isTied = isTied & equal(own, other);
    }
    bool isAtOnce = runAtOnce(first, second);
    if (isAtOnce && isTied.is(true) && leavesRaces)
      return Formula::of(false);
    bool isReversed =
        hasSerialMeaning && earlier.access.position > later.access.position;
    Formula isWrong = (isTied & Formula::of(isAtOnce || isReversed)) |
                      (isOvertaken & Formula::of(hasSerialMeaning));
    // Overlapping halos store the same values.
    if (auto store = dyn_cast<memref::StoreOp>(first); store && first == second)
      isWrong = isWrong & dependences->unknowns.mayDiffer(
                              earlier.instance.read(Value(store.getValue())),
                              later.instance.read(Value(store.getValue())));
    return isWrong & test(earlier, later);
  };
  return dependences->findRace(loop, dependences->find(alloc, loop),
                               isMisordered);
}
