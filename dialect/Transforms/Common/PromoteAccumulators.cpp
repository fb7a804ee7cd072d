// Carries memory that a loop updates in place as loop values.

#include "Analysis/Buffers.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PROMOTEACCUMULATORSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// More values than any CPU has registers would only be spilled.
constexpr size_t kMostSlots = 64;
/// In ops. It is enough for a step of the largest register tile.
constexpr int kFarthestStore = 400;

/// A scalar, vector or masked load or store of a flat buffer.
struct FlatAccess {
  Operation *op;
  OpOperand *index;
  Type type;
  Value mask;
  /// Null for a load.
  OpOperand *stored;
};

template <typename Op>
std::optional<FlatAccess> readAccess(Op op) {
  if (op.getIndices().size() != 1)
    return std::nullopt;
  FlatAccess access{op, &op.getIndicesMutable()[0], {}, {}, nullptr};
  if constexpr (std::is_same_v<Op, memref::StoreOp>)
    access.stored = &op.getValueMutable();
  if constexpr (llvm::is_one_of<Op, vector::StoreOp, vector::MaskedStoreOp>())
    access.stored = &op.getValueToStoreMutable();
  if constexpr (llvm::is_one_of<Op, vector::MaskedLoadOp,
                                vector::MaskedStoreOp>())
    access.mask = op.getMask();
  access.type = access.stored ? access.stored->get().getType()
                              : op->getResult(0).getType();
  return access;
}

std::optional<FlatAccess> getAccess(Operation *op) {
  return TypeSwitch<Operation *, std::optional<FlatAccess>>(op)
      .Case<memref::LoadOp, memref::StoreOp, vector::LoadOp, vector::StoreOp,
            vector::MaskedLoadOp, vector::MaskedStoreOp>(
          [](auto access) { return readAccess(access); })
      .Default([](Operation *) { return std::nullopt; });
}

/// Whether `access` touches nothing that lies `gap` or more past its address.
bool endsWithin(IndexAnalysis &analysis, const FlatAccess &access,
                const IndexExpr &gap) {
  auto vector = dyn_cast<VectorType>(access.type);
  if (analysis.isNonNegative(gap - (vector ? vector.getNumElements() : 1)))
    return true;
  auto prefix =
      access.mask ? access.mask.getDefiningOp<vector::CreateMaskOp>() : nullptr;
  return prefix && prefix->getNumOperands() == 1 &&
         analysis.isNonNegative(gap - analysis.read(prefix.getOperand(0)));
}

/// Whether `second`, which lies `gap` past `first`, touches none of its
/// elements.
bool areApart(IndexAnalysis &analysis, const FlatAccess &first,
              const FlatAccess &second, const IndexExpr &gap) {
  return endsWithin(analysis, first, gap) || endsWithin(analysis, second, -gap);
}

/// The accesses to one address, in program order.
struct AccumulatorSlot {
  IndexExpr address;
  SmallVector<FlatAccess> accesses;
};

/// Sorts the users of a buffer into slots, if it can live in registers.
std::optional<SmallVector<AccumulatorSlot>>
findSlots(IndexAnalysis &analysis, scf::ForOp loop,
          ArrayRef<Operation *> users) {
  auto isInvariant = [&](Value value) { return isDefinedOutside(value, loop); };
  SmallVector<AccumulatorSlot> slots;
  for (Operation *user : users) {
    std::optional<FlatAccess> access = getAccess(user);
    if (!access || user->getBlock() != loop.getBody() ||
        (access->mask && !isInvariant(access->mask)))
      return std::nullopt;
    IndexExpr address = analysis.read(access->index->get());
    if (!address.allValues(isInvariant))
      return std::nullopt;

    AccumulatorSlot *home = nullptr;
    for (AccumulatorSlot &slot : slots) {
      const FlatAccess &other = slot.accesses.front();
      IndexExpr gap = address - slot.address;
      if (gap == 0 && other.type == access->type && other.mask == access->mask)
        home = &slot;
      else if (!areApart(analysis, other, *access, gap))
        return std::nullopt;
    }
    if (!home)
      home = &slots.emplace_back(AccumulatorSlot{address, {}});
    home->accesses.push_back(*access);
    if (slots.size() > kMostSlots)
      return std::nullopt;
  }

  // An accumulator is read first, and written.
  llvm::erase_if(slots, [](const AccumulatorSlot &slot) {
    return slot.accesses.front().stored ||
           llvm::none_of(slot.accesses, [](const FlatAccess &access) {
             return access.stored;
           });
  });
  return slots;
}

/// The ops in `loop` that use each buffer. Nothing if it may touch others.
std::optional<llvm::MapVector<Value, SmallVector<Operation *>>>
findUsers(scf::ForOp loop) {
  llvm::MapVector<Value, SmallVector<Operation *>> users;
  DenseMap<Value, Value> viewOfRoot;
  llvm::StringSet<> checked;
  WalkResult result = loop.getBody()->walk([&](Operation *op) {
    if (auto name = op->getAttrOfType<StringAttr>(kCheckedBufferAttr)) {
      checked.insert(name);
      return WalkResult::advance();
    }
    // An assertion may guard an access, and earlier writes must outlast it.
    if (isa<cf::AssertOp>(op) ||
        (hasUnknownEffects(op) && op->getNumRegions() == 0))
      return WalkResult::interrupt();
    for (Value operand : op->getOperands()) {
      if (!isa<BaseMemRefType>(operand.getType()))
        continue;
      Value root = getRootBuffer(operand);
      if (!isDistinctBuffer(root) ||
          viewOfRoot.try_emplace(root, operand).first->second != operand)
        return WalkResult::interrupt();
      users[operand].push_back(op);
    }
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return std::nullopt;
  // An access must stay behind its bounds check.
  users.remove_if([&](const auto &entry) {
    return checked.contains(getDisplayName(entry.first));
  });
  return users;
}

/// Whether `value` flows only, lane by lane, into stores under `mask`.
bool ignoresOffLanes(Value value, Value mask) {
  SetVector<Operation *> users(llvm::from_range, value.getUsers());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    auto store = dyn_cast<vector::MaskedStoreOp>(user);
    if (store ? store.getMask() != mask
              : !user->hasTrait<OpTrait::Elementwise>() || !isPure(user))
      return false;
    users.insert_range(user->getUsers());
  }
  return true;
}

/// What `load` gives when memory holds `current`.
Value readBack(PatternRewriter &rewriter, const FlatAccess &load,
               Value current) {
  auto masked = dyn_cast<vector::MaskedLoadOp>(load.op);
  if (!masked || ignoresOffLanes(masked, load.mask))
    return current;
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(masked);
  return arith::SelectOp::create(rewriter, masked.getLoc(), load.mask, current,
                                 masked.getPassThru());
}

struct PromoteBuffer : OpRewritePattern<scf::ForOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::ForOp loop,
                                PatternRewriter &rewriter) const override {
    // Each rewrite puts the loops around it back on the worklist.
    if (llvm::none_of(*loop.getBody(), [](Operation &op) {
          return isa<memref::StoreOp, vector::StoreOp, vector::MaskedStoreOp>(
              op);
        }))
      return rewriter.notifyMatchFailure(loop, "its own body stores nothing");
    auto users = findUsers(loop);
    if (!users || loop.getUnsignedCmp())
      return rewriter.notifyMatchFailure(loop, "buffers may overlap");
    IndexAnalysis analysis(loop);
    SmallVector<AccumulatorSlot> slots;
    for (auto &[buffer, ops] : *users)
      if (isDefinedOutside(buffer, loop))
        if (auto found = findSlots(analysis, loop, ops))
          llvm::append_range(slots, *found);
    if (slots.empty())
      return rewriter.notifyMatchFailure(loop, "no address is fixed");

    // The addresses may be invalid when the loop does not run.
    Value low = loop.getLowerBound(), high = loop.getUpperBound();
    if (!analysis.isNonNegative(analysis.read(high) - analysis.read(low) - 1)) {
      if (loop.getNumResults() > 0)
        return rewriter.notifyMatchFailure(loop, "it may not run");
      guardWith(rewriter, loop,
                arith::CmpIOp::create(rewriter, loop.getLoc(),
                                      arith::CmpIPredicate::slt, low, high));
    }
    promote(rewriter, analysis, loop, slots);
    return success();
  }

  static void promote(PatternRewriter &rewriter, IndexAnalysis &analysis,
                      scf::ForOp loop, ArrayRef<AccumulatorSlot> slots) {
    auto copyAt = [&](const FlatAccess &access, Value index) {
      Operation *copy = rewriter.clone(*access.op);
      copy->setOperand(access.index->getOperandNumber(), index);
      return copy;
    };

    rewriter.setInsertionPoint(loop);
    SmallVector<Value> indices, initial;
    for (const AccumulatorSlot &slot : slots) {
      indices.push_back(analysis.emit(rewriter, loop.getLoc(), slot.address));
      Operation *load = copyAt(slot.accesses.front(), indices.back());
      if (auto masked = dyn_cast<vector::MaskedLoadOp>(load)) {
        OpBuilder::InsertionGuard guard(rewriter);
        rewriter.setInsertionPoint(load);
        masked.getPassThruMutable().set(arith::ConstantOp::create(
            rewriter, load->getLoc(), rewriter.getZeroAttr(masked.getType())));
      }
      initial.push_back(load->getResult(0));
    }

    auto getLastStore = [](const AccumulatorSlot &slot) {
      return *llvm::find_if(
          llvm::reverse(slot.accesses),
          [](const FlatAccess &access) { return access.stored; });
    };
    auto forward = [&](OpBuilder &, Location, ArrayRef<BlockArgument> carried) {
      for (auto [slot, start] : llvm::zip(slots, carried)) {
        Value current = start;
        for (const FlatAccess &access : slot.accesses) {
          if (access.stored)
            current = access.stored->get();
          else
            rewriter.replaceAllUsesWith(access.op->getResult(0),
                                        readBack(rewriter, access, current));
        }
      }
      return llvm::map_to_vector(slots, [&](const AccumulatorSlot &slot) {
        return getLastStore(slot).stored->get();
      });
    };
    LoopLikeOpInterface promoted = *loop.replaceWithAdditionalYields(
        rewriter, initial, /*replaceInitOperandUsesInLoop=*/false, forward);

    rewriter.setInsertionPointAfter(promoted);
    for (auto [slot, index, result] : llvm::zip(
             slots, indices, promoted->getResults().take_back(slots.size()))) {
      FlatAccess store = getLastStore(slot);
      copyAt(store, index)
          ->setOperand(store.stored->getOperandNumber(), result);
    }
    for (const AccumulatorSlot &slot : slots)
      for (const FlatAccess &access : slot.accesses)
        rewriter.eraseOp(access.op);
  }
};

/// LLVM leaves this undone where neighbouring rows share a vector's lanes, and
/// a CPU then waits for the store to reach its cache.
struct ForwardMaskedStore : OpRewritePattern<vector::MaskedLoadOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::MaskedLoadOp op,
                                PatternRewriter &rewriter) const override {
    std::optional<FlatAccess> load = getAccess(op);
    Value buffer = op.getBase();
    if (!load || !getRootBuffer(buffer).getDefiningOp<AllocOp>())
      return rewriter.notifyMatchFailure(op, "not of flat scratch");
    auto isOther = [&](Value operand) {
      return !isa<BaseMemRefType>(operand.getType()) ||
             (isDistinctBuffer(getRootBuffer(operand)) &&
              getRootBuffer(operand) != getRootBuffer(buffer));
    };
    IndexAnalysis analysis;
    IndexExpr address = analysis.read(load->index->get());
    Operation *earlier = op->getPrevNode();
    for (int left = kFarthestStore; earlier && left > 0;
         earlier = earlier->getPrevNode(), --left) {
      std::optional<FlatAccess> store = getAccess(earlier);
      if (store
              ? !store->stored || llvm::all_of(earlier->getOperands(), isOther)
              : isMemoryEffectFree(earlier))
        continue;
      if (!store || !llvm::is_contained(earlier->getOperands(), buffer))
        break;
      IndexExpr gap = address - analysis.read(store->index->get());
      if (gap == 0 && store->type == load->type && store->mask == load->mask) {
        rewriter.replaceOp(op, readBack(rewriter, *load, store->stored->get()));
        return success();
      }
      if (!areApart(analysis, *store, *load, gap))
        break;
    }
    return rewriter.notifyMatchFailure(op, "no store is known to be the last");
  }
};

/// LLVM keeps scratch in registers only if no store to it has a mask.
struct BlendMaskedStore : OpRewritePattern<vector::MaskedStoreOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::MaskedStoreOp op,
                                PatternRewriter &rewriter) const override {
    auto alloc = op.getBase().getDefiningOp<AllocOp>();
    if (!alloc || isShared(alloc) || !alloc.getType().hasStaticShape() ||
        !alloc.getType().getLayout().isIdentity() || !getAccess(op))
      return rewriter.notifyMatchFailure(op, "not of flat scratch");
    auto prefix = op.getMask().getDefiningOp<vector::CreateMaskOp>();
    if (!prefix || getConstantIntValue(prefix.getOperand(0)))
      return rewriter.notifyMatchFailure(op, "other rows may share its lanes");
    // Other threads may own the lanes that are off.
    for (Operation *up = op; up->getBlock() != alloc->getBlock();)
      if (up = up->getParentOp(); !isa<scf::ForOp, scf::IfOp>(up))
        return rewriter.notifyMatchFailure(op, "the scratch may be shared");
    int64_t first = getConstantIntValue(op.getIndices()[0]).value_or(-1);
    if (first < 0 || first > alloc.getType().getNumElements() -
                                 op.getVectorType().getNumElements())
      return rewriter.notifyMatchFailure(op, "its lanes may leave the scratch");
    Location loc = op.getLoc();
    Value old = vector::LoadOp::create(rewriter, loc, op.getVectorType(),
                                       op.getBase(), op.getIndices());
    rewriter.replaceOpWithNewOp<vector::StoreOp>(
        op,
        arith::SelectOp::create(rewriter, loc, op.getMask(),
                                op.getValueToStore(), old),
        op.getBase(), op.getIndices());
    return success();
  }
};

struct PromoteAccumulators
    : impl::PromoteAccumulatorsPassBase<PromoteAccumulators> {
  void runOnOperation() override {
    if (failed(
            applyPatterns<PromoteBuffer, ForwardMaskedStore>(getOperation())))
      return signalPassFailure();
    walkPatterns<BlendMaskedStore>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
