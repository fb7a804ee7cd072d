// Gives a register tile with a ragged edge a copy for each size of that edge.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/Tiles.h"

#include <numeric>

namespace mlir::tir {
#define GEN_PASS_DEF_SPECIALIZETILESPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

constexpr int64_t kMostTileRows = 64;
/// With more vectors than this, only powers of two get a copy.
constexpr int64_t kMostExactStrips = 8;
/// A statement with more arithmetic for an element is shared among the copies.
constexpr int kMostLightOps = 10;

using Statements = SmallVector<ForOp>;

/// The extents from `least` to `most`, which share a copy of the tile.
struct ExtentRange {
  int64_t least, most;
};

/// An extent that loops of a tile share, and that is fixed while the tile runs.
struct TileEdge {
  IndexExpr extent;
  /// Rising, and without those below 1.
  SmallVector<int64_t> values;
  /// 0 if a loop with this extent is unrolled.
  int64_t lanes;
};

/// The expressions of which `extent` is the least.
SmallVector<IndexExpr> getLimits(const IndexExpr &extent) {
  const Atom *atom = extent.terms.size() == 1 ? extent.terms[0].atom : nullptr;
  if (!atom || atom->kind != Atom::Min || extent.terms[0].factor < 0)
    return {extent};
  SmallVector<IndexExpr> limits;
  for (const IndexExpr &side : {atom->lhs, atom->rhs})
    for (const IndexExpr &limit : getLimits(side))
      limits.push_back(limit * extent.terms[0].factor + extent.constant);
  return limits;
}

/// Whether `extent` may be `value`, judging by the factors of its limits.
bool mayEqual(const IndexExpr &extent, int64_t value) {
  return llvm::any_of(getLimits(extent), [&](const IndexExpr &limit) {
    int64_t common = 0;
    for (IndexExpr::Term term : limit.terms)
      common = std::gcd(common, term.factor);
    return common ? (value - limit.constant) % common == 0
                  : value == limit.constant;
  });
}

/// Outermost first.
Statements getLoopsIn(ArrayRef<ForOp> statements) {
  Statements loops;
  for (ForOp statement : statements)
    statement->walk<WalkOrder::PreOrder>(
        [&](ForOp loop) { loops.push_back(loop); });
  return loops;
}

Statements getLoopsInsideOut(ArrayRef<ForOp> statements) {
  Statements loops = getLoopsIn(statements);
  std::reverse(loops.begin(), loops.end());
  return loops;
}

bool isOutsideAll(Value value, ArrayRef<ForOp> statements) {
  return llvm::all_of(statements, [&](ForOp statement) {
    return isDefinedOutside(value, statement);
  });
}

bool isReductionLoop(ForOp loop) {
  return loop.getKind() == ForKind::Serial && isAccumulating(loop);
}

bool holdsReduction(ForOp statement) {
  return llvm::any_of(getLoopsIn(statement), isReductionLoop);
}

int countRegionOps(Block &block) {
  return static_cast<int>(llvm::count_if(
      block, [](Operation &op) { return op.getNumRegions() > 0; }));
}

/// The loop that is all there is in `outer` but arithmetic, or null.
ForOp getOnlyStatement(ForOp outer) {
  auto loops = outer.getBody()->getOps<ForOp>();
  bool isAlone =
      !loops.empty() && llvm::all_of(*outer.getBody(), [&](Operation &op) {
        return &op == *loops.begin() ||
               (op.getNumRegions() == 0 && isPure(&op));
      });
  return isAlone ? *loops.begin() : nullptr;
}

/// Whether `statement` touches a buffer that `first` stores to.
bool usesResultOf(ForOp statement, ForOp first) {
  SetVector<Value> inputs = getInputs(statement);
  return holdsOp(first, [&](Operation *op) {
    return hasOwnEffect(op) && llvm::any_of(op->getOperands(), [&](Value each) {
             return isa<BaseMemRefType>(each.getType()) &&
                    inputs.contains(each);
           });
  });
}

/// Whether the lanes of a vectorized loop load from lines of their own.
bool loadsAcrossRows(ForOp loop) {
  constexpr int64_t kFewestApart = 5;
  IndexAnalysis analysis;
  return holdsOp(loop, [&](Operation *op) {
    auto load = dyn_cast<memref::LoadOp>(op);
    if (!load || load.getIndices().size() != 1)
      return false;
    std::optional<int64_t> stride =
        analysis.read(load.getIndices()[0]).getStride(loop.getInductionVar());
    return stride.value_or(0) >= kFewestApart;
  });
}

bool hasLittleArithmetic(ForOp statement) {
  int count = 0;
  statement.walk([&](Operation *op) {
    count += op->getNumResults() > 0 && !op->getResult(0).getType().isIndex();
  });
  return count <= kMostLightOps;
}

/// Whether a statement beside a reduction costs little in each copy, where it
/// lets the accumulators stay in registers from start to end.
bool isWorthCopying(ForOp statement) {
  return hasLittleArithmetic(statement) &&
         llvm::none_of(getLoopsIn(statement), [](ForOp loop) {
           return loop.getKind() == ForKind::Serial;
         });
}

/// Only whole squares are transposed in registers. For the rest, scalars are
/// quicker than gathers, whose time does not shrink with their masks.
void scalarizeTranspose(ForOp statement) {
  if (!hasLittleArithmetic(statement) || holdsReduction(statement))
    return;
  for (ForOp loop : getLoopsIn(statement)) {
    auto outer = dyn_cast<ForOp>(loop->getParentOp());
    if (loop != statement && outer && outer.getKind() == ForKind::Unrolled &&
        loop.getKind() == ForKind::Vectorized && loadsAcrossRows(loop)) {
      loop.setKind(ForKind::Serial);
      outer.setKind(ForKind::Serial);
    }
  }
}

/// A tile is a run of statements and not one op, so no pattern could match it.
class TileSpecializer {
public:
  TileSpecializer(MLIRContext *context, unsigned bits, int64_t budget)
      : rewriter(context), bits(bits), budget(budget) {}

  void visit(Block &block) {
    Statements tile;
    auto finish = [&] {
      if (!tile.empty())
        specialize(std::exchange(tile, {}));
    };
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      auto loop = dyn_cast<ForOp>(op);
      if (loop && isTileStatement(loop)) {
        if (!tile.empty() &&
            !(usesResultOf(loop, tile.front()) && shareAnEdge(tile, loop)))
          finish();
        tile.push_back(loop);
      } else if (op->getNumRegions() == 0 &&
                 !op->hasTrait<OpTrait::IsTerminator>() &&
                 (isPure(op) || isa<AllocOp>(op))) {
        if (!tile.empty())
          op->moveBefore(tile.front());
      } else {
        finish();
        if (ForOp main = loop && isStripLoop(loop) ? peel(loop) : nullptr)
          op = main;
        for (Region &region : op->getRegions())
          for (Block &inner : region)
            visit(inner);
      }
    }
    finish();
  }

private:
  /// The bound of an unrolled or vectorized loop whose extent varies below a
  /// small one, and otherwise 0.
  int64_t getRaggedBound(ForOp loop) const {
    bool isVector = loop.getKind() == ForKind::Vectorized;
    if (!(isVector || loop.getKind() == ForKind::Unrolled) ||
        !loop.isNormalized() || getConstantIntValue(loop.getExtent()))
      return 0;
    IndexAnalysis analysis(loop);
    int64_t most =
        analysis.maximum(analysis.read(loop.getExtent())).value_or(0);
    int64_t limit =
        isVector ? getLanes(loop, bits) * kMostInlineStrips : kMostTileRows;
    return most > 0 && most <= limit ? most : 0;
  }

  /// Whether `statement` has ragged loops, which can be told from outside it
  /// with nothing else to copy. Only a reduction may change their extents.
  bool isTileStatement(ForOp statement) const {
    Statements loops = getLoopsIn(statement);
    SetVector<Value> sources;
    for (ForOp loop : loops)
      if (getRaggedBound(loop))
        sources.insert_range(getSources(loop.getExtent()));
    return !sources.empty() && llvm::all_of(loops, [&](ForOp loop) {
      if (loop.getKind() != ForKind::Serial)
        return loop.getKind() != ForKind::Parallel && !loop.getThread();
      if (countRegionOps(*loop.getBody()) > 1 &&
          llvm::any_of(loop.getBody()->getOps<ForOp>(), holdsReduction))
        return false;
      return isAccumulating(loop) ||
             (countRegionOps(*loop.getBody()) <= 1 &&
              !sources.contains(loop.getInductionVar()));
    });
  }

  /// Whether the body of `loop` is so short that a test would weigh on it.
  bool isStripLoop(ForOp loop) const {
    ForOp inner = getOnlyStatement(loop);
    return loop.getKind() == ForKind::Serial && inner &&
           isTileStatement(inner) && !holdsReduction(inner);
  }

  /// The unrolled ones come first.
  SmallVector<TileEdge> findEdges(IndexAnalysis &analysis,
                                  ArrayRef<ForOp> tile) const {
    SmallVector<TileEdge> edges;
    for (ForOp loop : getLoopsIn(tile)) {
      if (!getRaggedBound(loop))
        continue;
      IndexExpr extent = analysis.read(loop.getExtent());
      std::optional<int64_t> most = analysis.maximum(extent);
      if (most != getRaggedBound(loop) || !extent.allValues([&](Value value) {
            return isOutsideAll(value, tile);
          }))
        continue;
      int64_t lanes =
          loop.getKind() == ForKind::Vectorized ? getLanes(loop, bits) : 0;
      auto *known = llvm::find_if(
          edges, [&](const TileEdge &edge) { return edge.extent == extent; });
      if (known != edges.end()) {
        known->lanes = std::min(known->lanes, lanes);
        continue;
      }
      TileEdge edge{extent, {}, lanes};
      int64_t least =
          std::max<int64_t>(analysis.minimum(extent).value_or(1), 1);
      for (int64_t value = least; value <= *most; ++value)
        if (mayEqual(extent, value))
          edge.values.push_back(value);
      if (!edge.values.empty())
        edges.push_back(edge);
    }
    std::stable_partition(edges.begin(), edges.end(),
                          [](const TileEdge &edge) { return !edge.lanes; });
    return edges;
  }

  bool hasEdges(ArrayRef<ForOp> tile) const {
    IndexAnalysis analysis(tile.front());
    return !findEdges(analysis, tile).empty();
  }

  bool shareAnEdge(ArrayRef<ForOp> tile, ForOp statement) const {
    IndexAnalysis analysis(statement);
    SmallVector<TileEdge> theirs = findEdges(analysis, tile);
    return llvm::any_of(findEdges(analysis, statement), [&](TileEdge &own) {
      return llvm::any_of(theirs, [&](const TileEdge &other) {
        return own.extent == other.extent;
      });
    });
  }

  int64_t getSize(ArrayRef<ForOp> tile) const {
    auto getCopies = [&](ForOp loop) {
      return getConstantIntValue(loop.getExtent())
          .value_or(getRaggedBound(loop));
    };
    int64_t size = 0;
    for (ForOp statement : tile)
      size += getUnrolledSize(statement, getCopies);
    return size;
  }

  Value constant(Location loc, int64_t value) {
    return arith::ConstantIndexOp::create(rewriter, loc, value);
  }

  Statements cloneAll(ArrayRef<ForOp> tile, IRMapping mapping = {}) {
    return llvm::map_to_vector(tile, [&](ForOp statement) {
      return cast<ForOp>(rewriter.clone(*statement, mapping));
    });
  }

  Value emitAtLeast(IndexAnalysis &analysis, Location loc,
                    const IndexExpr &expr, int64_t least) {
    Value value = analysis.emit(rewriter, loc, expr);
    return arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::sge,
                                 value, constant(loc, least));
  }

  void specialize(Statements tile) {
    if (getSize(tile) > budget)
      return;
    Statements full = splitOffFull(tile);
    if (!full.empty() && hasEdges(full))
      switchOnEdges(full);
    else
      peelReductions(full);
    switchOnEdges(tile);
  }

  /// Gives each ragged loop its whole extent, if margins that are made of fixed
  /// values and pass `accept` can say when it has that. Returns those margins.
  SmallVector<IndexExpr> fill(IndexAnalysis &analysis, ArrayRef<ForOp> tile,
                              IndexAnalysis::ValueTest isFixed,
                              function_ref<bool(const IndexExpr &)> accept) {
    auto isFixedOrUnrolled = [&](Value value) {
      ForOp owner = ForOp::getOwnerOf(value);
      return isFixed(value) || (owner && owner.getKind() == ForKind::Unrolled);
    };
    SmallVector<IndexExpr> margins;
    for (ForOp loop : getLoopsIn(tile)) {
      int64_t most = getRaggedBound(loop);
      SmallVector<IndexExpr> own,
          limits = getLimits(analysis.read(loop.getExtent()));
      auto addMargin = [&](const IndexExpr &limit) {
        if (limit.getConstant())
          return limit.constant >= most;
        if (!limit.allValues(isFixedOrUnrolled))
          return false;
        for (const IndexExpr &low : analysis.lowerBounds(limit - most, isFixed))
          if (accept(low)) {
            own.push_back(low);
            return true;
          }
        return false;
      };
      // Any other bound is no likelier than the extents below it.
      if (!most || !llvm::is_contained(limits, IndexExpr(most)) ||
          !llvm::all_of(limits, addMargin))
        continue;
      for (const IndexExpr &margin : own)
        if (!llvm::is_contained(margins, margin))
          margins.push_back(margin);
      rewriter.setInsertionPoint(loop);
      loop.getExtentMutable().set(constant(loop.getLoc(), most));
    }
    return margins;
  }

  /// Puts `tile` in the `else` of a branch, and returns the copy for full
  /// tiles.
  Statements splitOffFull(ArrayRef<ForOp> tile) {
    ForOp first = tile.front();
    Location loc = first.getLoc();
    rewriter.setInsertionPoint(first);
    Statements full = cloneAll(tile);
    IndexAnalysis analysis(first);
    SmallVector<IndexExpr> margins = fill(
        analysis, full, [&](Value value) { return isOutsideAll(value, full); },
        [](const IndexExpr &) { return true; });
    if (margins.empty()) {
      for (ForOp statement : full)
        rewriter.eraseOp(statement);
      return {};
    }

    rewriter.setInsertionPoint(first);
    SmallVector<Value> tests;
    for (const IndexExpr &margin : margins)
      tests.push_back(emitAtLeast(analysis, loc, margin, 0));
    auto branch =
        scf::IfOp::create(rewriter, loc, conjoin(rewriter, loc, tests),
                          /*withElseRegion=*/true);
    for (auto [copy, statement] : llvm::zip(full, tile)) {
      copy->moveBefore(branch.thenYield());
      statement->moveBefore(branch.elseYield());
    }
    // One varying address would keep all of an accumulator out of registers.
    for (AllocOp alloc :
         llvm::to_vector(branch->getBlock()->getOps<AllocOp>())) {
      if (!alloc.getSizes().empty() || alloc->use_empty() ||
          !llvm::all_of(alloc->getUsers(), [&](Operation *user) {
            return branch->isAncestor(user);
          }))
        continue;
      rewriter.setInsertionPointToStart(branch.thenBlock());
      alloc.getBuffer().replaceUsesWithIf(
          rewriter.clone(*alloc)->getResult(0), [&](OpOperand &use) {
            return branch.getThenRegion().isAncestor(
                use.getOwner()->getParentRegion());
          });
      alloc->moveBefore(&branch.elseBlock()->front());
    }
    return full;
  }

  /// Keeps the code of a partial tile short, where it runs only once.
  void roll(ForOp statement) const {
    bool isLong = !hasLittleArithmetic(statement);
    if (!hasEdges(statement))
      return;
    scalarizeTranspose(statement);
    for (ForOp loop : getLoopsIn(statement))
      if (loop.getKind() == ForKind::Unrolled &&
          (isLong || getRaggedBound(loop)))
        loop.setKind(ForKind::Serial);
  }

  /// Copies the reductions of `tile` for each size of its edges.
  void switchOnEdges(ArrayRef<ForOp> tile) {
    const ForOp *begin = llvm::find_if(tile, holdsReduction);
    const ForOp *end =
        llvm::find_if(llvm::reverse(tile), holdsReduction).base();
    if (begin == tile.end()) {
      for (ForOp statement : tile)
        roll(statement);
      return;
    }
    begin -= begin != tile.begin() && isWorthCopying(begin[-1]);
    end += end != tile.end() && isWorthCopying(*end);
    for (const ForOp &statement : tile)
      if (&statement < begin || &statement >= end)
        roll(statement);

    Statements core(begin, end);
    if (hasEdges(core))
      for (ForOp loop : getLoopsInsideOut(core))
        undoUnrolling(loop);
    // The copies will stand in front, and need the new extents.
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             core.front()->getIterator(), core.back()->getIterator())))
      if (op.getNumRegions() == 0)
        op.moveBefore(core.front());
    IndexAnalysis analysis(core.front());
    SmallVector<TileEdge> edges = findEdges(analysis, core);
    llvm::erase_if(edges, [&](const TileEdge &edge) {
      return !analysis.isNonNegative(edge.extent - 1) &&
             !coversEffects(analysis, edge, core);
    });
    // Each edge's copies are half as large as the tile, on average.
    auto getCost = [&] {
      double cost = static_cast<double>(getSize(core));
      for (const TileEdge &edge : edges)
        cost *= static_cast<double>(getRanges(edge, /*isCoarse=*/true).size()) /
                (edge.lanes ? 1 : 2);
      return cost;
    };
    while (!edges.empty() && getCost() > static_cast<double>(budget))
      edges.pop_back();
    if (edges.empty())
      return peelReductions(core);

    Cases cases{analysis, core, edges, {}, {}, {}};
    for (ForOp loop : getLoopsIn(core)) {
      IndexExpr extent = analysis.read(loop.getExtent());
      cases.edgeOfLoop.push_back(
          llvm::find_if(edges,
                        [&](TileEdge &e) { return e.extent == extent; }) -
          edges.begin());
    }
    Location loc = core.front().getLoc();
    rewriter.setInsertionPoint(core.front());
    for (const TileEdge &edge : edges)
      if (!analysis.isNonNegative(edge.extent - 1))
        rewriter.setInsertionPoint(
            scf::IfOp::create(rewriter, loc,
                              emitAtLeast(analysis, loc, edge.extent, 1))
                .thenYield());
    emitCases(cases);
    for (ForOp statement : core)
      rewriter.eraseOp(statement);
    for (const Statements &copy : cases.copies)
      peelReductions(copy);
  }

  /// Whether `tile` does nothing when the edge is empty.
  static bool coversEffects(IndexAnalysis &analysis, const TileEdge &edge,
                            ArrayRef<ForOp> tile) {
    return llvm::none_of(tile, [&](ForOp statement) {
      auto check = [&](Operation *op) {
        auto loop = dyn_cast<ForOp>(op);
        if (loop && analysis.read(loop.getExtent()) == edge.extent)
          return WalkResult::skip();
        return hasOwnEffect(op) ? WalkResult::interrupt()
                                : WalkResult::advance();
      };
      return statement->walk<WalkOrder::PreOrder>(check).wasInterrupted();
    });
  }

  /// One for each count of rows or of vectors, or if `isCoarse`, for each power
  /// of two of vectors.
  static SmallVector<ExtentRange> getRanges(const TileEdge &edge,
                                            bool isCoarse) {
    auto getClass = [&](int64_t value) -> int64_t {
      if (!edge.lanes || edge.values.size() <= 2)
        return value;
      int64_t strips = (value + edge.lanes - 1) / edge.lanes;
      return isCoarse || edge.values.back() > kMostExactStrips * edge.lanes
                 ? static_cast<int64_t>(llvm::PowerOf2Ceil(strips))
                 : strips;
    };
    SmallVector<ExtentRange> ranges;
    for (int64_t value : edge.values) {
      if (ranges.empty() || getClass(ranges.back().most) != getClass(value))
        ranges.push_back({value, value});
      ranges.back().most = value;
    }
    return ranges;
  }

  struct Cases {
    IndexAnalysis &analysis;
    ArrayRef<ForOp> core;
    ArrayRef<TileEdge> edges;
    /// For each loop of the core, the number of its edge, or that of all edges.
    SmallVector<size_t> edgeOfLoop;
    /// The ranges of the first edges, in the branch that is being built.
    SmallVector<ExtentRange> chosen;
    SmallVector<Statements> copies;
  };

  void emitCases(Cases &cases) {
    if (cases.chosen.size() == cases.edges.size())
      return emitCopy(cases);
    // Few tiles lie on two edges at once.
    bool isCorner = llvm::any_of(
        llvm::zip(cases.chosen, cases.edges), [](const auto &each) {
          return std::get<0>(each).most < std::get<1>(each).values.back();
        });
    emitChoice(cases, getRanges(cases.edges[cases.chosen.size()], isCorner));
  }

  /// A binary search among `ranges`.
  void emitChoice(Cases &cases, ArrayRef<ExtentRange> ranges) {
    if (ranges.size() == 1) {
      cases.chosen.push_back(ranges.front());
      emitCases(cases);
      cases.chosen.pop_back();
      return;
    }
    Location loc = cases.core.front()->getLoc();
    size_t half = ranges.size() / 2;
    Value isUpper = emitAtLeast(cases.analysis, loc,
                                cases.edges[cases.chosen.size()].extent,
                                ranges[half].least);
    auto branch =
        scf::IfOp::create(rewriter, loc, isUpper, /*withElseRegion=*/true);
    rewriter.setInsertionPoint(branch.thenYield());
    emitChoice(cases, ranges.drop_front(half));
    rewriter.setInsertionPoint(branch.elseYield());
    emitChoice(cases, ranges.take_front(half));
  }

  void emitCopy(Cases &cases) {
    Location loc = cases.core.front()->getLoc();
    SmallVector<Value> extents;
    for (auto [range, edge] : llvm::zip(cases.chosen, cases.edges)) {
      Value extent = constant(loc, range.most);
      // The clamps change nothing, but tell which vectors need a mask.
      if (range.least < range.most) {
        extent = arith::MinSIOp::create(
            rewriter, loc, cases.analysis.emit(rewriter, loc, edge.extent),
            extent);
        extent = arith::MaxSIOp::create(rewriter, loc, extent,
                                        constant(loc, range.least));
      }
      extents.push_back(extent);
    }
    Statements copy = cases.copies.emplace_back(cloneAll(cases.core));
    for (auto [loop, edge] : llvm::zip(getLoopsIn(copy), cases.edgeOfLoop))
      if (edge < extents.size())
        loop.getExtentMutable().set(extents[edge]);
  }

  /// Fuses a serial loop and the unrolled one that was split from it, if their
  /// variables count only as `outer * factor + inner`, so that no division
  /// stays.
  void undoUnrolling(ForOp outer) {
    ForOp inner = getOnlyStatement(outer);
    if (!inner || inner.getKind() != ForKind::Unrolled ||
        !inner.isNormalized() || !outer.isNormalized() ||
        !isReductionLoop(outer))
      return;
    IndexAnalysis analysis;
    Value slow = outer.getInductionVar(), fast = inner.getInductionVar();
    IndexExpr extent = analysis.read(inner.getExtent());
    int64_t factor = analysis.maximum(extent).value_or(0);
    IndexExpr total = analysis.read(outer.getExtent()) * factor;
    if (factor < 1 || !llvm::is_contained(getLimits(extent), IndexExpr(factor)))
      return;
    for (const IndexExpr &limit : getLimits(extent)) {
      if (limit.getConstant())
        continue;
      IndexExpr whole = limit + analysis.read(slow) * factor;
      if (!whole.allValues([&](Value v) { return isDefinedOutside(v, outer); }))
        return;
      total = analysis.min(total, whole);
    }

    auto isJoint = [&](Value operand) {
      if (!operand.getType().isIndex())
        return true;
      IndexExpr expr = analysis.read(operand);
      auto lhs = expr.getStride(slow), rhs = expr.getStride(fast);
      return lhs && rhs && IndexExpr(*lhs) == IndexExpr(*rhs) * factor;
    };
    WalkResult result = outer.getBody()->walk([&](Operation *op) {
      // Those that `read` sees through are checked where they are used.
      bool isSeenThrough =
          op->getNumResults() == 1 && op->getResult(0).getType().isIndex() &&
          analysis.read(op->getResult(0)).allValues([&](Value value) {
            return value != op->getResult(0);
          });
      return op == inner || isSeenThrough ||
                     llvm::all_of(op->getOperands(), isJoint)
                 ? WalkResult::advance()
                 : WalkResult::interrupt();
    });
    if (result.wasInterrupted() || total.overflowed)
      return;
    rewriter.setInsertionPoint(outer);
    outer.getExtentMutable().set(
        analysis.emit(rewriter, outer.getLoc(), total));
    Location loc = outer.getLoc();
    Value divisor = constant(loc, factor);
    rewriter.setInsertionPointToStart(outer.getBody());
    auto quotient = FloorDivOp::create(rewriter, loc, slow, divisor);
    rewriter.replaceAllUsesExcept(slow, quotient, quotient);
    Value remainder = FloorModOp::create(rewriter, loc, slow, divisor);
    rewriter.inlineBlockBefore(inner.getBody(), inner, remainder);
    rewriter.eraseOp(inner);
  }

  void peelReductions(ArrayRef<ForOp> tile) {
    for (ForOp loop : getLoopsInsideOut(tile))
      if (isReductionLoop(loop))
        peel(loop);
  }

  /// Cuts off the last iterations of `loop`, in which loops inside fall short.
  /// Returns the loop of the others, or null if it leaves `loop` as it was.
  ForOp peel(ForOp loop) {
    Value variable = loop.getInductionVar();
    if (!loop.isNormalized() ||
        llvm::none_of(getLoopsIn(loop), [&](ForOp inner) {
          return getRaggedBound(inner) &&
                 getSources(inner.getExtent()).contains(variable);
        }))
      return nullptr;
    rewriter.setInsertionPoint(loop);
    ForOp main = cloneAll(loop).front();
    IndexAnalysis analysis(loop);
    Value counter = main.getInductionVar();
    SmallVector<IndexExpr> margins = fill(
        analysis, main,
        [&](Value v) { return v == counter || isDefinedOutside(v, main); },
        [&](const IndexExpr &margin) {
          return margin.getStride(counter).value_or(0) < 0;
        });
    IndexExpr extent = analysis.read(loop.getExtent()), end = extent;
    bool isOnce = true;
    for (const IndexExpr &margin : margins) {
      int64_t stride = -*margin.getStride(counter);
      IndexExpr first = margin + analysis.read(counter) * stride;
      end = analysis.min(end, analysis.div(first, stride) + 1);
      isOnce &= analysis.isNonNegative(margin + stride);
    }
    end = analysis.max(end, 0);
    if (margins.empty() || (extent - end).overflowed) {
      rewriter.eraseOp(main);
      return nullptr;
    }

    Location loc = loop.getLoc();
    rewriter.setInsertionPoint(main);
    Value first = analysis.emit(rewriter, loc, end);
    main.getExtentMutable().set(first);
    rewriter.setInsertionPoint(loop);
    Value rest = analysis.emit(rewriter, loc, extent - end);
    scalarizeTranspose(loop);
    for (ForOp inner : getLoopsIn(loop))
      if (inner.getKind() == ForKind::Unrolled && getRaggedBound(inner) &&
          getSources(inner.getExtent()).contains(variable))
        inner.setKind(ForKind::Serial);
    if (!isOnce) {
      setLoopRange(rewriter, loop, first, rest);
      return main;
    }
    auto branch = scf::IfOp::create(
        rewriter, loc,
        arith::CmpIOp::create(rewriter, loc, arith::CmpIPredicate::sgt, rest,
                              constant(loc, 0)));
    rewriter.inlineBlockBefore(loop.getBody(), branch.thenYield(), first);
    rewriter.eraseOp(loop);
    return main;
  }

  IRRewriter rewriter;
  unsigned bits;
  int64_t budget;
};

struct SpecializeTiles : impl::SpecializeTilesPassBase<SpecializeTiles> {
  using SpecializeTilesPassBase::SpecializeTilesPassBase;

  void runOnOperation() override {
    getOperation()->walk<WalkOrder::PreOrder>(
        [&](FunctionOpInterface function) {
          for (Block &block : function.getFunctionBody())
            TileSpecializer(&getContext(), vectorBits, budget).visit(block);
          return WalkResult::skip();
        });
  }
};

} // namespace
} // namespace mlir::tir
