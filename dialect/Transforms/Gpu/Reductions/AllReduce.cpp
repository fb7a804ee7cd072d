#include "Transforms/Gpu/Reductions/AllReduce.h"

#include "Transforms/Common/Constants.h"
#include "Transforms/Common/IndexBuilder.h"
#include "Transforms/Gpu/Limits.h"
#include "Transforms/Gpu/Words.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {

using Predicate = arith::CmpIPredicate;

/// Up to here, reading each warp's slot is faster than more shuffles.
constexpr int64_t kMostSlotsToRead = 4;
/// Beyond this, the elements of a buffer take turns with one set of slots.
constexpr int64_t kMostSlotBytes = 8192;
constexpr int64_t kMostUnrolled = 32;

static Value enterRepeat(OpBuilder &builder, Location loc, Value count,
                         StringRef name) {
  bool isShort =
      getConstantIntValue(count).value_or(INT64_MAX) <= kMostUnrolled;
  return enterCountedLoop(builder, loc, count, name,
                          isShort ? ForKind::Unrolled : ForKind::Serial);
}

Value enterElements(OpBuilder &builder, Location loc, AllocOp buffer) {
  Value count = arith::ConstantIndexOp::create(
      builder, loc, buffer.getType().getNumElements());
  return enterRepeat(builder, loc, count, "element");
}

namespace {

/// Arithmetic on the indices of threads.
class ThreadIndexBuilder : public IndexBuilder {
public:
  using IndexBuilder::IndexBuilder;

protected:
  Value warpOf(Value thread) {
    return fold<FloorDivOp>(thread, number(kWarpSize));
  }
  Value laneOf(Value thread) {
    return fold<FloorModOp>(thread, number(kWarpSize));
  }

  /// An index and the number of values that it takes.
  struct Digit {
    Value index, count;
  };
  Digit unit() { return {number(0), number(1)}; }
  Digit join(Digit high, Digit low) {
    return {add(mul(high.index, low.count), low.index),
            mul(high.count, low.count)};
  }
};

/// The threads of a block, and the lanes of this thread's warp.
class ThreadBlock : public ThreadIndexBuilder {
public:
  /// Moves the builder into a loop of each tag that it is not yet inside, since
  /// a store outside one would run on a single thread.
  ThreadBlock(OpBuilder &builder, Location loc)
      : ThreadIndexBuilder(builder, loc) {
    Operation *place = builder.getInsertionBlock()->getParentOp();
    kernel = NestLoop(getKernel(place));
    std::array<NestLoop, 3> loops;
    auto record = [&](Operation *op) {
      if (std::optional<unsigned> axis = NestLoop(op).getThreadAxis())
        loops[*axis] = NestLoop(op);
    };
    kernel->walk(record);
    llvm::for_each(getPath(kernel, place), record);
    record(place);

    thread = unit();
    for (auto [axis, loop] : llvm::enumerate(loops)) {
      if (loop && !loop->isAncestor(place)) {
        IRMapping mapping;
        for (Value bound : loop->getOperands())
          recompute(bound, mapping);
        loop = loop.enterCopy(builder, mapping);
      }
      axes[axis] = loop ? read(loop) : unit();
      thread = join(axes[axis], thread);
    }

    lane = laneOf(thread.index);
    int64_t count = getConstantIntValue(thread.count).value_or(kWarpSize + 1);
    lanes = count <= kWarpSize || count % kWarpSize == 0
                ? number(std::min(count, kWarpSize))
                : min(sub(thread.count, sub(thread.index, lane)),
                      number(kWarpSize));
  }

  /// Shows every thread the first one's element of `own`. Unlike `own`, the
  /// result is evidently the same for all, to the passes that follow too.
  AllocOp publish(AllocOp own) {
    OpBuilder::InsertionGuard guard(builder);
    AllocOp cell = allocateShared(own, "_shared", 1);
    enterBranch(builder, loc, less(thread.index, number(1)));
    Value value = memref::LoadOp::create(builder, loc, own, number(0));
    memref::StoreOp::create(builder, loc, value, cell, number(0));
    return cell;
  }

protected:
  AllocOp allocateShared(AllocOp like, StringRef suffix, int64_t count) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(kernel);
    return createScratch(builder, loc, like.getBufferName() + suffix, "shared",
                         count, like.getType().getElementType());
  }

  /// The `value` of another lane.
  Value shuffle(gpu::ShuffleMode mode, Value value, Value offset) {
    Type word = builder.getI32Type();
    auto move = [&](Value part) -> Value {
      return gpu::ShuffleOp::create(
                 builder, loc, part,
                 builder.createOrFold<arith::IndexCastOp>(loc, word, offset),
                 builder.createOrFold<arith::IndexCastOp>(loc, word, lanes),
                 mode)
          .getShuffleResult();
    };
    return moveInWords(builder, loc, value, move);
  }

  NestLoop kernel;
  std::array<Digit, 3> axes;
  Digit thread;
  /// The last warp of a block may have fewer than 32 lanes.
  Value lane, lanes;

private:
  Digit read(NestLoop loop) {
    Value step = asIndex(builder, loc, loop.getStep());
    Value extent = asIndex(builder, loc, loop.getExtent());
    return {loop.emitPosition(builder, loop.getVariable()),
            fold<FloorDivOp>(add(extent, sub(step, number(1))), step)};
  }

  /// A launch's bounds come from the host, but may be spelled out anywhere.
  void recompute(Value value, IRMapping &mapping) {
    Operation *op = value.getDefiningOp();
    if (mapping.contains(value) || isDefinedOutside(value, kernel))
      return;
    // Unification reports a bound that changes within the kernel.
    if (!op || !isMemoryEffectFree(op))
      return mapping.map(
          value, arith::ConstantOp::create(builder, loc,
                                           builder.getZeroAttr(value.getType()))
                     .getResult());
    for (Value input : getInputs(op))
      recompute(input, mapping);
    builder.clone(*op, mapping);
  }
};

/// The threads that share a total form `runs`, each of `run.count` threads that
/// are `stride` apart. There are several runs only across x and z but not y. A
/// warp cuts a run into pieces, and each piece leaves its value in a slot.
class AllReduce : ThreadBlock {
public:
  AllReduce(const ThreadBlock &block, const Partials &partials)
      : ThreadBlock(block), partials(partials) {
    Digit below = unit();
    run = runs = group = unit();
    bool hasStarted = false, hasEnded = false;
    for (auto [axis, isAcross] : llvm::zip(axes, partials.isAcross)) {
      if (isAcross) {
        (hasEnded ? runs : run) = join(axis, hasEnded ? runs : run);
        hasStarted = true;
      } else if (getConstantIntValue(axis.count) != 1) {
        group = join(axis, group);
        below = hasStarted ? below : group;
        hasEnded = hasStarted;
      }
    }
    stride = below.count;
    first = sub(thread.index, mul(run.index, stride));
    countPieces();
    if (getConstantIntValue(mul(runs.count, mostPieces)) != 1)
      allocateSlots();
  }

  /// Everything up to the barrier. Returns whether one is needed.
  bool send() {
    OpBuilder::InsertionGuard guard(builder);
    Value element = enterElements(builder, loc, partials.buffer);
    Value value = combineInWarp(
        memref::LoadOp::create(builder, loc, partials.buffer, element));
    if (!slots) {
      if (partials.isForAll && !isAligned)
        value = shuffle(gpu::ShuffleMode::IDX, value, laneOf(first));
      memref::StoreOp::create(builder, loc, value, partials.buffer, element);
      return false;
    }
    {
      OpBuilder::InsertionGuard leader(builder);
      if (getConstantIntValue(stride).value_or(1) < kWarpSize)
        enterBranch(
            builder, loc,
            fold<arith::OrIOp>(less(run.index, number(1)), less(lane, stride)));
      memref::StoreOp::create(
          builder, loc, value, slots,
          slotOf(element, runs.index, pieceOf(run.index, first)));
    }
    if (takesTurns) {
      gpu::BarrierOp::create(builder, loc);
      combineSlots(element);
    }
    return !takesTurns;
  }

  /// Everything after the barrier.
  void receive() {
    OpBuilder::InsertionGuard guard(builder);
    if (slots && !takesTurns)
      combineSlots(enterElements(builder, loc, partials.buffer));
  }

private:
  Type getType() { return partials.buffer.getType().getElementType(); }
  Value combine(Value lhs, Value rhs) {
    return arith::getReductionOp(partials.reducer, builder, loc, lhs, rhs);
  }

  /// The piece that holds the thread at `position` in the run from `start`.
  Value pieceOf(Value position, Value start) {
    if (isAligned)
      return warpOf(mul(position, stride));
    if (getConstantIntValue(stride).value_or(1) >= kWarpSize)
      return position;
    return min(position,
               sub(warpOf(add(start, mul(position, stride))), warpOf(start)));
  }

  Value emitPieces(Value whichRun) {
    if (pieces)
      return number(*pieces);
    Value plane = mul(run.count, group.count);
    Value start = add(first, mul(sub(whichRun, runs.index), plane));
    return add(pieceOf(sub(run.count, number(1)), start), number(1));
  }

  void countPieces() {
    int64_t total = getConstantIntValue(thread.count).value_or(0);
    int64_t gap = getConstantIntValue(stride).value_or(0);
    int64_t width = getConstantIntValue(run.count).value_or(0);
    bool isKnown =
        gap > 0 && width > 0 && gap <= kMostThreads && width <= kMostThreads;
    isAligned =
        isKnown && kWarpSize % gap == 0 &&
        (kWarpSize % (gap * width) == 0 || gap * width % kWarpSize == 0);
    if (isAligned)
      pieces = llvm::divideCeilSigned(gap * width, kWarpSize);
    mostPieces = pieces ? number(*pieces) : run.count;
    if (!isKnown || total <= 0 || total > kMostThreads)
      return;
    int64_t least = width, most = 1;
    for (int64_t start = 0; start < total; ++start) {
      if (start / gap % width != 0)
        continue;
      int64_t last = start + (width - 1) * gap;
      int64_t count = std::min(width, last / kWarpSize - start / kWarpSize + 1);
      least = std::min(least, count);
      most = std::max(most, count);
    }
    mostPieces = number(most);
    if (least == most)
      pieces = most;
  }

  void allocateSlots() {
    // No thread leaves more than one value.
    slotsPerElement = std::clamp<int64_t>(
        getConstantIntValue(mul(mul(runs.count, mostPieces), group.count))
            .value_or(kMostThreads),
        1, kMostThreads);

    int64_t elements = partials.buffer.getType().getNumElements();
    takesTurns =
        elements > 1 && elements * slotsPerElement * getElementBits(getType()) >
                            kMostSlotBytes * 8;
    slots = allocateShared(partials.buffer, "_slots",
                           slotsPerElement * (takesTurns ? 1 : elements));
  }

  /// Neighbouring groups get neighbouring slots, which are in different banks.
  Value slotOf(Value element, Value whichRun, Value piece) {
    Digit slot = join(join({whichRun, runs.count}, {piece, mostPieces}), group);
    return takesTurns ? slot.index
                      : add(mul(element, number(slotsPerElement)), slot.index);
  }

  /// Every lane gets the total of the aligned `span` of lanes that it is in.
  Value butterfly(Value value, int64_t gap, int64_t span) {
    for (int64_t offset = gap; offset < span; offset *= 2)
      value =
          combine(value, shuffle(gpu::ShuffleMode::XOR, value, number(offset)));
    return value;
  }

  /// The first thread of each piece, at least, gets the piece's total.
  Value combineInWarp(Value value) {
    int64_t gap = std::max<int64_t>(getConstantIntValue(stride).value_or(1), 1);
    int64_t width = getConstantIntValue(run.count).value_or(kWarpSize);
    if (isAligned)
      return butterfly(value, gap, std::min(gap * width, kWarpSize));
    for (int64_t step = 1; step < width && step * gap < kWarpSize; step *= 2) {
      Value offset = mul(number(step), stride);
      Value exists =
          fold<arith::AndIOp>(less(add(run.index, number(step)), run.count),
                              less(add(lane, offset), lanes));
      Value other = shuffle(gpu::ShuffleMode::DOWN, value,
                            min(offset, number(kWarpSize - 1)));
      value = arith::SelectOp::create(builder, loc, exists,
                                      combine(value, other), value);
    }
    return value;
  }

  void combineSlots(Value element) {
    OpBuilder::InsertionGuard guard(builder);
    Value identity = emitIdentity(builder, loc, partials.reducer, getType());
    auto keep = [&](Value value) {
      memref::StoreOp::create(builder, loc, value, partials.buffer, element);
    };
    auto read = [&](Value whichRun, Value piece) -> Value {
      return memref::LoadOp::create(builder, loc, slots,
                                    slotOf(element, whichRun, piece));
    };

    int64_t count = pieces.value_or(0);
    if (isAligned && count > kMostSlotsToRead &&
        getConstantIntValue(mul(stride, runs.count)) == 1) {
      auto span = static_cast<int64_t>(llvm::PowerOf2Ceil(count));
      Value piece = fold<FloorModOp>(lane, number(span));
      Value value = read(runs.index, min(piece, number(count - 1)));
      if (span > count)
        value = arith::SelectOp::create(builder, loc, less(piece, mostPieces),
                                        value, identity);
      return keep(butterfly(value, 1, span));
    }

    if (!partials.isForAll)
      enterBranch(builder, loc, less(add(run.index, runs.index), number(1)));
    keep(identity);
    Value whichRun = enterRepeat(builder, loc, runs.count, "run");
    Value piece = enterRepeat(builder, loc, emitPieces(whichRun), "piece");
    Value sum = memref::LoadOp::create(builder, loc, partials.buffer, element);
    keep(combine(sum, read(whichRun, piece)));
  }

  Partials partials;
  Digit run, runs;
  /// Tells apart the threads that have different totals.
  Digit group;
  Value stride;
  /// The first thread of this run.
  Value first;
  /// Whether all pieces have the same power of two of threads, at the same
  /// lanes or in step within a warp.
  bool isAligned = false;
  /// How many each run has, if that is one known number, and a bound in any
  /// case.
  std::optional<int64_t> pieces;
  Value mostPieces;

  /// Null if each total stays within a warp.
  Value slots;
  int64_t slotsPerElement = 0;
  bool takesTurns = false;
};

} // namespace

void emitAllReduce(OpBuilder &builder, Location loc,
                   ArrayRef<Partials> partials) {
  OpBuilder::InsertionGuard guard(builder);
  ThreadBlock block(builder, loc);
  std::deque<AllReduce> reductions;
  bool needsBarrier = false;
  for (const Partials &each : partials)
    needsBarrier |= reductions.emplace_back(block, each).send();
  if (needsBarrier)
    gpu::BarrierOp::create(builder, loc);
  for (AllReduce &reduction : reductions)
    reduction.receive();
}

Value emitBlockMaximum(OpBuilder &builder, Location loc, Value value) {
  AllocOp own =
      createScratch(builder, loc, "longest", "local", 1, value.getType());
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  memref::StoreOp::create(builder, loc, value, own, zero);
  emitAllReduce(builder, loc,
                {{own, Reducer::maxs, {true, true, true}, false}});
  AllocOp cell;
  {
    OpBuilder::InsertionGuard guard(builder);
    cell = ThreadBlock(builder, loc).publish(own);
  }
  gpu::BarrierOp::create(builder, loc);
  return memref::LoadOp::create(builder, loc, cell, zero);
}

} // namespace mlir::tir
