#include "Transforms/Common/InlineCalls.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::tir;

/// Stops recursion, and growth that is exponential in the depth of calls.
constexpr int kMostInlinedCalls = 1024;

void tir::inlineCalls(ModuleOp module,
                      function_ref<bool(func::CallOp, func::FuncOp)> isWanted) {
  IRRewriter rewriter(module.getContext());
  SetVector<func::FuncOp> callees;
  for (func::FuncOp function : module.getOps<func::FuncOp>()) {
    SmallVector<func::CallOp> calls;
    auto collect = [&](func::CallOp call) { calls.push_back(call); };
    if (!function->hasAttr(kHostAttr))
      function.walk(collect);
    for (int count = 0; !calls.empty() && count < kMostInlinedCalls; ++count) {
      func::CallOp call = calls.pop_back_val();
      auto callee = module.lookupSymbol<func::FuncOp>(call.getCalleeAttr());
      if (!callee || !callee.getBody().hasOneBlock() ||
          callee->isAncestor(call) || !isWanted(call, callee))
        continue;
      callees.insert(callee);
      IRMapping mapping;
      mapping.map(callee.getArguments(), call.getOperands());
      rewriter.setInsertionPoint(call);
      for (Operation &op : callee.front().without_terminator())
        if (!isa<MatchShapeOp>(op))
          rewriter.clone(op, mapping)->walk(collect);
      rewriter.replaceOp(
          call, llvm::map_to_vector(
                    callee.front().getTerminator()->getOperands(),
                    [&](Value value) { return mapping.lookup(value); }));
    }
  }
  for (func::FuncOp callee : callees)
    if (callee.isPrivate() && SymbolTable::symbolKnownUseEmpty(callee, module))
      rewriter.eraseOp(callee);
}
