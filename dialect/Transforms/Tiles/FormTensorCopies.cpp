// Gives the copies that ask for it to the copy engine.

#include "Transforms/Common/IndexBuilder.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/TileLayout.h"
#include "Transforms/Tiles/BoxCopies.h"
#include "Transforms/Tiles/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_FORMTENSORCOPIESPASS
#include "Transforms/Tiles/Passes.h.inc"

namespace {

/// Coordinates have 32 bits, and strides 40.
constexpr int64_t kMostMapExtent = 1 << 30, kStrideLimit = int64_t(1) << 40;
constexpr int64_t kMostClusterBlocks = 8;

/// What the host computes for a tensor map.
class ArrayShape : IndexBuilder {
public:
  ArrayShape(OpBuilder &builder, IndexAnalysis &analysis, const BoxCopy &copy)
      : IndexBuilder(builder, copy.statement->getLoc()) {
    Value array = copy.array;
    auto type = cast<MemRefType>(array.getType());
    auto alloc = array.getDefiningOp<AllocOp>();
    extents = toValues(alloc ? alloc.getMixedSizes()
                             : memref::getMixedSizes(builder, loc, array));
    Value offset = number(0);
    if (type.getLayout().isIdentity()) {
      strides.assign(extents.size(), number(1));
      for (size_t axis = extents.size() - 1; axis > 0; --axis)
        strides[axis - 1] = mul(strides[axis], extents[axis]);
    } else {
      auto given =
          memref::ExtractStridedMetadataOp::create(builder, loc, array);
      strides = toValues(given.getConstifiedMixedStrides());
      offset = toValues(given.getConstifiedMixedOffset()).front();
    }
    for (size_t axis = extents.size() - 1; axis-- > 0;)
      if (!llvm::is_contained(copy.lastAxes, axis)) {
        extents[axis + 1] = mul(extents[axis], extents[axis + 1]);
        extents.erase(extents.begin() + axis);
        strides.erase(strides.begin() + axis);
      }
    int64_t size = getElementBytes(type);
    require(arith::CmpIPredicate::eq, strides.pop_back_val(), 1);
    for (Value stride : strides) {
      requireAligned(mul(stride, number(size)));
      requireRange(stride, kStrideLimit / size - 1);
    }
    for (auto [extent, limits] : llvm::zip(extents, copy.limits)) {
      for (const IndexExpr &limit : limits)
        extent = min(extent, analysis.emit(builder, loc, limit));
      requireRange(extent, kMostMapExtent);
    }
    // Nothing says that a store spares the rest of its last 16 bytes.
    if (!copy.isLoad)
      requireAligned(mul(extents.back(), number(size)));
    dependsOnSizes = !tests.empty();
    // Scratch and constants are aligned.
    if (Value root = getRootBuffer(array); isParameter(root))
      requireAligned(add(
          memref::ExtractAlignedPointerAsIndexOp::create(builder, loc, root),
          mul(offset, number(size))));
  }

  SmallVector<Value> extents, strides;
  /// What must hold for the map to be valid, unless it is a constant true.
  SmallVector<Value> tests;
  bool dependsOnSizes = false;

private:
  SmallVector<Value> toValues(ArrayRef<OpFoldResult> mixed) {
    return getValueOrCreateConstantIndexOp(builder, loc, mixed);
  }
  void require(arith::CmpIPredicate predicate, Value value, int64_t other) {
    Value test = builder.createOrFold<arith::CmpIOp>(loc, predicate, value,
                                                     number(other));
    if (!matchPattern(test, m_One()))
      tests.push_back(test);
  }
  void requireAligned(Value bytes) {
    require(arith::CmpIPredicate::eq,
            fold<arith::AndIOp>(bytes, number(kVectorBytes - 1)), 0);
  }
  void requireRange(Value value, int64_t most) {
    require(arith::CmpIPredicate::sgt, value, 0);
    require(arith::CmpIPredicate::sle, value, most);
  }
};

/// Why no copy of `kernel` can leave its threads, or null.
const char *findKernelObstacle(Operation *kernel) {
  // A thread that gave up would leave the others waiting.
  if (holdsOp(kernel, llvm::IsaPred<cf::AssertOp, scf::WhileOp>))
    return "its kernel has a check or a `while`";
  int64_t threads = 1, layer = 1;
  for (ForOp loop : getThreadLoops(kernel))
    if (int64_t count = loop ? NestLoop(loop).getCount().value_or(0) : 1;
        count != 1) {
      layer = threads;
      threads *= std::clamp<int64_t>(count, 0, kMostThreads);
    }
  ForOp outermost = getThreadLoops(kernel)[2];
  if (threads == 0 || threads % kWarpSize != 0 ||
      threads + std::max(layer, kGroupWarps * kWarpSize) > kMostThreads ||
      (outermost && NestLoop(outermost).getCount() != 1 && layer < kWarpSize))
    return "its kernel needs a constant number of whole warps, and room for "
           "four more";
  return nullptr;
}

class TensorCopyFormer {
public:
  TensorCopyFormer(RewriterBase &rewriter, Operation *kernel)
      : rewriter(rewriter), kernel(kernel) {
    for (ForOp loop : getLaunchLoops(kernel))
      if (getTag(loop) == "blockIdx.x")
        blocks = loop;
  }

  void run(int64_t wantedCluster) {
    kernel->walk([&](AllocOp alloc) {
      bool isLoad = alloc->hasAttr(kTensorLoadAttr);
      if (isShared(alloc) && (isLoad || alloc->hasAttr(kTensorStoreAttr)))
        consider({alloc, isLoad});
    });
    if (copies.empty())
      return;
    chooseCluster(wantedCluster);
    addVersion();

    // Loads that the same statements read share their barriers.
    llvm::MapVector<std::tuple<Operation *, Operation *, Attribute>,
                    SmallVector<Value>>
        groups;
    for (auto &[copy, shape] : copies) {
      SmallVector<Value> tokens = emitCopies(copy, shape);
      if (copy.isLoad)
        groups[{copy.first, copy.last, copy.tile->getAttr(kSlotsAttr)}].append(
            tokens);
    }
    for (auto &[key, tokens] : groups) {
      auto [first, last, slots] = key;
      rewriter.setInsertionPoint(first);
      insertBeforeReader(first, WaitOp::create(rewriter, first->getLoc(),
                                               tokens, IntegerAttr()));
      rewriter.setInsertionPointAfter(last);
      ReleaseOp::create(rewriter, last->getLoc(), tokens);
    }
    for (auto &[copy, shape] : copies)
      eraseStatement(copy);
  }

private:
  void consider(BoxCopy copy) {
    const char *cause = findKernelObstacle(kernel);
    if (!cause)
      cause = matchBoxCopy(analysis, copy);
    // The statement of one would go, and with it the place of the other's wait.
    if (!cause && llvm::any_of(copies, [&](auto &each) {
          return each.first.statement == copy.statement;
        }))
      cause = "another copy has its statement";
    if (!cause) {
      rewriter.setInsertionPoint(kernel);
      ArrayShape shape(rewriter, analysis, copy);
      if (llvm::none_of(shape.tests, isZeroInteger)) {
        copies.emplace_back(copy, shape);
        return;
      }
      cause = "the array's rows are not multiples of 16 bytes";
    }
    emitRemark(copy.tile.getLoc())
        << "the threads copy `" << copy.tile.getBufferName() << "`: " << cause;
  }

  /// Whether all the blocks along x make this copy, in step with each other.
  bool isCommon(const BoxCopy &copy) {
    auto isSame = [&](Value value) {
      return !isComputedFrom(value, [&](Value source) {
        return source == blocks.getInductionVar();
      });
    };
    return copy.isLoad &&
           llvm::all_of(copy.origin,
                        [&](auto &start) { return start.allValues(isSame); }) &&
           llvm::all_of(getPath(kernel, copy.statement), [&](Operation *up) {
             return llvm::all_of(up->getOperands(), isSame);
           });
  }

  void chooseCluster(int64_t wanted) {
    if (wanted < 2)
      return;
    if (!blocks || NestLoop(blocks).getCount().value_or(1) % wanted != 0 ||
        llvm::none_of(copies, [&](auto &each) { return isCommon(each.first); }))
      emitRemark(kernel->getLoc())
          << "no clusters are formed: they must divide blockIdx.x evenly, and "
             "have a tensor copy in common";
    else
      cluster = wanted;
  }

  void addVersion() {
    SmallVector<Value> tests;
    for (auto &[copy, shape] : copies)
      tests.append(shape.tests);
    if (!tests.empty()) {
      Location loc = kernel->getLoc();
      rewriter.setInsertionPoint(kernel);
      auto choice =
          scf::IfOp::create(rewriter, loc, conjoin(rewriter, loc, tests),
                            /*withElseRegion=*/true);
      rewriter.setInsertionPoint(choice.elseYield());
      IRMapping mapping;
      Operation *fallback = rewriter.clone(*kernel, mapping);
      rewriter.moveOpBefore(kernel, choice.thenYield());
      settleFallback(fallback, mapping);
    }
    if (cluster > 1)
      kernel->setAttr(kClusterAttr, rewriter.getI64IntegerAttr(cluster));
  }

  /// Results with rows of odd lengths are common, so they keep the tensor
  /// loads. The last version must take any array, and is kept small.
  void settleFallback(Operation *fallback, const IRMapping &mapping) {
    auto makeScalar = [](Operation *root) {
      root->walk([](ForOp loop) {
        if (!loop.getThread())
          loop.setKind(ForKind::Serial);
      });
    };
    bool keepsLoads = llvm::any_of(copies, [](auto &each) {
      return !each.first.isLoad && each.second.dependsOnSizes;
    });
    for (auto &[copy, shape] : copies) {
      if (keepsLoads && copy.isLoad)
        continue;
      Operation *tile = mapping.lookup(copy.tile.getOperation());
      for (StringRef name : {kTensorLoadAttr, kTensorStoreAttr, kSlotsAttr})
        tile->removeAttr(name);
      makeScalar(mapping.lookup(copy.statement));
    }
    if (keepsLoads)
      return TensorCopyFormer(rewriter, fallback).run(cluster);
    // Or it would get versions of its own, for the alignment of its vectors.
    fallback->walk([](ForOp loop) {
      AccessedBuffers own(loop);
      if (loop.getKind() == ForKind::Vectorized &&
          llvm::any_of(llvm::concat<const Value>(own.reads, own.writes),
                       isParameter))
        loop.setKind(ForKind::Serial);
    });
  }

  /// One copy for each panel and each box of rows. Gives the loads' tokens.
  SmallVector<Value> emitCopies(BoxCopy &copy, const ArrayShape &array) {
    Location loc = copy.statement->getLoc();
    MemRefType type = copy.tile.getType();
    int64_t rows = type.getShape().end()[-2], columns = type.getShape().back();
    int64_t swizzle = chooseSwizzle(copy.tile);
    int64_t width = swizzle ? swizzle / getElementBytes(type) : columns;
    int64_t sharers = cluster > 1 && isCommon(copy) ? cluster : 1;
    int64_t height = chooseHeight(rows, columns / width, sharers);
    // A block's own box is what keeps its neighbours from running a lap ahead.
    if (height == 0) {
      sharers = 1;
      height = chooseHeight(rows, 1, 1);
    }
    SmallVector<int64_t> box(copy.origin.size(), 1);
    box.back() = width;
    if (copy.rowAxis)
      box[*copy.rowAxis] = height;

    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(rewriter, loc, expr);
    };
    rewriter.setInsertionPoint(kernel);
    Value map = TensorMapOp::create(
        rewriter, loc, rewriter.getType<LLVM::LLVMPointerType>(), copy.array,
        SmallVector<Value>(copy.lastAxes.back() + 1, emit(0)), array.extents,
        array.strides, box, swizzle);
    if (copy.isLoad) {
      copy.tile->setAttr(kSynchronizedAttr, rewriter.getUnitAttr());
    } else {
      rewriter.setInsertionPoint(copy.first);
      DrainOp::create(rewriter, loc);
      gpu::BarrierOp::create(rewriter, loc);
    }

    rewriter.setInsertionPoint(copy.statement);
    SmallVector<Value> tokens;
    for (int64_t column = 0; column < columns; column += width)
      for (int64_t row = 0; row < rows; row += height) {
        SmallVector<Value> indices(type.getRank() - 2, emit(0)), coordinates;
        indices.append({emit(row), emit(column)});
        for (auto [axis, start] : llvm::enumerate(copy.origin)) {
          int64_t step = axis + 1 == box.size() ? column
                         : axis == copy.rowAxis ? row
                                                : 0;
          coordinates.push_back(emit(analysis.min(
              analysis.max(start + step, -kMostMapExtent), kMostMapExtent)));
        }
        auto issuer = static_cast<int64_t>(tokens.size()) % sharers;
        if (copy.isLoad)
          tokens.push_back(TensorLoadOp::create(
              rewriter, loc, copy.tile, indices, map, coordinates,
              sharers > 1 ? rewriter.getI64IntegerAttr(issuer) : nullptr));
        else
          TensorStoreOp::create(rewriter, loc, copy.tile, indices, map,
                                coordinates);
      }
    return tokens;
  }

  /// The most rows in a box with which each sharer gets one, and as many as the
  /// others if it can. Each box starts where the swizzle does. 0 if none fits.
  static int64_t chooseHeight(int64_t rows, int64_t panels, int64_t sharers) {
    for (int64_t parts : {sharers, int64_t(1)})
      for (int64_t height = std::min(rows, kMostBoxExtent); height > 0;
           --height)
        if (int64_t boxes = panels * (rows / height);
            rows % height == 0 && boxes % parts == 0 && boxes >= sharers &&
            (height == rows || height % kSwizzleRows == 0))
          return height;
    return 0;
  }

  /// Its load, or the choice around that, may lie in front of it.
  void eraseStatement(const BoxCopy &copy) {
    Block *block = copy.statement->getBlock();
    rewriter.eraseOp(copy.statement);
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*block)))
      if (isOpTriviallyDead(&op))
        rewriter.eraseOp(&op);
  }

  RewriterBase &rewriter;
  Operation *kernel;
  ForOp blocks;
  int64_t cluster = 1;
  IndexAnalysis analysis;
  SmallVector<std::pair<BoxCopy, ArrayShape>, 0> copies;
};

struct FormTensorCopies : impl::FormTensorCopiesPassBase<FormTensorCopies> {
  using FormTensorCopiesPassBase::FormTensorCopiesPassBase;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *kernel : getKernels(getOperation())) {
      FailureOr<int64_t> cluster =
          takeLaunchAnnotation(kernel, kClusterKey, kMostClusterBlocks);
      if (failed(cluster))
        return signalPassFailure();
      if (isHopper(arch))
        TensorCopyFormer(rewriter, kernel).run(*cluster);
    }
  }
};

} // namespace
} // namespace mlir::tir
