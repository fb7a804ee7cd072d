// Finds the inputs that a caller may also pass as an output.

#include "Analysis/Buffers.h"
#include "Runtime/Runtime.h"
#include "Transforms/Gpu/Passes.h"
#include "Transforms/Races/Passes.h"
#include "Transforms/Races/Resolver.h"

namespace mlir::tir {
#define GEN_PASS_DEF_MARKINPLACEPASS
#include "Transforms/Races/Passes.h.inc"

namespace {

/// Each costs a copy of the function, and some questions to the solver.
constexpr int kMostPairs = 16;

/// Whether the read may come no earlier than the write, in some legal order.
Formula mayComeLate(AccessInstance write, AccessInstance read) {
  Formula isLate = precedes(write, read);
  for (Operation *op : getLoopsAround(write.access.op))
    if (isConcurrent(op) && op->isAncestor(read.access.op))
      isLate = isLate | !equal(write.instance.getCounter(op),
                               read.instance.getCounter(op));
  if (Operation *kernel = getKernel(write.access.op);
      kernel && kernel->isAncestor(read.access.op))
    for (StringRef tag : getTags(kernel, ""))
      isLate = isLate | runApart(write, read, tag);
  return isLate;
}

/// Whether each element of `input` is read for the last time before that of
/// `output` is first written.
bool isSafeInPlace(func::FuncOp original, unsigned input, unsigned output) {
  OwningOpRef<func::FuncOp> function(original.clone());
  Value source = function->getArgument(input);
  Value target = function->getArgument(output);
  DenseSet<Operation *> loads;
  for (OpOperand &use : llvm::make_early_inc_range(source.getUses()))
    if (isa<memref::LoadOp>(use.getOwner())) {
      loads.insert(use.getOwner());
      use.set(target);
    }
  Dependences dependences(*function);
  AccessList accesses = dependences.find(target, *function), reads(accesses);
  llvm::erase_if(reads, [&](auto *each) { return !loads.contains(each->op); });
  auto anywhere = [](AccessInstance, AccessInstance) { return Formula(); };
  return !dependences.findConflict(getWrites(accesses), reads, *function,
                                   anywhere, mayComeLate);
}

/// Whether every use is a scalar access, or asks about the shape.
bool isPlainParameter(Value parameter) {
  return isa<MemRefType>(parameter.getType()) &&
         llvm::all_of(parameter.getUsers(), [](Operation *user) {
           auto layout = dyn_cast<memref::ExtractStridedMetadataOp>(user);
           return isa<memref::LoadOp, memref::StoreOp, memref::DimOp,
                      MatchShapeOp>(user) ||
                  (layout && layout.getBaseBuffer().use_empty());
         });
}

void markInPlace(func::FuncOp function) {
  SmallVector<BlockArgument> inputs, outputs;
  for (BlockArgument parameter :
       function.getArguments().take_front(tirbridge::kMostInPlace))
    if (isPlainParameter(parameter))
      (mayBeWritten(parameter) ? outputs : inputs).push_back(parameter);
  int pairs = 0;
  for (BlockArgument input : inputs) {
    SmallVector<int64_t> partners;
    for (BlockArgument output : outputs)
      if (input.getType() == output.getType() && ++pairs <= kMostPairs &&
          isSafeInPlace(function, input.getArgNumber(), output.getArgNumber()))
        partners.push_back(output.getArgNumber());
    if (!partners.empty())
      function.setArgAttr(input.getArgNumber(), kInPlaceAttr,
                          Builder(function).getDenseI64ArrayAttr(partners));
  }
}

struct MarkInPlace : impl::MarkInPlacePassBase<MarkInPlace> {
  void runOnOperation() override {
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      for (unsigned at = 0; at < function.getNumArguments(); ++at)
        function.removeArgAttr(at, kInPlaceAttr);
      if (function.isPublic() && !function.isExternal() &&
          llvm::none_of(
              ArrayRef<StringRef>{kStageAttr, kExecutorAttr, kSimtAttr},
              [&](StringRef name) { return function->hasAttr(name); }))
        markInPlace(function);
    }
  }
};

} // namespace
} // namespace mlir::tir
