// Registration, running passes, and the questions that Python asks of C++.

#include "Bindings/Api.h"
#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Reductions.h"
#include "Analysis/Variance.h"
#include "Analysis/Wrapping.h"
#include "IR/Tir.h"
#include "Pipelines/Pipelines.h"
#include "Transforms/Common/SinkExpressions.h"

#include "mlir/CAPI/IR.h"
#include "mlir/CAPI/Pass.h"
#include "mlir/IR/IntegerSet.h"
#include "mlir/Pass/PassInstrumentation.h"

using namespace mlir;

void tirbridge::registerDialect(MlirContext context) {
  tir::registerPasses();
  DialectRegistry registry;
  tir::registerDialect(registry);
  unwrap(context)->appendDialectRegistry(registry);
  unwrap(context)->loadDialect<tir::TirDialect>();
}

std::tuple<bool, std::function<void()>>
tirbridge::runPasses(MlirPassManager passes, MlirOperation root,
                     const Cancellation &cancellation) {
  struct Canceller : PassInstrumentation {
    explicit Canceller(const Cancellation &cancellation)
        : cancellation(cancellation) {}
    void runBeforePass(Pass *pass, Operation *) override {
      if (cancellation.isRequested)
        signalPassFailure(pass);
    }
    const Cancellation &cancellation;
  };
  unwrap(passes)->addInstrumentation(std::make_unique<Canceller>(cancellation));
  MLIRContext *context = unwrap(root)->getContext();
  auto kept = std::make_shared<std::vector<Diagnostic>>();
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    kept->push_back(std::move(diagnostic));
  });
  auto emit = [context, kept] {
    for (Diagnostic &diagnostic : *kept)
      context->getDiagEngine().emit(std::move(diagnostic));
  };
  return {succeeded(unwrap(passes)->run(unwrap(root))), emit};
}

static SmallVector<Operation *> unwrapAll(ArrayRef<MlirOperation> ops) {
  return llvm::map_to_vector(ops, [](MlirOperation op) { return unwrap(op); });
}

static SmallVector<OperationName> intern(MlirOperation root,
                                         ArrayRef<std::string> names) {
  return llvm::map_to_vector(names, [&](const std::string &name) {
    return OperationName(name, unwrap(root)->getContext());
  });
}

bool tirbridge::floats(MlirOperation op) { return tir::floats(unwrap(op)); }

bool tirbridge::seesWrapping(MlirOperation op) {
  return tir::seesWrapping(unwrap(op));
}

static std::string getReducerName(tir::Reducer reducer) {
  auto isIt = [&](const auto &entry) { return entry.second == reducer; };
  return llvm::find_if(tir::kReducers, isIt)->first.str();
}

std::tuple<MlirOperation, std::string>
tirbridge::matchUpdate(MlirOperation store) {
  if (auto update = tir::matchUpdate(cast<memref::StoreOp>(unwrap(store))))
    return {wrap(update->load.getOperation()), getReducerName(update->reducer)};
  return {};
}

tirbridge::PairedUpdate tirbridge::matchPairedUpdate(MlirOperation block) {
  auto pair = tir::matchPairedUpdate(cast<tir::BlockOp>(unwrap(block)));
  if (!pair)
    return {};
  const char *ties[] = {"with index", "extremum", "other"};
  return {wrap(pair->best.getOperation()),
          wrap(pair->index.getOperation()),
          wrap(pair->term),
          wrap(pair->newIndex),
          getReducerName(pair->reducer),
          ties[static_cast<int>(pair->tie)],
          pair->keepsLast,
          pair->comparesIndices,
          pair->takesNaN};
}

tirbridge::Result<std::variant<int64_t, double>>
tirbridge::getIdentity(const std::string &reducer, MlirType element) {
  Type type = unwrap(element);
  for (auto [name, kind] : tir::kReducers) {
    if (name != reducer || !type.isIntOrIndexOrFloat())
      continue;
    TypedAttr identity = tir::getIdentity(kind, type);
    if (auto real = dyn_cast<FloatAttr>(identity))
      return {real.getValueAsDouble(), ""};
    if (auto number = cast<IntegerAttr>(identity).getValue().trySExtValue())
      return {*number, ""};
  }
  return {{}, "the identity of " + reducer + " is not a number of 64 bits"};
}

bool tirbridge::variesIn(MlirOperation loop, MlirValue buffer) {
  return tir::variesIn(cast<tir::ForOp>(unwrap(loop)), unwrap(buffer));
}

MlirAttribute tirbridge::getParameters(MlirAttribute handle) {
  Attribute attribute = unwrap(handle);
  Builder builder(attribute.getContext());
  NamedAttrList found;
  if (auto scope = dyn_cast<tir::ScopeAttr>(attribute)) {
    found.set("scope", builder.getStringAttr(scope.getValue()));
  } else if (auto loop = dyn_cast<tir::ForKindAttr>(attribute)) {
    found.set("kind", builder.getStringAttr(stringifyEnum(loop.getValue())));
  } else if (auto axis = dyn_cast<tir::IterKindAttr>(attribute)) {
    found.set("kind", builder.getStringAttr(stringifyEnum(axis.getValue())));
  } else if (auto layout = dyn_cast<tir::IndexMapAttr>(attribute)) {
    found.set("map", AffineMapAttr::get(layout.getMap()));
    found.set("separators", builder.getI64ArrayAttr(layout.getSeparators()));
  } else if (auto device = dyn_cast<tir::VirtualDeviceAttr>(attribute)) {
    for (auto [key, text] :
         {std::pair<StringRef, StringAttr>("name", device.getName()),
          {"type", device.getType()},
          {"target", device.getTarget()},
          {"scope", device.getScope()}})
      if (text)
        found.set(key, text);
    if (device.getId())
      found.set("id", builder.getI64IntegerAttr(*device.getId()));
  } else if (auto condition = dyn_cast<IntegerSetAttr>(attribute)) {
    IntegerSet set = condition.getValue();
    found.set("map", AffineMapAttr::get(AffineMap::get(
                         set.getNumDims(), set.getNumSymbols(),
                         set.getConstraints(), set.getContext())));
    found.set("equalities", builder.getBoolArrayAttr(set.getEqFlags()));
  } else if (auto dense = dyn_cast<DenseFPElementsAttr>(attribute)) {
    found.set("bits", dense.bitcast(builder.getIntegerType(
                          tir::getElementBits(dense.getType()))));
  }
  return wrap(found.getDictionary(builder.getContext()));
}

std::optional<std::string_view> tirbridge::getRawData(MlirAttribute elements) {
  if (auto data = tir::getRawData(unwrap(elements)))
    return std::string_view(data->empty() ? "" : data->data(), data->size());
  return std::nullopt;
}

bool tirbridge::sinkExpressions(const std::vector<MlirOperation> &roots,
                                const std::vector<MlirOperation> &discarded) {
  return succeeded(
      tir::sinkExpressions(unwrapAll(roots), unwrapAll(discarded)));
}

std::vector<MlirOperation>
tirbridge::collect(MlirOperation root, const std::vector<std::string> &names) {
  std::vector<MlirOperation> found;
  auto wanted = intern(root, names);
  unwrap(root)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (llvm::is_contained(wanted, op->getName()))
      found.push_back(wrap(op));
  });
  return found;
}

MlirOperation tirbridge::findOtherUser(MlirOperation root,
                                       const std::vector<std::string> &names) {
  Operation *found = nullptr;
  auto known = intern(root, names);
  unwrap(root)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (llvm::is_contained(known, op->getName()) ||
        llvm::none_of(op->getOperandTypes(), llvm::IsaPred<MemRefType>))
      return WalkResult::advance();
    found = op;
    return WalkResult::interrupt();
  });
  return wrap(found);
}

std::vector<std::string> tirbridge::listStrings(MlirOperation root,
                                                const std::string &name,
                                                const std::string &key) {
  std::vector<std::string> strings;
  for (MlirOperation op : collect(root, {name}))
    if (auto string = unwrap(op)->getAttrOfType<StringAttr>(key))
      strings.push_back(string.str());
  return strings;
}

std::vector<std::string> tirbridge::listSymbols(MlirOperation root) {
  std::vector<std::string> symbols;
  unwrap(root)->walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](SymbolRefAttr symbol) {
      symbols.push_back(symbol.getRootReference().str());
    });
  });
  return symbols;
}

MlirOperation tirbridge::findById(MlirOperation root, int64_t id) {
  Operation *found = nullptr;
  auto key = StringAttr::get(unwrap(root)->getContext(), tir::kIdAttr);
  unwrap(root)->walk([&](Operation *op) {
    if (op->getNumRegions() == 0)
      return WalkResult::advance();
    auto own = dyn_cast_or_null<IntegerAttr>(op->getDiscardableAttr(key));
    if (!own || own.getInt() != id)
      return WalkResult::advance();
    found = op;
    return WalkResult::interrupt();
  });
  return wrap(found);
}
