// Who owns a GPU's scratch.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Races/Resolver.h"

using namespace mlir;
using namespace mlir::tir;

SetVector<StringRef> tir::getTags(Operation *kernel, StringRef family) {
  SetVector<StringRef> tags;
  for (ForOp loop : getLaunchLoops(kernel))
    if (getTag(loop).starts_with(family) &&
        getConstantIntValue(loop.getExtent()) != 1)
      tags.insert(getTag(loop));
  return tags;
}

/// The innermost loop of `tag` around `op`, or null.
static Operation *findBinding(Operation *op, StringRef tag) {
  while (op && getTag(op) != tag)
    op = op->getParentOp();
  return op;
}

Formula tir::runApart(AccessInstance first, AccessInstance second,
                      StringRef tag) {
  SmallVector<Linear, 2> indices;
  for (AccessInstance run : {first, second}) {
    if (Operation *loop = findBinding(run.access.op, tag))
      indices.push_back(run.instance.getCounter(loop));
    else if (run.access.isWrite)
      indices.emplace_back(0);
  }
  return indices.size() == 2 ? !equal(indices[0], indices[1]) : Formula();
}

bool tir::isOwnedBy(AllocOp alloc, StringRef tag) {
  return tag.starts_with("blockIdx") ||
         (isLocal(alloc) && tag.starts_with("threadIdx"));
}

bool Resolver::adopt(AllocOp alloc, ForOp loop) {
  StringRef tag = getTag(loop);
  auto isOwner = [&](StringRef each) { return isOwnedBy(alloc, each); };
  bool isVirtual = isLocal(alloc) && tag.starts_with("vthread");
  if (getMemory(alloc) == Memory::Global || !(isOwner(tag) || isVirtual))
    return false;
  Operation *kernel = getKernel(loop);
  AccessList accesses = dependences->find(alloc, function);
  AccessList writes = getWrites(accesses);
  if (!llvm::all_of(accesses, [&](const BufferAccess *access) {
        return kernel->isAncestor(access->op) && findBinding(access->op, tag);
      }))
    return false;

  // It may live on from one run of the loop to the next, or to a sibling.
  bool isInside = llvm::all_of(alloc->getUsers(), [&](Operation *user) {
    return loop->isAncestor(user);
  });
  bool isOneRun =
      isInside && llvm::all_of(getLoopsAround(loop), [&](Operation *outer) {
        return !kernel->isAncestor(outer) || outer->isAncestor(alloc) ||
               !getTag(outer).empty();
      });
  if (isVirtual && !isOneRun)
    return false;
  // Threads that run together fill shared memory in no serial order.
  bool isTrusted = isInside && (isSimulated ||
                                (isShared(alloc) && readsAhead(alloc, kernel)));
  for (const BufferAccess *read : accesses) {
    if (read->isWrite || isTrusted ||
        dependences->isCovered(*read, writes, getLoopsAround(kernel).size(),
                               isOwner))
      continue;
    if (!isInside)
      return false;
    // The program means to hand a value on, which its scope cannot do.
    AccessList involved(writes);
    involved.push_back(read);
    std::optional<Conflict> flow = dependences->findRace(
        loop, involved, [&](AccessInstance, AccessInstance later) {
          return Formula::of(&later.access == read);
        });
    if (flow && flow->isCertain)
      return false;
  }
  if (isOneRun)
    allocateIn(alloc, loop);
  else
    adopted.insert(alloc);
  noteSimt(function);
  return true;
}

bool Resolver::canShare(AllocOp alloc, ForOp loop) {
  if (!isLocal(alloc) || adopted.contains(alloc))
    return false;
  AccessList accesses = dependences->find(alloc, function);
  if (accesses.front()->position >= dependences->getPosition(loop))
    return false;
  Operation *kernel = getKernel(loop);
  // No scope is that of only some of a block's threads.
  if (kernel->isAncestor(alloc))
    return bindsThreads(loop) &&
           llvm::all_of(getLoopsAround(alloc), [](Operation *outer) {
             return getTag(outer).empty() ||
                    getTag(outer).starts_with("blockIdx");
           });
  // An earlier kernel was checked with the scope as it is.
  return llvm::none_of(accesses, [&](const BufferAccess *access) {
    return getKernel(access->op) &&
           access->position < dependences->getPosition(kernel);
  });
}

/// The caller adds the reason to the warning.
static InFlightDiagnostic widenTo(AllocOp alloc, StringRef scope) {
  InFlightDiagnostic warning = emitWarning(alloc.getLoc())
                               << "`" << alloc.getBufferName() << "` is made "
                               << scope << ", not " << getScope(alloc)
                               << ", since ";
  setMemorySpace(alloc, scope == "global"
                            ? Attribute()
                            : ScopeAttr::get(alloc.getContext(), scope));
  return warning;
}

LogicalResult Resolver::share(AllocOp alloc, ForOp loop) {
  widenTo(alloc, getKernel(loop)->isAncestor(alloc) ? "shared" : "global")
      << "the iterations of loop `" << loop.getVarName() << "` all update it";
  sharesLocal = true;
  dependences.emplace(function);
  return resolveBinding(loop, alloc);
}

/// Whether a variable outside all kernels will be in one kernel of one thread.
static bool isInOneThread(AllocOp alloc) {
  if (!isLocal(alloc) || alloc.getType().getRank() != 0)
    return false;
  Operation *end = alloc;
  while (end && !needsHost(end))
    end = end->getNextNode();
  return !end || llvm::all_of(alloc->getUsers(), [&](Operation *user) {
    return alloc->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(
        end);
  });
}

void Resolver::widenScope(AllocOp alloc) {
  AccessList accesses = dependences->find(alloc, function);
  SetVector<Operation *> kernels;
  for (const BufferAccess *access : accesses)
    kernels.insert(getKernel(access->op));
  if (kernels.empty() || llvm::any_of(kernels, [](Operation *kernel) {
        return kernel && isLaunched(kernel);
      }))
    return;
  Operation *kernel = kernels.front();
  if (kernels.size() == 1 && !kernel && isInOneThread(alloc))
    return;
  if (kernels.size() > 1 || !kernel) {
    widenTo(alloc, "global") << "it is not used within one kernel";
    return;
  }

  AccessList writes = getWrites(accesses), reads(accesses);
  llvm::erase_if(reads,
                 [](auto *read) { return read->isWrite && !read->isAtomic; });
  size_t depth = getLoopsAround(kernel).size();
  if (depth > getLoopsAround(alloc).size() &&
      !llvm::all_of(reads, [&](const BufferAccess *read) {
        return dependences->isCovered(*read, writes, depth);
      })) {
    widenTo(alloc, "global")
        << "it may carry values from one launch to the next";
    return;
  }
  if (isShared(alloc))
    return;

  for (StringRef tag : getTags(kernel, "threadIdx")) {
    if (tag == "threadIdx.x" && getScope(alloc).starts_with("warp"))
      continue;
    // Every thread runs what is outside the tag, and gets a reduction's total.
    AccessList own(writes);
    llvm::erase_if(own, [&](const BufferAccess *write) {
      Operation *loop = findBinding(write->op, tag);
      if (!loop)
        return true;
      auto init = write->op->getParentOfType<InitOp>();
      return llvm::any_of(writes, [&](const BufferAccess *other) {
        return (other == write ||
                (init && init->getParentOp()->isAncestor(other->op))) &&
               findSum(other->op, cast<ForOp>(loop));
      });
    });
    auto isApart = [&](AccessInstance a, AccessInstance b) {
      return runApart(a, b, tag);
    };
    if (std::optional<Conflict> handover =
            dependences->findConflict(own, reads, kernel, isApart, precedes)) {
      InFlightDiagnostic warning = widenTo(alloc, "shared")
                                   << "another thread may need it: ";
      return handover->explain(warning);
    }
  }
}

LogicalResult Resolver::widenScopes() {
  SmallVector<AllocOp> widened;
  function->walk([&](AllocOp alloc) {
    if (getMemory(alloc) == Memory::Global || adopted.contains(alloc))
      return;
    widenScope(alloc);
    if (getMemory(alloc) == Memory::Global)
      widened.push_back(alloc);
  });
  // No barrier orders what threads hand each other through global memory.
  for (AllocOp alloc : widened) {
    for (Operation *kernel : getKernels(function)) {
      if (!llvm::is_contained(dependences->getWritten(kernel),
                              alloc.getBuffer()))
        continue;
      for (ForOp loop : getLaunchLoops(kernel))
        if (failed(resolveBinding(loop, alloc)))
          return failure();
      if (!isSimulated && failed(checkBlocks(kernel)))
        return failure();
      emitAtomics(kernel);
    }
  }
  return success();
}
