#include "Transforms/Devices/Stages.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;
using namespace mlir::tir;

static bool isBuffer(Value value) { return isa<MemRefType>(value.getType()); }

/// Whether the caller of a stage computes `value`, and passes it.
static bool isPassed(Value value) {
  Operation *op = value.getDefiningOp();
  return !op || (!isBuffer(value) &&
                 isa<memref::DimOp, memref::ExtractStridedMetadataOp>(op));
}

/// The values that the sizes of `buffer` are declared to be.
static ValueRange getDeclaredSizes(Value buffer) {
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return alloc.getSizes();
  MatchShapeOp match = isBuffer(buffer) ? getMatch(buffer) : nullptr;
  return match
             ? ValueRange(match.getSizes())
                   .take_front(match.getBuffer().getType().getNumDynamicDims())
             : ValueRange();
}

SmallVector<Value> tir::getDynamicSizes(OpBuilder &builder, Value buffer) {
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return alloc.getSizes();
  SmallVector<Value> sizes;
  for (OpFoldResult size :
       memref::getMixedSizes(builder, buffer.getLoc(), buffer))
    if (auto value = dyn_cast<Value>(size))
      sizes.push_back(value);
  return sizes;
}

/// Whether `value` is a buffer that is chosen at run time, as by a `select`.
static bool mayBeAnyBuffer(Value value) {
  Value root = getRootBuffer(value);
  return isBuffer(value) && !isWholeBuffer(root) &&
         !root.getDefiningOp<memref::GetGlobalOp>();
}

static void noteUses(Stage &stage, Operation *op) {
  for (Value operand : llvm::make_filter_range(op->getOperands(), isBuffer)) {
    if (mayBeAnyBuffer(operand))
      for (auto &[buffer, use] : stage.buffers)
        use.reads = use.writes = true;
    auto *found = stage.buffers.find(getRootBuffer(operand));
    if (found == stage.buffers.end())
      continue;
    bool isUnknown = !isa<MemoryEffectOpInterface>(op);
    found->second.reads |=
        isUnknown || hasEffect<MemoryEffects::Read>(op, operand);
    found->second.writes |=
        isUnknown || hasEffect<MemoryEffects::Write>(op, operand);
  }
}

/// Scratch that moves into a stage can no longer be asked for its sizes.
static void forwardSizes(AllocOp alloc) {
  for (Operation *user : llvm::make_early_inc_range(alloc->getUsers())) {
    auto dim = dyn_cast<memref::DimOp>(user);
    int64_t axis = dim ? dim.getConstantIndex().value_or(-1) : -1;
    if (axis < 0 || axis >= alloc.getType().getRank())
      continue;
    OpBuilder builder(dim);
    dim.replaceAllUsesWith(getValueOrCreateConstantIndexOp(
        builder, dim.getLoc(), alloc.getMixedSizes()[axis]));
    dim.erase();
  }
}

FailureOr<Stages> Stages::find(func::FuncOp function) {
  Stages stages;
  stages.top = &function.front();
  for (AllocOp alloc : stages.top->getOps<AllocOp>())
    forwardSizes(alloc);
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*stages.top))) {
    if (isa<AllocOp, MatchShapeOp, func::ReturnOp>(op))
      continue;
    if (op->getNumRegions() == 0 && isMemoryEffectFree(op)) {
      if (llvm::any_of(op->getOperands(),
                       [&](Value value) { return stages.isLoaded(value); }))
        stages.loaded.insert_range(op->getResults());
      continue;
    }
    Stage &stage = stages.all.emplace_back();
    stage.ops.push_back(op);
    for (Value result : op->getResults()) {
      if (!result.getType().isIntOrIndexOrFloat())
        return emitError(op->getLoc())
               << "stages hand each other scalars, and buffers of `tir.alloc`, "
                  "but not the result of this `"
               << op->getName().getStringRef() << "`";
      OpBuilder builder(op);
      auto name = op->getAttrOfType<StringAttr>(kNameAttr);
      Value cell = AllocOp::create(
          builder, op->getLoc(), MemRefType::get({}, result.getType()),
          ValueRange(), name ? name : builder.getStringAttr("value"), nullptr,
          nullptr);
      builder.setInsertionPointAfter(stage.ops.back());
      stage.ops.push_back(
          memref::StoreOp::create(builder, op->getLoc(), result, cell));
      stages.spills[result] = cell;
      stages.loaded.insert(result);
    }
  }
  for (Stage &stage : stages.all) {
    SetVector<Value> inputs = stages.getInputs(stage);
    for (Value input : inputs) {
      if (isBuffer(input) && isWholeBuffer(input)) {
        stage.buffers[input];
        ++stages.userCounts[input];
      }
      if (Value cell = stages.spills.lookup(input))
        stage.buffers[cell].reads = true;
    }
    for (Operation *op : stage.ops)
      op->walk([&](Operation *nested) { noteUses(stage, nested); });
  }
  if (failed(stages.findOverwrites()))
    return failure();
  return stages;
}

bool Stages::isPrivate(Value buffer) const {
  return buffer.getDefiningOp() && userCounts.lookup(buffer) == 1;
}

SetVector<Value> Stages::getInputs(const Stage &stage) const {
  SetVector<Value> used, inputs;
  for (Operation *op : stage.ops)
    used.insert_range(tir::getInputs(op));
  std::function<void(Value)> add = [&](Value value) {
    Operation *op = value.getDefiningOp();
    if (inputs.contains(value) || llvm::is_contained(stage.ops, op))
      return;
    if (Value cell = spills.lookup(value))
      add(cell);
    else if (isBuffer(value) && isWholeBuffer(value))
      llvm::for_each(getDeclaredSizes(value), add);
    else if (!isPassed(value))
      llvm::for_each(op->getOperands(), add);
    inputs.insert(value);
  };
  llvm::for_each(used, add);
  return inputs;
}

func::FuncOp Stages::outline(const Stage &stage, const IRMapping &instances,
                             SmallVectorImpl<Value> &operands) const {
  auto caller = cast<func::FuncOp>(top->getParentOp());
  Location loc = stage.ops.front()->getLoc();
  OpBuilder builder(loc.getContext());
  auto function =
      func::FuncOp::create(loc, "stage", builder.getFunctionType({}, {}));
  Block *body = function.addEntryBlock();
  builder.setInsertionPointToStart(body);

  IRMapping mapping;
  SmallVector<DictionaryAttr> attributes;
  auto addParameter = [&](Value value, Value passed) {
    mapping.map(value, body->addArgument(passed.getType(), value.getLoc()));
    operands.push_back(passed);
    Operation *op = value.getDefiningOp();
    auto alloc = dyn_cast_or_null<AllocOp>(op);
    Attribute name = op ? op->getAttr(kNameAttr) : nullptr;
    NamedAttrList own;
    own.set(kNameAttr,
            name ? name
                 : builder.getStringAttr(op && !alloc ? "size"
                                                      : getDisplayName(value)));
    if (op ? alloc && alloc.getIsUnsigned()
           : bool(caller.getArgAttr(cast<BlockArgument>(value).getArgNumber(),
                                    kUnsignedAttr)))
      own.set(kUnsignedAttr, builder.getUnitAttr());
    attributes.push_back(own.getDictionary(builder.getContext()));
  };
  SetVector<Value> inputs = getInputs(stage);
  for (Value buffer : llvm::make_first_range(stage.buffers))
    if (!isPrivate(buffer))
      addParameter(buffer, instances.lookup(buffer));
  for (Value input : inputs)
    if (!isBuffer(input) && isPassed(input))
      addParameter(input, input);

  for (Value input : inputs) {
    if (Value cell = spills.lookup(input)) {
      mapping.map(input, memref::LoadOp::create(builder, input.getLoc(),
                                                mapping.lookup(cell)));
    } else if (!mapping.contains(input)) {
      builder.clone(*input.getDefiningOp(), mapping)->removeAttr(kDeviceAttr);
    } else if (ValueRange sizes = getDeclaredSizes(input); !sizes.empty()) {
      MatchShapeOp::create(builder, loc, mapping.lookup(input),
                           llvm::map_to_vector(sizes, [&](Value size) {
                             return mapping.lookup(size);
                           }));
    }
  }
  for (Operation *op : stage.ops)
    builder.clone(*op, mapping)->walk([](Operation *nested) {
      nested->removeAttr(kDeviceAttr);
      nested->removeAttr(kOverwritesAttr);
    });
  func::ReturnOp::create(builder, loc);

  function.setFunctionType(
      builder.getFunctionType(body->getArgumentTypes(), {}));
  function.setAllArgAttrs(attributes);
  function.setPrivate();
  function->setAttr(kDeviceAttr, stage.device);
  return function;
}
