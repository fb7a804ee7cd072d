// Copies of a function that share the statements which have not changed, so
// that a schedule step pays for what it touches and not for the whole function.

#include "Bindings/Api.h"
#include "IR/Tir.h"
#include "Transforms/Common/SinkExpressions.h"

#include "mlir/CAPI/IR.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/SymbolTable.h"
#include "llvm/Support/xxhash.h"

using namespace mlir;
using tirbridge::Snapshot;

namespace {

/// It holds addresses, so it tells whether ops are the same ones, unchanged.
class Fingerprint {
public:
  void add(const void *address) { add(reinterpret_cast<uint64_t>(address)); }
  void add(uint64_t word) {
    value = (value ^ word) * 0x9e3779b97f4a7c15;
    value ^= value >> 32;
  }

  /// All of `op` but the ops in its regions.
  void addHead(Operation *op) {
    addStructure(op);
    add(op->getRawDictionaryAttrs().getAsOpaquePointer());
    addProperties(op);
  }

  void addProperties(Operation *op) {
    // Several times faster than `hashProperties`. An attribute is an address.
    if (int size = op->getPropertiesStorageSize())
      add(llvm::xxh3_64bits(
          ArrayRef(op->getPropertiesStorage().as<const uint8_t *>(), size)));
  }

  /// All of the head but its attributes.
  void addStructure(Operation *op) {
    add(op);
    add(op->getBlock());
    add(op->getName().getAsOpaquePointer());
    add(op->getLoc().getAsOpaquePointer());
    for (Value operand : op->getOperands())
      add(operand.getAsOpaquePointer());
    for (Value result : op->getResults())
      add(result.getType().getAsOpaquePointer());
    for (Region &region : op->getRegions())
      for (Block &block : region)
        for (BlockArgument argument : block.getArguments()) {
          add(argument.getAsOpaquePointer());
          add(argument.getType().getAsOpaquePointer());
        }
  }

  uint64_t value = 1;
};

/// An op of the function's own body, with the floating ops in front of it.
struct Statement {
  /// It covers the frame, and the statements whose results this one uses.
  uint64_t print;
  SmallVector<Operation *> ops;
};

/// A function as it is now. The frame is all of its module but its statements.
struct Scan {
  explicit Scan(Operation *function);

  /// Null unless the function has one block. It is then all frame.
  Block *body;
  uint64_t frame;
  std::vector<Statement> statements;
  /// Whether the body's own ops use only what stands before them.
  bool isOrdered = true;
};

Scan::Scan(Operation *function) {
  Region &region = function->getRegion(0);
  body = region.hasOneBlock() ? &region.front() : nullptr;
  Fingerprint start;
  function->getParentOp()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    start.addHead(op);
    return op == function && body ? WalkResult::skip() : WalkResult::advance();
  });
  frame = start.value;
  if (!body)
    return;

  DenseMap<Operation *, size_t> homes;
  Fingerprint print = start;
  SmallVector<Operation *> ops;
  for (Operation &top : *body) {
    top.walk<WalkOrder::PreOrder>([&](Operation *op) {
      print.addHead(op);
      for (Value operand : op->getOperands()) {
        auto result = dyn_cast<OpResult>(operand);
        Operation *source = result ? result.getOwner() : nullptr;
        if (!source) {
          isOrdered &= op != &top || operand.getParentBlock() == body;
        } else if (source->getBlock() != body) {
          isOrdered &= op != &top;
        } else {
          auto home = homes.find(source);
          isOrdered &= op != &top || home != homes.end();
          if (home != homes.end() && home->second < statements.size())
            print.add(statements[home->second].print);
        }
      }
    });
    homes[&top] = statements.size();
    ops.push_back(&top);
    if (!tir::floats(&top) || &top == &body->back())
      statements.push_back(
          {std::exchange(print, start).value, std::exchange(ops, {})});
  }
}

} // namespace

uint64_t tirbridge::fingerprint(MlirOperation module) {
  Fingerprint print;
  unwrap(module)->walk<WalkOrder::PreOrder>([&](Operation *op) {
    print.addStructure(op);
    for (NamedAttribute each : op->getRawDictionaryAttrs()) {
      if (each.getName() == tir::kIdAttr)
        continue;
      print.add(each.getName().getAsOpaquePointer());
      print.add(each.getValue().getAsOpaquePointer());
    }
    auto loop = dyn_cast<tir::ForOp>(op);
    if (!loop)
      return print.addProperties(op);
    print.add(loop.getVarNameAttr().getAsOpaquePointer());
    print.add(loop.getThreadAttr().getAsOpaquePointer());
    print.add(loop.getAnnotationsAttr().getAsOpaquePointer());
  });
  return print.value;
}

/// Ops outside any function. They use the copies of what the originals use.
struct Copy {
  /// Copies that use each other die together, in any order.
  ~Copy() { ops.dropAllDefinedValueUses(); }

  Block ops;
};

struct Snapshot::State {
  Operation *getModule() const { return &frame->ops.front(); }
  Operation *getFunction() const {
    return SymbolTable::lookupSymbolIn(getModule(), name);
  }

  bool holds(const Statement &statement) const {
    return copies.contains(statement.print);
  }

  StringAttr name;
  uint64_t framePrint;
  std::shared_ptr<Copy> frame;
  std::vector<uint64_t> order;
  DenseMap<uint64_t, std::shared_ptr<Copy>> copies;
};

static std::shared_ptr<Copy> copyFrame(Operation *function, Block *body) {
  auto frame = std::make_shared<Copy>();
  Operation *module = function->getParentOp()->cloneWithoutRegions();
  frame->ops.push_back(module);
  Block &symbols = module->getRegion(0).emplaceBlock();
  for (Operation &op : *function->getBlock()) {
    if (&op != function || !body) {
      symbols.push_back(op.clone());
      continue;
    }
    symbols.push_back(op.cloneWithoutRegions());
    Block &empty = symbols.back().getRegion(0).emplaceBlock();
    for (BlockArgument argument : body->getArguments())
      empty.addArgument(argument.getType(), argument.getLoc());
  }
  return frame;
}

static Block &bodyOf(Operation *op) { return op->getRegion(0).front(); }

Snapshot::Snapshot(MlirOperation wrapped, const Snapshot *earlier) {
  Operation *function = unwrap(wrapped);
  Scan scan(function);
  auto own = std::make_shared<State>();
  state = own;
  const State *old = earlier ? earlier->state.get() : nullptr;
  if (old && old->framePrint != scan.frame)
    old = nullptr;
  own->name = SymbolTable::getSymbolName(function);
  own->framePrint = scan.frame;
  own->frame = old ? old->frame : copyFrame(function, scan.body);
  if (!scan.body)
    return;

  IRMapping copied;
  copied.map(scan.body->getArguments(),
             bodyOf(own->getFunction()).getArguments());
  for (const Statement &statement : scan.statements) {
    std::shared_ptr<Copy> &copy = own->copies[statement.print];
    own->order.push_back(statement.print);
    if (old && old->holds(statement)) {
      copy = old->copies.at(statement.print);
      for (auto [op, twin] : llvm::zip_equal(statement.ops, copy->ops))
        copied.map(op->getResults(), twin.getResults());
      continue;
    }
    copy = std::make_shared<Copy>();
    for (Operation *op : statement.ops)
      copy->ops.push_back(op->clone(copied));
  }
}

void Snapshot::restore(MlirOperation wrapped) const {
  Operation *module = unwrap(wrapped);
  Scan scan(SymbolTable::lookupSymbolIn(module, state->name));
  if (scan.frame != state->framePrint) {
    scan.statements.clear();
    bodyOf(module).dropAllDefinedValueUses();
    bodyOf(module).clear();
    module->setAttrs(state->getModule()->getAttrDictionary());
    for (Operation &op : bodyOf(state->getModule()))
      bodyOf(module).push_back(op.clone());
  }
  if (state->order.empty())
    return;

  DenseMap<uint64_t, ArrayRef<Operation *>> present;
  for (const Statement &statement : scan.statements)
    present[statement.print] = statement.ops;
  Block &body = bodyOf(SymbolTable::lookupSymbolIn(module, state->name));
  Copy rest;
  rest.ops.getOperations().splice(rest.ops.end(), body.getOperations());
  IRMapping live;
  live.map(bodyOf(state->getFunction()).getArguments(), body.getArguments());
  for (uint64_t print : state->order) {
    ArrayRef<Operation *> kept = present.lookup(print);
    for (auto [at, twin] : llvm::enumerate(state->copies.at(print)->ops)) {
      if (kept.empty()) {
        body.push_back(twin.clone(live));
        continue;
      }
      kept[at]->moveBefore(&body, body.end());
      live.map(twin.getResults(), kept[at]->getResults());
    }
  }
}

std::vector<MlirOperation>
Snapshot::findChanged(MlirOperation function,
                      const std::vector<MlirOperation> &touched) const {
  Scan scan(unwrap(function));
  if (scan.frame != state->framePrint || !scan.body || !scan.isOrdered)
    return {function};
  SmallPtrSet<Operation *, 4> holders;
  for (MlirOperation op : touched)
    holders.insert(scan.body->findAncestorOpInBlock(*unwrap(op)));
  std::vector<MlirOperation> changed;
  for (const Statement &statement : scan.statements) {
    auto isHolder = [&](Operation *op) { return holders.contains(op); };
    if (!state->holds(statement) || llvm::any_of(statement.ops, isHolder))
      for (Operation *op : statement.ops)
        changed.push_back(wrap(op));
  }
  return changed;
}
