// Applies a `transform.tir` op, and keeps the interpreter's handles valid.

#include "IR/Tir.h"
#include "TransformOps/Revision.h"
#include "TransformOps/StepOps.h"

#include "mlir/Dialect/Transform/IR/TransformOps.h"

#include <list>

using namespace mlir;
using namespace mlir::tir;

namespace {

/// Keeps the ops that steps have removed, since `transform.foreach` holds
/// pointers to ops that no handle tracks.
class FormerFunctions : public transform::TransformState::Extension {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FormerFunctions)
  explicit FormerFunctions(transform::TransformState &state)
      : Extension(state) {}

  bool isTracked(Operation *op) const {
    SmallVector<Value> handles;
    return succeeded(getTransformState().getHandlesForPayloadOp(
        op, handles, /*includeOutOfScope=*/true));
  }

  bool isTracked(Value value) const {
    SmallVector<Value> handles;
    return succeeded(getTransformState().getHandlesForPayloadValue(
        value, handles, /*includeOutOfScope=*/true));
  }

  bool holds(func::FuncOp function) const {
    return llvm::any_of(kept, [&](auto &each) { return *each == function; });
  }

  /// The `tir.for` that an upstream loop has become, or else `op` itself.
  Operation *findHeir(Operation *op) const { return heirs.lookup_or(op, op); }

  void install(Revision &revision, bool keepsSymbols) {
    auto replaceValue = [&](Value old, Value heir) {
      if (isTracked(old))
        (void)replacePayloadValue(old, heir);
    };
    auto replaceOp = [&](Operation *old, Operation *heir) {
      if (heir)
        heirs[old] = heir;
      for (Value result : old->getResults())
        replaceValue(result, nullptr);
      if (isTracked(old))
        (void)replacePayloadOp(old, heir);
    };
    kept.push_back(revision.install(replaceValue, replaceOp, keepsSymbols));
    kept.back()->walk([&](Block *block) {
      for (Value argument : block->getArguments())
        replaceValue(argument, nullptr);
      for (Operation &op : *block)
        replaceOp(&op, nullptr);
    });
  }

private:
  SmallVector<OwningOpRef<func::FuncOp>> kept;
  DenseMap<Operation *, Operation *> heirs;
};

/// Whether `matcher` accepts nothing but functions.
bool matchesFunctions(transform::NamedSequenceOp matcher) {
  if (!matcher || matcher.isExternal() || matcher.getNumArguments() == 0)
    return false;
  StringRef name = func::FuncOp::getOperationName();
  Value visited = matcher.getArgument(0);
  if (auto type = dyn_cast<transform::OperationType>(visited.getType()))
    return type.getOperationName() == name;
  return llvm::any_of(
      matcher.getOps<transform::MatchOperationNameOp>(), [&](auto test) {
        return test.getOperandHandle() == visited &&
               llvm::equal(
                   test.getOpNames().template getAsValueRange<StringAttr>(),
                   ArrayRef(name));
      });
}

/// The matchers of `transform.foreach_match` whose actions may lead to `step`.
SmallVector<transform::NamedSequenceOp> findMatchers(Operation *step) {
  auto own = step->getParentOfType<transform::NamedSequenceOp>();
  if (!own)
    return {};
  auto resolve = [](Operation *user, Attribute name) {
    return SymbolTable::lookupNearestSymbolFrom<transform::NamedSequenceOp>(
        user, cast<SymbolRefAttr>(name));
  };
  SmallVector<transform::NamedSequenceOp> matchers;
  own->getParentOp()->walk([&](transform::ForeachMatchOp op) {
    for (auto [matcher, action] :
         llvm::zip(op.getMatchers(), op.getActions())) {
      SetVector<Operation *> reached;
      reached.insert(resolve(op, action));
      for (size_t next = 0; next < reached.size(); ++next)
        if (reached[next])
          reached[next]->walk([&](transform::IncludeOp include) {
            reached.insert(resolve(include, include.getTarget()));
          });
      if (reached.contains(own))
        matchers.push_back(resolve(op, matcher));
    }
  });
  return matchers;
}

/// Those of a module that `get_block` means.
void chooseFunctions(Operation *step, SmallVector<func::FuncOp> &functions) {
  auto keepIfAny = [&](function_ref<bool(func::FuncOp)> test) {
    if (llvm::any_of(functions, test))
      llvm::erase_if(functions, [&](func::FuncOp f) { return !test(f); });
  };
  keepIfAny([&](func::FuncOp function) {
    return function.getSymNameAttr() == step->getAttr("func_name");
  });
  keepIfAny([&](func::FuncOp function) {
    return holdsOp(function, [&](Operation *op) {
      auto block = dyn_cast<BlockOp>(op);
      return block && block.getBlockNameAttr() == step->getAttr("name");
    });
  });
}

/// An alternative works on a copy of a function, which is in no module yet.
Operation *findModule(func::FuncOp function, Operation *payload) {
  if (Operation *parent = function->getParentOp())
    return parent;
  while (payload->getParentOp())
    payload = payload->getParentOp();
  for (func::FuncOp original : findFunctions(payload))
    if (original.getSymName() == function.getSymName())
      return original->getParentOp();
  return payload;
}

} // namespace

DiagnosedSilenceableFailure tir::applyStep(Operation *step,
                                           transform::TransformResults &results,
                                           transform::TransformState &state) {
  auto *former = state.getExtension<FormerFunctions>();
  if (!former)
    former = &state.addExtension<FormerFunctions>();
  Location loc = step->getLoc();
  // A step replaces the ops that a walk inside its function would go on to.
  SmallVector<transform::NamedSequenceOp> matchers = findMatchers(step);
  if (!llvm::all_of(matchers, matchesFunctions))
    return emitDefiniteFailure(loc)
           << "a step cannot run while `foreach_match` walks its function; "
              "let the matcher test for the name \"func.func\", or use "
              "`collect_matching` and `foreach`";

  StringRef name = step->getName().stripDialect().split('.').second;
  llvm::MapVector<func::FuncOp, StepRequest> requests;
  for (OpOperand &handle : step->getOpOperands()) {
    unsigned position = handle.getOperandNumber();
    bool isEmpty = true;
    for (Operation *held : state.getPayloadOps(handle.get())) {
      Operation *op = former->findHeir(held);
      SmallVector<func::FuncOp> functions = findFunctions(op);
      chooseFunctions(step, functions);
      for (func::FuncOp function : functions) {
        if (former->holds(function))
          continue;
        StepRequest &request = requests[function];
        request.operands.resize(step->getNumOperands());
        request.operands[position].push_back(
            function->isAncestor(op) ? op : function);
        isEmpty = false;
      }
    }
    if (isEmpty)
      return emitSilenceableFailure(loc)
             << "cannot " << name << ": operand " << position
             << " holds no op of a function; nothing matched, or an earlier "
                "step removed it";
  }

  // All are prepared before any is installed, so a refusal changes nothing.
  std::list<Revision> revisions;
  for (auto &[function, request] : requests) {
    Operation *module = findModule(function, state.getTopLevel());
    if (!module->hasTrait<OpTrait::SymbolTable>())
      return emitDefiniteFailure(loc, "the function is not in a module");
    request.name = name;
    request.arguments = step->getAttrDictionary();
    request.resultCount = step->getNumResults();
    revisions.emplace_back(function, module, [&](Operation *op) {
      return former->isTracked(op) ||
             llvm::any_of(op->getResults(), [&](Value result) {
               return former->isTracked(result);
             });
    });
    DiagnosedSilenceableFailure outcome =
        revisions.back().prepare(request, loc);
    if (!outcome.succeeded())
      return outcome;
  }
  for (Revision &revision : revisions)
    former->install(revision, /*keepsSymbols=*/!matchers.empty());
  for (OpResult result : step->getResults()) {
    SmallVector<Operation *> ops;
    for (const Revision &revision : revisions)
      llvm::append_range(ops, revision.getResult(result.getResultNumber()));
    results.set(result, ops);
  }
  return DiagnosedSilenceableFailure::success();
}

void tir::getStepEffects(
    Operation *step, SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  transform::onlyReadsHandle(step->getOpOperands(), effects);
  transform::producesHandle(step->getOpResults(), effects);
  transform::modifiesPayload(effects);
}

LogicalResult tir::verifyStep(Operation *step) {
  for (NamedAttribute each : step->getDiscardableAttrs())
    if (!each.getName().getValue().contains('.'))
      return step->emitOpError() << "has no argument " << each.getName();
  if (step->getNumOperands() == 0)
    return step->emitOpError() << "needs a handle";
  return success();
}
