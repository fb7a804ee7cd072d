// Whether a stage needs what a buffer held before it.

#include "Analysis/Dependence/Dependences.h"
#include "Transforms/Devices/Stages.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::tir;

LogicalResult Stages::findOverwrites() {
  // The proofs are made on a copy, in which an index that may wrap is opaque
  // and a reduction over nothing runs its init.
  OwningOpRef<ModuleOp> module = ModuleOp::create(top->getParentOp()->getLoc());
  IRMapping copies;
  Operation *function = top->getParentOp()->clone(copies);
  module->push_back(function);
  PassManager passes(function->getContext());
  passes.enableVerifier(false);
  passes.addPass(createIsolateWrappingPass());
  passes.addPass(createInitEmptyReductionsPass());
  if (failed(passes.run(*module)))
    return failure();

  Dependences dependences(function);
  Block::iterator next = copies.lookup(top)->begin();
  for (Stage &stage : all) {
    auto end = std::next(copies.lookup(stage.ops.back())->getIterator());
    auto ops = llvm::make_range(std::exchange(next, end), end);
    for (auto &[buffer, use] : stage.buffers) {
      if (!use.writes || isPrivate(buffer))
        continue;
      Value copy = copies.lookup(buffer);
      AccessList accesses;
      for (Operation &op : ops)
        accesses.append(dependences.find(copy, &op));
      auto isStated = [](const BufferAccess *access) {
        return access->op->hasAttr(kOverwritesAttr);
      };
      use.overwrites = llvm::any_of(accesses, isStated) ||
                       dependences.overwrites(accesses, copy);
    }
  }
  return success();
}
