// Gives a register tile with a ragged edge a copy for each size of that edge.

#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Cpu/Passes.h"
#include "Transforms/Cpu/TileCases.h"
#include "Transforms/Cpu/TileLoops.h"
#include "Transforms/Cpu/Tiles.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SPECIALIZETILESPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

Statements getLoopsInsideOut(ArrayRef<ForOp> statements) {
  Statements loops = getLoopsIn(statements);
  std::reverse(loops.begin(), loops.end());
  return loops;
}

int countRegionOps(Block &block) {
  return static_cast<int>(llvm::count_if(
      block, [](Operation &op) { return op.getNumRegions() > 0; }));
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

/// Whether a statement beside a reduction costs little in each copy, where it
/// lets the accumulators stay in registers from start to end.
bool isWorthCopying(ForOp statement) {
  return hasLittleArithmetic(statement) &&
         llvm::none_of(getLoopsIn(statement), [](ForOp loop) {
           return loop.getKind() == ForKind::Serial;
         });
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
        if (ForOp main = loop && isStripLoop(loop)
                             ? peelRaggedEnd(rewriter, loop, bits)
                             : nullptr)
          op = main;
        for (Region &region : op->getRegions())
          for (Block &inner : region)
            visit(inner);
      }
    }
    finish();
  }

private:
  /// Whether `statement` has ragged loops, which can be told from outside it
  /// with nothing else to copy. Only a reduction may change their extents.
  bool isTileStatement(ForOp statement) const {
    Statements loops = getLoopsIn(statement);
    SetVector<Value> sources;
    for (ForOp loop : loops)
      if (getRaggedBound(loop, bits))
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

  bool hasEdges(ArrayRef<ForOp> tile) const {
    IndexAnalysis analysis(tile.front());
    return !findEdges(analysis, tile, bits).empty();
  }

  bool shareAnEdge(ArrayRef<ForOp> tile, ForOp statement) const {
    IndexAnalysis analysis(statement);
    SmallVector<TileEdge> theirs = findEdges(analysis, tile, bits);
    return llvm::any_of(
        findEdges(analysis, statement, bits), [&](TileEdge &own) {
          return llvm::any_of(theirs, [&](const TileEdge &other) {
            return own.extent == other.extent;
          });
        });
  }

  int64_t getSize(ArrayRef<ForOp> tile) const {
    auto getCopies = [&](ForOp loop) {
      return getConstantIntValue(loop.getExtent())
          .value_or(getRaggedBound(loop, bits));
    };
    int64_t size = 0;
    for (ForOp statement : tile)
      size += getUnrolledSize(statement, getCopies);
    return size;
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

  /// Puts `tile` in the `else` of a branch, and returns the copy for full
  /// tiles.
  Statements splitOffFull(ArrayRef<ForOp> tile) {
    ForOp first = tile.front();
    Location loc = first.getLoc();
    rewriter.setInsertionPoint(first);
    Statements full = cloneAll(rewriter, tile);
    IndexAnalysis analysis(first);
    SmallVector<IndexExpr> margins = fillRaggedLoops(
        rewriter, analysis, full, bits,
        [&](Value value) { return isOutsideAll(value, full); },
        [](const IndexExpr &) { return true; });
    if (margins.empty()) {
      for (ForOp statement : full)
        rewriter.eraseOp(statement);
      return {};
    }

    rewriter.setInsertionPoint(first);
    SmallVector<Value> tests;
    for (const IndexExpr &margin : margins)
      tests.push_back(emitAtLeast(rewriter, analysis, loc, margin, 0));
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
          (isLong || getRaggedBound(loop, bits)))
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
        undoUnrolling(rewriter, loop);
    // The copies will stand in front, and need the new extents.
    for (Operation &op : llvm::make_early_inc_range(llvm::make_range(
             core.front()->getIterator(), core.back()->getIterator())))
      if (op.getNumRegions() == 0)
        op.moveBefore(core.front());
    IndexAnalysis analysis(core.front());
    SmallVector<TileEdge> edges = findEdges(analysis, core, bits);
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

    for (const Statements &copy :
         copyForEachSize(rewriter, analysis, core, edges))
      peelReductions(copy);
  }

  void peelReductions(ArrayRef<ForOp> tile) {
    for (ForOp loop : getLoopsInsideOut(tile))
      if (isReductionLoop(loop))
        peelRaggedEnd(rewriter, loop, bits);
  }

  IRRewriter rewriter;
  unsigned bits;
  int64_t budget;
};

struct SpecializeTiles : impl::SpecializeTilesPassBase<SpecializeTiles> {
  using SpecializeTilesPassBase::SpecializeTilesPassBase;

  void runOnOperation() override {
    FailureOr<unsigned> bits = chooseVectorBits(getOperation(), vectorBits);
    if (failed(bits))
      return signalPassFailure();
    getOperation()->walk<WalkOrder::PreOrder>(
        [&](FunctionOpInterface function) {
          for (Block &block : function.getFunctionBody())
            TileSpecializer(&getContext(), *bits, budget).visit(block);
          return WalkResult::skip();
        });
  }
};

} // namespace
} // namespace mlir::tir
