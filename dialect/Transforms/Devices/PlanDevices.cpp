// Gives each stage a device, and copies buffers between memories.

#include "Analysis/Buffers.h"
#include "Transforms/Devices/DeviceTable.h"
#include "Transforms/Devices/Stages.h"

#include "llvm/ADT/IntEqClasses.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PLANDEVICESPASS
#include "Transforms/Devices/Passes.h.inc"

namespace {

/// Null for the memory that all CPUs share.
Attribute getMemoryOf(VirtualDeviceAttr device) {
  return getDeviceType(device) == "cpu" ? nullptr : device;
}

VirtualDeviceAttr withScope(VirtualDeviceAttr device) {
  MLIRContext *context = device.getContext();
  return device.getScope()
             ? device
             : VirtualDeviceAttr::get(
                   context, device.getName(), device.getType(), device.getId(),
                   device.getTarget(), StringAttr::get(context, "global"));
}

/// Where the copies of one buffer are.
struct Residency {
  /// The device that holds a parameter.
  VirtualDeviceAttr home;
  llvm::MapVector<Attribute, Value> instances;
  /// Those that hold what was last written. None, until scratch is written.
  SmallVector<Value> current;
};

class DevicePlanner {
public:
  DevicePlanner(func::FuncOp function, const DeviceTable &table, Stages stages)
      : function(function), table(table), stages(std::move(stages)),
        builder(function) {}

  LogicalResult run(SymbolTable &symbols) {
    if (failed(findHomes()) || failed(readPlacements()))
      return failure();
    followNeighbours();
    for (auto [at, stage] : llvm::enumerate(stages.all)) {
      builder.setInsertionPoint(stage.ops.front());
      IRMapping instances;
      for (auto [buffer, use] : stage.buffers) {
        if (stages.isPrivate(buffer))
          continue;
        bool isNeeded = (use.reads || use.writes) && !use.overwrites;
        Value instance = bring(buffer, stage.device, isNeeded);
        if (!instance)
          return failure();
        instances.map(buffer, instance);
        if (use.writes)
          buffers[buffer].current = {instance};
      }
      SmallVector<Value> operands;
      func::FuncOp callee = stages.outline(stage, instances, operands);
      callee.setSymName((function.getSymName() + ".stage" + Twine(at)).str());
      symbols.insert(callee, function->getIterator());
      func::CallOp::create(builder, callee.getLoc(), callee, operands);
    }
    builder.setInsertionPoint(function.front().getTerminator());
    for (BlockArgument parameter : function.getArguments())
      if (buffers.contains(parameter))
        bring(parameter, buffers[parameter].home, /*isNeeded=*/true);
    eraseLeftovers();
    return success();
  }

private:
  LogicalResult findHomes() {
    for (BlockArgument parameter : function.getArguments()) {
      if (!isa<MemRefType>(parameter.getType()))
        continue;
      unsigned at = parameter.getArgNumber();
      auto named =
          function.getArgAttrOfType<VirtualDeviceAttr>(at, kDeviceAttr);
      VirtualDeviceAttr home =
          named ? table.resolve(named, parameter.getLoc()) : table.getDefault();
      if (!home)
        return failure();
      function.setArgAttr(at, kDeviceAttr, withScope(home));
      buffers[parameter] = {home, {}, {parameter}};
      buffers[parameter].instances[getMemoryOf(home)] = parameter;
    }
    return success();
  }

  LogicalResult readPlacements() {
    for (Stage &stage : stages.all) {
      Operation *first = nullptr;
      WalkResult result = stage.ops.front()->walk([&](Operation *op) {
        auto named = op->getAttrOfType<VirtualDeviceAttr>(kDeviceAttr);
        if (!named)
          return WalkResult::advance();
        VirtualDeviceAttr device = table.resolve(named, op->getLoc());
        if (device && first && device != stage.device) {
          emitError(op->getLoc())
                  .append("this is placed on ", describe(device),
                          ", but its top-level statement runs on one device")
                  .attachNote(first->getLoc())
              << "this is placed on " << describe(stage.device);
          return WalkResult::interrupt();
        }
        first = op;
        stage.device = device;
        return WalkResult(success(device != nullptr));
      });
      if (result.wasInterrupted())
        return failure();
    }
    return success();
  }

  void followNeighbours() {
    size_t count = stages.all.size();
    SmallVector<std::pair<unsigned, unsigned>> edges;
    DenseMap<Value, unsigned> writers;
    SmallVector<bool> hasProducer(count), hasConsumer(count);
    for (auto [at, stage] : llvm::enumerate(stages.all)) {
      for (auto [buffer, use] : stage.buffers) {
        auto writer = writers.find(buffer);
        if (use.reads && writer != writers.end() && !use.overwrites) {
          edges.emplace_back(writer->second, at);
          hasProducer[at] = hasConsumer[writer->second] = true;
        }
        if (use.writes)
          writers[buffer] = at;
      }
    }

    auto deviceOf = [&](unsigned at) { return stages.all[at].device; };
    llvm::IntEqClasses groups(count);
    for (auto [from, to] : edges)
      if (!deviceOf(from) && !deviceOf(to))
        groups.join(from, to);
    SmallVector<SmallPtrSet<Attribute, 2>> neighbours(count);
    auto note = [&](unsigned at, VirtualDeviceAttr device) {
      if (device)
        neighbours[groups.findLeader(at)].insert(device);
    };
    for (auto [from, to] : edges) {
      note(from, deviceOf(to));
      note(to, deviceOf(from));
    }
    for (auto [at, stage] : llvm::enumerate(stages.all))
      for (auto [buffer, use] : stage.buffers)
        if (use.writes ? !hasConsumer[at] : use.reads && !hasProducer[at])
          note(at, buffers.lookup(buffer).home);
    for (auto [at, stage] : llvm::enumerate(stages.all)) {
      auto &around = neighbours[groups.findLeader(at)];
      if (!stage.device)
        stage.device = around.size() == 1
                           ? cast<VirtualDeviceAttr>(*around.begin())
                           : table.getDefault();
    }
  }

  /// The copy of `buffer` in the memory of `device`, brought up to date if it
  /// `isNeeded`. Null after an error.
  Value bring(Value buffer, VirtualDeviceAttr device, bool isNeeded) {
    Residency &known = buffers[buffer];
    Value &instance = known.instances[getMemoryOf(device)];
    if (!instance && !(instance = allocate(buffer, device)))
      return nullptr;
    if (isNeeded && !known.current.empty() &&
        !llvm::is_contained(known.current, instance)) {
      // From the host if it can be, since two GPUs may have no path between.
      Value host = known.instances.lookup(nullptr);
      Value source = llvm::is_contained(known.current, host)
                         ? host
                         : known.current.front();
      memref::CopyOp::create(builder, builder.getInsertionPoint()->getLoc(),
                             source, instance);
      known.current.push_back(instance);
    }
    return instance;
  }

  Value allocate(Value buffer, VirtualDeviceAttr device) {
    SmallVector<Value> sizes = getDynamicSizes(builder, buffer);
    if (llvm::any_of(sizes,
                     [&](Value size) { return stages.isLoaded(size); })) {
      emitError(buffer.getLoc())
          << "several stages use `" << getDisplayName(buffer)
          << "`, so its size cannot depend on the contents of a buffer";
      return nullptr;
    }
    auto type = cast<MemRefType>(buffer.getType());
    auto scratch = buffer.getDefiningOp<AllocOp>();
    bool isUnsigned =
        scratch
            ? scratch.getIsUnsigned()
            : bool(function.getArgAttr(
                  cast<BlockArgument>(buffer).getArgNumber(), kUnsignedAttr));
    auto instance =
        AllocOp::create(builder, buffer.getLoc(),
                        MemRefType::get(type.getShape(), type.getElementType()),
                        sizes, builder.getStringAttr(getDisplayName(buffer)),
                        isUnsigned ? builder.getUnitAttr() : nullptr, nullptr);
    instance->setAttr(kDeviceAttr, withScope(device));
    return instance;
  }

  void eraseLeftovers() {
    DenseSet<Operation *> outlined;
    for (const Stage &stage : stages.all)
      outlined.insert_range(stage.ops);
    for (Operation &op :
         llvm::make_early_inc_range(llvm::reverse(function.front())))
      if (outlined.contains(&op) || isOpTriviallyDead(&op))
        op.erase();
  }

  func::FuncOp function;
  const DeviceTable &table;
  Stages stages;
  OpBuilder builder;
  DenseMap<Value, Residency> buffers;
};

bool isPlanned(func::FuncOp function, SymbolTable &symbols) {
  return llvm::any_of(function.getOps<func::CallOp>(), [&](func::CallOp call) {
    Operation *callee = symbols.lookup(call.getCallee());
    return callee && callee->hasAttr(kDeviceAttr);
  });
}

struct PlanDevices : impl::PlanDevicesPassBase<PlanDevices> {
  void runOnOperation() override {
    if (failed(plan(getOperation())))
      signalPassFailure();
  }

  static LogicalResult plan(ModuleOp module) {
    if (!module->hasAttr(kDevicesAttr))
      return emitError(module.getLoc())
             << "the module needs a list of devices, as `tir.devices`";
    FailureOr<DeviceTable> table = DeviceTable::read(module);
    if (failed(table))
      return failure();
    SymbolTable symbols(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      if (!function.isPublic() || isPlanned(function, symbols))
        continue;
      if (!function.getBody().hasOneBlock() || function.getNumResults() > 0)
        return emitError(function.getLoc())
               << "`" << function.getSymName()
               << "` must be one block, and write its results to parameters";
      FailureOr<Stages> stages = Stages::find(function);
      if (failed(stages) ||
          failed(DevicePlanner(function, *table, *stages).run(symbols)))
        return failure();
    }
    return success();
  }
};

} // namespace
} // namespace mlir::tir
