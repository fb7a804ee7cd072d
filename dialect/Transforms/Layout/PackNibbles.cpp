// Stores two 4-bit integers in each byte, the first in its low half.

#include "Analysis/Buffers.h"
#include "Analysis/Dependence/Dependences.h"
#include "Analysis/Threads.h"
#include "Transforms/Common/Constants.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Layout/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PACKNIBBLESPASS
#include "Transforms/Layout/Passes.h.inc"

namespace {

bool isNibble(Type type) { return getElementTypeOrSelf(type).isInteger(4); }

bool holdsNibbles(Type type) { return isa<MemRefType>(type) && isNibble(type); }

WalkResult checkNibbleUse(Operation *op) {
  if (llvm::none_of(op->getOperandTypes(), holdsNibbles) &&
      llvm::none_of(op->getResultTypes(), holdsNibbles))
    return WalkResult::advance();
  auto view = dyn_cast<memref::ReinterpretCastOp>(op);
  bool isPlain =
      isa<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp, AtomicCasOp>(op)
          ? llvm::all_of(op->getOperandTypes(),
                         [](Type type) {
                           auto buffer = dyn_cast<MemRefType>(type);
                           return !buffer || (buffer.getRank() <= 1 &&
                                              buffer.getLayout().isIdentity());
                         })
          : isa<AllocOp, memref::DimOp, MatchShapeOp, func::CallOp,
                UnrealizedConversionCastOp>(op) ||
                (view && view.getType().getLayout().isIdentity());
  if (isPlain)
    return WalkResult::advance();
  return emitError(op->getLoc())
         << "4-bit elements are packed, so they can only be loaded from and "
            "stored to a dense buffer; `"
         << op->getName() << "` cannot take them";
}

/// Where in its buffer an access finds its four bits.
struct NibblePlace {
  NibblePlace(ImplicitLocOpBuilder &builder, ValueRange indices) {
    Type byte = builder.getI8Type();
    shift = createInteger(builder, builder.getLoc(), byte, 0);
    if (indices.empty())
      return;
    Value two = arith::ConstantIndexOp::create(builder, 2);
    at.push_back(FloorDivOp::create(builder, indices[0], two));
    Value half = arith::IndexCastOp::create(
        builder, byte, FloorModOp::create(builder, indices[0], two));
    shift = arith::MulIOp::create(
        builder, half, createInteger(builder, builder.getLoc(), byte, 4));
  }

  Value extract(ImplicitLocOpBuilder &builder, Value byte) const {
    return arith::TruncIOp::create(
        builder, builder.getI4Type(),
        arith::ShRUIOp::create(builder, byte, shift));
  }
  /// The bits of the byte's other half.
  Value getOthers(ImplicitLocOpBuilder &builder) const {
    return arith::ShRUIOp::create(
        builder, createInteger(builder, builder.getLoc(), shift.getType(), -16),
        shift);
  }
  Value widen(ImplicitLocOpBuilder &builder, Value nibble) const {
    return arith::ShLIOp::create(
        builder, arith::ExtUIOp::create(builder, shift.getType(), nibble),
        shift);
  }

  SmallVector<Value, 1> at;
  Value shift;
};

void unpackLoad(memref::LoadOp load) {
  ImplicitLocOpBuilder builder(load.getLoc(), load);
  NibblePlace place(builder, load.getIndices());
  Value byte = memref::LoadOp::create(builder, load.getMemref(), place.at);
  load.replaceAllUsesWith(place.extract(builder, byte));
  load.erase();
}

Value combine(ImplicitLocOpBuilder &builder, memref::AtomicRMWOp op,
              Value old) {
  if (op.getKind() == arith::AtomicRMWKind::assign)
    return op.getValue();
  return arith::getReductionOp(op.getKind(), builder, op.getLoc(), old,
                               op.getValue());
}

Value combine(ImplicitLocOpBuilder &builder, AtomicCasOp op, Value old) {
  Value isExpected = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                                           old, op.getExpected());
  return arith::SelectOp::create(builder, isExpected, op.getValue(), old);
}

template <typename Atomic>
void packAtomic(Atomic op) {
  if (!isNibble(op.getType()))
    return;
  ImplicitLocOpBuilder builder(op.getLoc(), op);
  NibblePlace place(builder, op.getIndices());
  Value old = emitSwapLoop(
      builder, op.getLoc(), op.getMemref(), place.at, [&](Value byte) -> Value {
        Value kept =
            arith::AndIOp::create(builder, byte, place.getOthers(builder));
        Value nibble = combine(builder, op, place.extract(builder, byte));
        return arith::OrIOp::create(builder, kept,
                                    place.widen(builder, nibble));
      });
  op.replaceAllUsesWith(place.extract(builder, old));
  op.erase();
}

/// A byte keeps the bits `kept`, and gains the bits `added`.
struct ByteUpdate {
  memref::LoadOp load;
  memref::StoreOp store;
  Value kept, added;
};

ByteUpdate packStore(memref::StoreOp store) {
  ImplicitLocOpBuilder builder(store.getLoc(), store);
  NibblePlace place(builder, store.getIndices());
  Value kept = place.getOthers(builder);
  Value added = place.widen(builder, store.getValue());
  auto load = memref::LoadOp::create(builder, store.getMemref(), place.at);
  Value merged = arith::OrIOp::create(
      builder, arith::AndIOp::create(builder, load, kept), added);
  auto packed =
      memref::StoreOp::create(builder, merged, store.getMemref(), place.at);
  store.erase();
  return {load, packed, kept, added};
}

/// Whether another thread may write the other half of the byte at any time.
bool isContended(memref::StoreOp store, Dependences &dependences) {
  Value root = getRootBuffer(store.getMemref());
  if (getKernel(store))
    return !isLocal(root);
  return llvm::any_of(getLoopsAround(store), [&](Operation *op) {
    auto loop = dyn_cast<ForOp>(op);
    return loop && loop.getKind() == ForKind::Parallel &&
           dependences.findRace(loop, dependences.find(root, loop));
  });
}

void makeAtomic(ByteUpdate update) {
  ImplicitLocOpBuilder builder(update.store.getLoc(), update.store);
  for (auto [kind, bits] : {std::pair(arith::AtomicRMWKind::andi, update.kept),
                            {arith::AtomicRMWKind::ori, update.added}})
    memref::AtomicRMWOp::create(builder, kind, bits, update.store.getMemref(),
                                update.store.getIndices());
  update.load.replaceAllUsesWith(update.kept);
  update.load.erase();
  update.store.erase();
}

void halve(AllocOp alloc) {
  if (alloc.getType().getRank() != 1)
    return;
  if (int64_t count = alloc.getType().getDimSize(0); count >= 0)
    return alloc.getBuffer().setType(alloc.getType().clone({(count + 1) / 2}));
  ImplicitLocOpBuilder builder(alloc.getLoc(), alloc);
  Value rounded = arith::AddIOp::create(
      builder, alloc.getSizes()[0], arith::ConstantIndexOp::create(builder, 1));
  alloc.getSizesMutable().assign(FloorDivOp::create(
      builder, rounded, arith::ConstantIndexOp::create(builder, 2)));
}

struct PackNibbles : impl::PackNibblesPassBase<PackNibbles> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (!holdsElements(module, holdsNibbles))
      return;
    if (module.walk(checkNibbleUse).wasInterrupted())
      return signalPassFailure();
    module.walk([](AllocOp alloc) {
      if (isNibble(alloc.getType()) && isOnlyAccessed(alloc))
        halve(alloc);
    });
    AttrTypeReplacer replacer;
    replacer.addReplacement([](MemRefType type) -> Type {
      return isNibble(type) ? type.clone(IntegerType::get(type.getContext(), 8))
                            : type;
    });
    replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
    module.walk([](func::FuncOp function) { packAccesses(function); });
  }

  static void packAccesses(func::FuncOp function) {
    function.walk(packAtomic<AtomicCasOp>);
    function.walk(packAtomic<memref::AtomicRMWOp>);
    SmallVector<ByteUpdate> updates;
    function.walk([&](Operation *op) {
      if (auto load = dyn_cast<memref::LoadOp>(op);
          load && isNibble(load.getType()))
        unpackLoad(load);
      else if (auto store = dyn_cast<memref::StoreOp>(op);
               store && isNibble(store.getValue().getType()))
        updates.push_back(packStore(store));
    });
    // Two lanes would store one byte.
    for (ByteUpdate update : updates)
      for (Operation *op : getLoopsAround(update.store))
        if (auto loop = dyn_cast<ForOp>(op);
            loop && loop.getKind() == ForKind::Vectorized)
          loop.setKind(ForKind::Serial);
    {
      Dependences dependences(function);
      llvm::erase_if(updates, [&](ByteUpdate update) {
        return !isContended(update.store, dependences);
      });
    }
    llvm::for_each(updates, makeAtomic);
  }
};

} // namespace
} // namespace mlir::tir
