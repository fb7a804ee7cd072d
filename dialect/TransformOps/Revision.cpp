// Sends a function to the scheduler, and puts its answer in that one's place.

#include "TransformOps/Revision.h"
#include "IR/Tir.h"
#include "TransformOps/Scheduler.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::tir;

SmallVector<func::FuncOp> tir::findFunctions(Operation *root) {
  if (auto around = root->getParentOfType<func::FuncOp>())
    return {around};
  SmallVector<func::FuncOp> found;
  root->walk<WalkOrder::PreOrder>([&](func::FuncOp function) {
    if (function == root || (function.isPublic() && !function.isExternal()))
      found.push_back(function);
    return WalkResult::skip();
  });
  return found;
}

Revision::Revision(func::FuncOp function, Operation *module,
                   function_ref<bool(Operation *)> isWanted)
    : function(function), module(module) {
  function.getBody().walk([&](Operation *op) {
    if (isa<ForOp, BlockOp>(op) || isWanted(op))
      known.push_back(op);
  });
}

OwningOpRef<ModuleOp> Revision::isolate() {
  OwningOpRef<ModuleOp> copy = ModuleOp::create(function.getLoc());
  auto builder = OpBuilder::atBlockEnd(copy->getBody());
  IRMapping mapping;
  auto entry = cast<func::FuncOp>(builder.clone(*function, mapping));
  entry.setPublic();
  entry.walk([](Operation *op) { op->removeAttr(kIdAttr); });
  for (auto [at, op] : llvm::enumerate(known))
    mapping.lookup(op)->setAttr(
        kIdAttr, builder.getI64IntegerAttr(-1 - static_cast<int64_t>(at)));
  if (Attribute devices = module->getAttr(kDevicesAttr))
    (*copy)->setAttr(kDevicesAttr, devices);

  // The list grows as it is read.
  for (Operation &user : *copy->getBody()) {
    for (const SymbolTable::SymbolUse &use :
         SymbolTable::getSymbolUses(&user).value_or(
             SymbolTable::UseRange({}))) {
      StringAttr name = use.getSymbolRef().getRootReference();
      Operation *symbol = SymbolTable::lookupSymbolIn(module, name);
      if (!symbol || copy->lookupSymbol(name))
        continue;
      used.push_back(symbol);
      SymbolTable::setSymbolVisibility(builder.clone(*symbol),
                                       SymbolTable::Visibility::Private);
    }
  }
  return copy;
}

DiagnosedSilenceableFailure Revision::prepare(const StepRequest &request,
                                              Location loc) {
  Builder builder(function.getContext());
  SmallVector<Attribute> operands;
  for (ArrayRef<Operation *> ops : request.operands)
    operands.push_back(
        builder.getI64ArrayAttr(llvm::map_to_vector(ops, [&](Operation *op) {
          return op == function ? 0 : known.begin() - llvm::find(known, op) - 1;
        })));
  sent = isolate();
  (*sent)->setAttr(
      kRequestAttr,
      builder.getArrayAttr({builder.getStringAttr(request.name),
                            request.arguments, builder.getArrayAttr(operands),
                            builder.getI64IntegerAttr(request.resultCount)}));
  std::string bytes;
  llvm::raw_string_ostream stream(bytes);
  if (failed(writeBytecodeToFile(*sent, stream)))
    return emitDefiniteFailure(loc, "the function has no bytecode");

  std::optional<std::string> reply = askScheduler(bytes);
  if (!reply)
    return emitDefiniteFailure(loc)
           << "schedules need a Python that has tirbridge; use its `tir-opt`, "
              "or name that Python in TIRBRIDGE_PYTHON";
  if (reply->empty())
    return emitDefiniteFailure(loc, "the step was interrupted");
  answer = parseSourceString<ModuleOp>(*reply, builder.getContext());
  if (!answer)
    return emitDefiniteFailure(loc, "the scheduler's answer is not valid");

  auto fields = (*answer)->getAttrOfType<DictionaryAttr>(kAnswerAttr);
  for (StringRef text :
       fields.getAs<ArrayAttr>("warnings").getAsValueRange<StringAttr>())
    emitWarning(function.getLoc(), text);
  if (auto fault = fields.getAs<StringAttr>("fault"))
    return emitDefiniteFailure(loc, fault.getValue());
  if (auto message = fields.getAs<StringAttr>("refusal")) {
    auto failure = emitSilenceableFailure(loc, message.getValue());
    auto marks = fields.getAs<ArrayAttr>("marks");
    for (auto mark : marks.getAsRange<NameLoc>())
      failure.attachNote(mark.getChildLoc()) << mark.getName().getValue();
    if (marks.empty()) {
      bool hasOp = !request.operands.empty() && !request.operands[0].empty();
      failure.attachNote((hasOp ? request.operands[0][0] : function)->getLoc())
          << "when applied to this op";
    }
    return failure;
  }

  auto revised = answer->lookupSymbol<func::FuncOp>(function.getSymNameAttr());
  if (revised.getFunctionType() != function.getFunctionType() &&
      !SymbolTable::symbolKnownUseEmpty(function.getSymNameAttr(), module))
    return emitSilenceableFailure(loc)
           << "cannot change the parameters of `" << function.getSymName()
           << "`, since another function calls it";
  return DiagnosedSilenceableFailure::success();
}

/// Makes `kept` what `model` is, in its place. Returns a new op that is what
/// `kept` was, in the place that it had.
static Operation *transplant(Operation *kept, Operation *model,
                             function_ref<void(Value, Value)> replaceValue) {
  Operation *former = kept->cloneWithoutRegions();
  if (kept->getBlock())
    OpBuilder(kept).insert(former);
  kept->replaceAllUsesWith(former);
  for (auto [old, own, next] : llvm::zip(
           former->getRegions(), kept->getRegions(), model->getRegions())) {
    old.takeBody(own);
    own.takeBody(next);
    if (!old.empty() && !own.empty() &&
        old.getNumArguments() == own.getNumArguments())
      for (auto [from, to] : llvm::zip(old.getArguments(), own.getArguments()))
        replaceValue(from, to);
  }
  kept->setOperands(model->getOperands());
  kept->setDiscardableAttrs(model->getDiscardableAttrDictionary());
  if (kept->getPropertiesStorageSize())
    kept->copyProperties(model->getPropertiesStorage());
  for (auto [own, next] : llvm::zip(kept->getResults(), model->getResults()))
    own.setType(next.getType());
  model->replaceAllUsesWith(kept);
  return former;
}

/// A symbol that the step has changed gets a new name, since the old one may
/// have other users, or this may be an alternative that is given up.
void Revision::installSymbols(func::FuncOp revised) {
  SmallVector<Operation *> added;
  for (Operation &symbol : *answer->getBody()) {
    Operation *old = sent->lookupSymbol(SymbolTable::getSymbolName(&symbol));
    if (&symbol != revised &&
        !(old && OperationEquivalence::isEquivalentTo(
                     old, &symbol, OperationEquivalence::IgnoreLocations)))
      added.push_back(&symbol);
  }
  SymbolTable ours(module), theirs(*answer);
  for (Operation *symbol : added)
    if (ours.lookup(SymbolTable::getSymbolName(symbol)))
      (void)theirs.renameToUnique(symbol, {&ours});
  for (Operation *symbol : added) {
    symbol->remove();
    ours.insert(symbol, module->getRegion(0).front().begin());
  }
}

OwningOpRef<func::FuncOp>
Revision::install(function_ref<void(Value, Value)> replaceValue,
                  function_ref<void(Operation *, Operation *)> replaceOp,
                  bool keepsSymbols) {
  auto revised = answer->lookupSymbol<func::FuncOp>(function.getSymNameAttr());
  installSymbols(revised);
  revised.setVisibility(function.getVisibility());
  revised.walk([&](Operation *op) {
    if (auto id = op->getAttrOfType<IntegerAttr>(kIdAttr))
      heirs.try_emplace(id.getInt(), op);
    op->removeAttr(kIdAttr);
  });
  heirs[0] = function;

  for (auto [at, op] : llvm::enumerate(known)) {
    auto found = heirs.find(-1 - static_cast<int64_t>(at));
    if (found == heirs.end())
      continue;
    Operation *model = found->second;
    if (model->getName() != op->getName() ||
        model->getNumResults() != op->getNumResults()) {
      replaceOp(op, model);
      continue;
    }
    transplant(op, model, replaceValue);
    op->moveBefore(model);
    model->erase();
    found->second = op;
  }
  Operation *former = transplant(function, revised, replaceValue);
  if (!former->getBlock())
    return cast<func::FuncOp>(former);
  former->remove();
  for (Operation *symbol : used)
    if (!keepsSymbols &&
        !answer->lookupSymbol(SymbolTable::getSymbolName(symbol)) &&
        cast<SymbolOpInterface>(symbol).isPrivate() &&
        SymbolTable::symbolKnownUseEmpty(symbol, module))
      symbol->moveBefore(&former->getRegion(0).front().front());
  return cast<func::FuncOp>(former);
}

Attribute Revision::getField(StringRef name) const {
  return answer.get()->getAttrOfType<DictionaryAttr>(kAnswerAttr).get(name);
}

SmallVector<Operation *> Revision::getResult(unsigned position) const {
  auto ids = cast<ArrayAttr>(cast<ArrayAttr>(getField("results"))[position]);
  SmallVector<Operation *> ops;
  for (auto id : ids.getAsRange<IntegerAttr>())
    if (Operation *op = heirs.lookup(id.getInt()))
      ops.push_back(op);
  return ops;
}
