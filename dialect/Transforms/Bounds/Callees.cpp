#include "Transforms/Bounds/Callees.h"
#include "Analysis/Buffers.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::tir;

/// Nested calls can multiply. Later callees are only checked when entered.
constexpr int64_t kMostCopiedOps = 100000;
constexpr size_t kDeepestCall = 64;

/// It is given a pointer, and has checked the callee's `tir.match_shape`.
static bool isEntryPoint(func::FuncOp function) {
  return function && llvm::any_of(function.getArgumentTypes(), [](Type type) {
           return type.getDialect().getNamespace() == "llvm";
         });
}

Callees::Callees(Operation *root) {
  SymbolTableCollection symbols;
  root->walk([&](func::CallOp call) {
    StringAttr name = call.getCalleeAttr().getAttr();
    auto callee = symbols.lookupNearestSymbolFrom<func::FuncOp>(call, name);
    if (callee && !copies.contains(name) &&
        !isEntryPoint(call->getParentOfType<func::FuncOp>()))
      copies[name] = callee.clone();
  });
}

/// The size of scratch is known before the scratch is there.
static void resolveSize(memref::DimOp size) {
  auto alloc = stripCasts(size.getSource()).getDefiningOp<AllocOp>();
  std::optional<int64_t> axis = size.getConstantIndex();
  if (!alloc || !axis || *axis < 0 || *axis >= alloc.getType().getRank())
    return;
  OpBuilder builder(size);
  size.replaceAllUsesWith(getValueOrCreateConstantIndexOp(
      builder, size.getLoc(), alloc.getMixedSizes()[*axis]));
}

void Callees::copyAfter(func::CallOp call) {
  StringAttr name = call.getCalleeAttr().getAttr();
  auto found = copies.find(name);
  if (found == copies.end() || !found->second->getBody().hasOneBlock() ||
      budget < 0 || open.size() >= kDeepestCall || !open.insert(name).second)
    return;
  Block &body = found->second->front();
  IRMapping mapping;
  mapping.map(body.getArguments(), call.getOperands());
  OpBuilder builder(call->getNextNode());
  SmallVector<func::CallOp> calls;
  for (Operation &op : body.without_terminator())
    builder.clone(op, mapping)->walk([&](Operation *each) {
      --budget;
      if (auto size = dyn_cast<memref::DimOp>(each))
        resolveSize(size);
      if (auto inner = dyn_cast<func::CallOp>(each))
        calls.push_back(inner);
    });
  for (func::CallOp inner : calls)
    copyAfter(inner);
  open.erase(name);
}

void Callees::expand(func::FuncOp function,
                     function_ref<void(ArrayRef<Operation *>)> visit) {
  if (copies.empty() || isEntryPoint(function))
    return;
  SmallVector<func::CallOp> calls;
  function.walk([&](func::CallOp call) { calls.push_back(call); });
  budget = kMostCopiedOps;
  for (func::CallOp call : calls) {
    Operation *next = call->getNextNode();
    if (!next)
      continue;
    copyAfter(call);
    SmallVector<Operation *> ops;
    for (Operation *op = call->getNextNode(); op != next;
         op = op->getNextNode())
      ops.push_back(op);
    visit(ops);
    while (next->getPrevNode() != call)
      next->getPrevNode()->erase();
  }
}
