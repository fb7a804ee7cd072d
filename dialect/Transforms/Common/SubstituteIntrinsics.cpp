// Replaces the body of each tensorized block by its implementation.

#include "Analysis/Buffers.h"
#include "IR/Tensorized.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SUBSTITUTEINTRINSICSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

class Substitution {
public:
  Substitution(BlockOp block, const Tensorized &how, func::FuncOp code)
      : block(block), how(how), code(code),
        builder(OpBuilder::atBlockEnd(block.getBody())) {}

  LogicalResult run() {
    SmallVector<Operation *> old, accesses;
    for (Operation &op : *block.getBody()) {
      if (isa<InitOp>(op))
        continue;
      old.push_back(&op);
      op.walk<WalkOrder::PreOrder>([&](Operation *nested) {
        if (getAccessIndices(nested))
          accesses.push_back(nested);
      });
    }
    if (!code || !code.getBody().hasOneBlock() || code->isAncestor(block) ||
        code.getNumArguments() != how.windows.size())
      return refuse() << "it needs an implementation with a parameter for "
                         "each window";

    // The copy uses the implementation's own parameters, until they are moved.
    IRMapping mapping;
    SmallVector<std::pair<Value, SmallVector<Value>>> origins;
    for (auto [window, parameter] :
         llvm::zip(how.windows, code.getArguments())) {
      if (failed(
              findOrigin(window, parameter, accesses, origins.emplace_back())))
        return failure();
    }
    for (Operation &op : code.front().without_terminator())
      if (!isa<MatchShapeOp>(op) && !isOpTriviallyDead(&op) &&
          !onlyTiesStrides(&op))
        builder.clone(op, mapping);
    for (auto [window, parameter, origin] :
         llvm::zip(how.windows, code.getArguments(), origins))
      if (failed(redirect(parameter, window, origin.first, origin.second)))
        return failure();

    for (Operation *op : llvm::reverse(old))
      if (op->use_empty())
        op->erase();
    block->removeAttr(kTensorizedAttr);
    return success();
  }

private:
  InFlightDiagnostic refuse() {
    return emitError(block.getLoc())
           << "cannot use the instruction " << how.name << ": ";
  }

  static bool onlyTiesStrides(Operation *op) {
    return isa<memref::ExtractStridedMetadataOp>(op) &&
           llvm::all_of(op->getUsers(), llvm::IsaPred<MatchShapeOp>);
  }

  LogicalResult findOrigin(const Window &window, Value parameter,
                           ArrayRef<Operation *> accesses,
                           std::pair<Value, SmallVector<Value>> &origin) {
    auto type = dyn_cast<MemRefType>(parameter.getType());
    if (window.access >= accesses.size() || !type ||
        type.getRank() != static_cast<int64_t>(window.axes.size()))
      return refuse() << "a window does not fit the block or its parameter";
    Operation *access = accesses[window.access];
    auto &[buffer, indices] = origin;
    buffer = getAccessedView(access);
    for (Value index : getAccessIndices(access)->getAsOperandRange())
      indices.push_back(inFirstIteration(index));
    int64_t rank = indices.size();
    if (!isAvailable(buffer) || llvm::is_contained(indices, nullptr) ||
        getElementTypeOrSelf(buffer) != type.getElementType() ||
        llvm::any_of(window.axes, [&](int64_t axis) { return axis >= rank; }))
      return refuse() << "a window does not fit `" << getDisplayName(buffer)
                      << "`";
    for (auto [axis, offset] : llvm::zip(window.axes, window.offsets))
      if (axis >= 0 && offset != 0)
        indices[axis] = arith::SubIOp::create(
            builder, block.getLoc(), indices[axis],
            arith::ConstantIndexOp::create(builder, block.getLoc(), offset));
    return success();
  }

  bool isAvailable(Value value) {
    return value.getParentRegion()->isAncestor(&block.getRegion());
  }

  /// What `value` is when the loops in the block start, or null.
  Value inFirstIteration(Value value) {
    if (isAvailable(value))
      return value;
    if (Value known = firsts.lookupOrNull(value))
      return known;
    if (auto argument = dyn_cast<BlockArgument>(value)) {
      Operation *owner = argument.getOwner()->getParentOp();
      if (auto inner = dyn_cast<BlockOp>(owner))
        return inFirstIteration(inner.getBindings()[argument.getArgNumber()]);
      auto loop = dyn_cast<ForOp>(owner);
      return loop ? inFirstIteration(loop.getMin()) : nullptr;
    }
    Operation *op = value.getDefiningOp();
    if (op->getNumRegions() > 0 ||
        !(isMemoryEffectFree(op) || isa<memref::LoadOp>(op)))
      return nullptr;
    for (Value operand : op->getOperands()) {
      Value first = inFirstIteration(operand);
      if (!first)
        return nullptr;
      firsts.map(operand, first);
    }
    builder.clone(*op, firsts);
    return firsts.lookup(value);
  }

  LogicalResult redirect(Value parameter, const Window &window, Value buffer,
                         ArrayRef<Value> origin) {
    for (OpOperand &use : llvm::make_early_inc_range(parameter.getUses())) {
      Operation *user = use.getOwner();
      if (!block->isAncestor(user))
        continue;
      std::optional<MutableOperandRange> given = getAccessIndices(user);
      if (!given)
        return refuse() << "its `" << user->getName().getStringRef()
                        << "` is not a load or a store";
      for (auto [own, axis] : llvm::enumerate(window.axes))
        if (getAccessExtent(user, own) > 1 &&
            origin.size() - axis != window.axes.size() - own)
          return refuse() << "its tile must lie along the last axes of `"
                          << getDisplayName(buffer) << "`";
      builder.setInsertionPoint(user);
      SmallVector<Value> indices(origin);
      for (auto [axis, index] :
           llvm::zip(window.axes, given->getAsOperandRange()))
        if (axis >= 0)
          indices[axis] = builder.createOrFold<arith::AddIOp>(
              user->getLoc(), indices[axis], index);
      use.set(buffer);
      given->assign(indices);
    }
    return success();
  }

  BlockOp block;
  const Tensorized &how;
  func::FuncOp code;
  OpBuilder builder;
  IRMapping firsts;
};

struct SubstituteIntrinsics
    : impl::SubstituteIntrinsicsPassBase<SubstituteIntrinsics> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    SymbolTable symbols(module);
    SmallVector<BlockOp> blocks;
    module.walk<WalkOrder::PreOrder>([&](BlockOp block) {
      if (!block->hasAttr(kTensorizedAttr))
        return WalkResult::advance();
      blocks.push_back(block);
      return WalkResult::skip();
    });
    llvm::SetVector<Operation *> used;
    for (BlockOp block : blocks) {
      Tensorized how = *readTensorized(block->getAttr(kTensorizedAttr));
      auto code = symbols.lookup<func::FuncOp>(how.impl.getAttr());
      if (failed(Substitution(block, how, code).run()))
        return signalPassFailure();
      used.insert(code);
      if (Operation *description = symbols.lookup(how.desc.getAttr()))
        used.insert(description);
    }
    for (Operation *op : used)
      if (cast<SymbolOpInterface>(op).isPrivate() &&
          SymbolTable::symbolKnownUseEmpty(op, module))
        op->erase();
  }
};

} // namespace
} // namespace mlir::tir
