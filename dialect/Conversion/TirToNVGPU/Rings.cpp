#include "Conversion/TirToNVGPU/Rings.h"
#include "Conversion/TirToNVGPU/Lowerings.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/TileLayout.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

enum RingField { kSlotField, kPhaseField };
/// How long a thread may sleep before it looks at a barrier again, in ns.
constexpr int64_t kSuspension = 10'000'000;

auto getLoads(WaitOp wait) {
  return llvm::map_to_vector(wait.getTokens(), [](Value token) {
    return token.getDefiningOp<TensorLoadOp>();
  });
}

Type getClusterPointer(MLIRContext *context) {
  return LLVM::LLVMPointerType::get(
      context, static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
}

} // namespace

Rings::Rings(RewriterBase &rewriter, Operation *kernel, ArrayRef<WaitOp> waits,
             Value thread, int64_t warps, int64_t cluster)
    : IndexBuilder(rewriter, kernel->getLoc()), rewriter(rewriter),
      kernel(kernel), thread(thread), warps(warps), cluster(cluster) {
  // Other versions of the kernel use the same allocations.
  SetVector<Value> buffers;
  kernel->walk([&](TensorLoadOp load) { buffers.insert(load.getMemref()); });
  for (Value buffer : buffers)
    buffer.replaceUsesWithIf(
        OpBuilder(kernel).clone(*buffer.getDefiningOp())->getResult(0),
        [&](OpOperand &use) { return kernel->isAncestor(use.getOwner()); });

  SmallVector<Ring> made;
  for (WaitOp wait : waits) {
    Value first = getLoads(wait).front().getMemref();
    if (rings.contains(first))
      rings[first].isReused = true;
    else
      made.push_back(rings[first] = create(wait));
  }

  OpBuilder::InsertionGuard guard(rewriter);
  enterBranch(rewriter, loc, isEqual(thread, 0));
  for (const Ring &ring : made)
    for (int64_t slot = 0; slot < ring.slots; ++slot)
      for (bool isFull : {true, false}) {
        int64_t count = isFull ? 1 : warps * (ring.isMulticast ? cluster : 1);
        NVVM::MBarrierInitOp::create(rewriter, loc,
                                     getBarrier(ring, number(slot), isFull),
                                     word(number(count)), Value());
      }
  if (cluster > 1)
    NVVM::FenceMbarrierInitOp::create(rewriter, loc);
  NVVM::FenceProxyOp::create(
      rewriter, loc, NVVM::ProxyKind::async_shared,
      rewriter.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
}

Rings::Ring Rings::create(WaitOp wait) {
  auto loads = getLoads(wait);
  Value first = loads.front().getMemref();
  auto slots = first.getDefiningOp()->getAttrOfType<IntegerAttr>(kSlotsAttr);
  Ring ring{slots ? slots.getValue().getSExtValue() : 1, nullptr, nullptr,
            false, false};
  for (Operation *up : getPath(kernel, wait))
    ring.isReused |= isa<ForOp>(up) && getTag(up).empty();
  for (TensorLoadOp load : loads) {
    ring.isMulticast |= load.getMulticast().has_value();
    MemRefType type = load.getMemref().getType();
    auto pitch = static_cast<int64_t>(llvm::alignTo(
        type.getNumElements(), kBoxAlignment / getElementBytes(type)));
    if (pitches.try_emplace(load.getMemref(), pitch).second)
      load.getMemref().setType(type.clone({pitch * ring.slots}));
  }
  std::string name = getDisplayName(first);
  ring.position = createScratch(rewriter, loc, name + "_position", "local", 2,
                                rewriter.getIndexType());
  for (RingField field : {kSlotField, kPhaseField})
    memref::StoreOp::create(rewriter, loc, number(0), ring.position,
                            number(field));
  OpBuilder host(kernel);
  ring.barriers = createScratch(host, loc, name + "_barriers", "shared",
                                2 * ring.slots, rewriter.getI64Type());
  return ring;
}

Rings::Ring &Rings::find(WaitOp wait) {
  return rings[getLoads(wait).front().getMemref()];
}

Value Rings::word(Value index) {
  return rewriter.createOrFold<arith::IndexCastOp>(loc, rewriter.getI32Type(),
                                                   index);
}

Value Rings::isEqual(Value value, int64_t other) {
  return rewriter.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::eq,
                                              value, number(other));
}

Value Rings::load(const Ring &ring, int64_t field) {
  if (field == kSlotField && ring.slots == 1)
    return number(0);
  return memref::LoadOp::create(rewriter, loc, ring.position, number(field));
}

Value Rings::getBarrier(const Ring &ring, Value slot, bool isFull) {
  return emitSharedPointer(rewriter, loc, ring.barriers,
                           add(slot, number(isFull ? 0 : ring.slots)));
}

Value Rings::shift(Value buffer, Value index, Value slot) {
  return add(mul(slot, number(pitches[buffer])), index);
}

void Rings::await(Value barrier, Value phase) {
  NVVM::MBarrierTryWaitParityOp::create(rewriter, loc, barrier, word(phase),
                                        word(number(kSuspension)));
}

void Rings::advance(const Ring &ring) {
  Value next = add(load(ring, kSlotField), number(1));
  Value phase = load(ring, kPhaseField), wraps = isEqual(next, ring.slots);
  auto store = [&](RingField field, Value atEnd, Value otherwise) {
    memref::StoreOp::create(
        rewriter, loc,
        rewriter.createOrFold<arith::SelectOp>(loc, wraps, atEnd, otherwise),
        ring.position, number(field));
  };
  store(kSlotField, number(0), next);
  store(kPhaseField, fold<arith::XOrIOp>(phase, number(1)), phase);
}

void Rings::produce(WaitOp wait, const IRMapping &mapping) {
  const Ring &ring = find(wait);
  auto loads = getLoads(wait);
  loc = loads.front().getLoc();
  Value slot = load(ring, kSlotField);
  // A new barrier counts as having finished the phase before its first.
  if (ring.isReused)
    await(getBarrier(ring, slot, /*isFull=*/false),
          fold<arith::XOrIOp>(load(ring, kPhaseField), number(1)));
  // A box counts in full, even where it lies outside its array.
  int64_t bytes = 0;
  for (TensorLoadOp copy : loads)
    bytes += getElementBytes(copy.getMemref().getType()) *
             ShapedType::getNumElements(
                 copy.getMap().getDefiningOp<TensorMapOp>().getBox());
  Value full = getBarrier(ring, slot, /*isFull=*/true);
  NVVM::MBarrierArriveExpectTxOp::create(
      rewriter, loc, Type(), full, word(number(bytes)), NVVM::MemScopeKind::CTA,
      false, Value());

  for (TensorLoadOp copy : loads) {
    OpBuilder::InsertionGuard guard(rewriter);
    loc = copy.getLoc();
    Value mask;
    if (std::optional<uint64_t> issuer = copy.getMulticast()) {
      ForOp blocks = *llvm::find_if(getLaunchLoops(kernel), [](ForOp loop) {
        return getTag(loop) == "blockIdx.x";
      });
      Value rank = fold<FloorModOp>(blocks.getInductionVar(), number(cluster));
      enterBranch(rewriter, loc, isEqual(rank, static_cast<int64_t>(*issuer)));
      mask =
          arith::ConstantIntOp::create(rewriter, loc, (1 << cluster) - 1, 16);
    }
    Value index = mapping.lookupOrDefault(copy.getIndices()[0]);
    Value target = LLVM::AddrSpaceCastOp::create(
        rewriter, loc, getClusterPointer(rewriter.getContext()),
        emitSharedPointer(rewriter, loc, copy.getMemref(),
                          shift(copy.getMemref(), index, slot)));
    auto coordinates =
        llvm::map_to_vector(copy.getCoordinates(), [&](Value value) {
          return mapping.lookupOrDefault(value);
        });
    NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
        rewriter, loc, target, copy.getMap(),
        emitCoordinates(rewriter, loc, coordinates), full, ValueRange(), mask,
        Value(), NVVM::TMALoadMode::TILE, false, nullptr, Value());
  }
  advance(ring);
}

/// One lane speaks for its warp, to each block whose producer writes the slot.
void Rings::release(const Ring &ring, Value slot, bool isReadByLanes) {
  OpBuilder::InsertionGuard guard(rewriter);
  if (isReadByLanes)
    NVVM::SyncWarpOp::create(rewriter, loc, word(number(-1)));
  Value lane = fold<FloorModOp>(thread, number(kWarpSize));
  enterBranch(rewriter, loc,
              less(lane, number(ring.isMulticast ? cluster : 1)));
  Value empty = getBarrier(ring, slot, /*isFull=*/false);
  if (ring.isMulticast)
    empty = NVVM::MapaOp::create(rewriter, loc,
                                 getClusterPointer(rewriter.getContext()),
                                 empty, word(lane));
  NVVM::MBarrierArriveOp::create(rewriter, loc, Type(), empty, Value(),
                                 NVVM::MemScopeKind::CTA, false);
}

void Rings::consume(WaitOp wait) {
  const Ring &ring = find(wait);
  auto loads = getLoads(wait);
  loc = wait.getLoc();
  rewriter.setInsertionPoint(wait);
  Value slot = load(ring, kSlotField);
  await(getBarrier(ring, slot, /*isFull=*/true), load(ring, kPhaseField));

  Operation *end =
      *llvm::find_if(loads.front()->getUsers(), llvm::IsaPred<ReleaseOp>);
  bool isReadByLanes = false;
  for (Operation *top = wait; top != end; top = top->getNextNode())
    top->walk([&](Operation *op) {
      for (OpOperand &use : op->getOpOperands()) {
        if (llvm::none_of(loads, [&](TensorLoadOp copy) {
              return copy.getMemref() == use.get();
            }))
          continue;
        isReadByLanes |= !isMatrixTile(op);
        OpOperand &index = op->getOpOperand(use.getOperandNumber() + 1);
        rewriter.setInsertionPoint(op);
        index.set(shift(use.get(), index.get(), slot));
      }
    });

  loc = end->getLoc();
  rewriter.setInsertionPoint(end);
  if (ring.isReused)
    release(ring, slot, isReadByLanes);
  advance(ring);
  rewriter.eraseOp(end);
  rewriter.eraseOp(wait);
  for (TensorLoadOp copy : loads)
    rewriter.eraseOp(copy);
}
