// Lowers shuffles and ballots to nvvm, with the mask of the lanes that meet.

#include "Analysis/Threads.h"
#include "Conversion/Passes.h"
#include "Transforms/Gpu/Words.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERWARPOPSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// Lanes that part ways need not be in step on a GPU, so they vote at each
/// branch on which of them stay together.
class WarpLowering {
public:
  explicit WarpLowering(Operation *kernel)
      : rewriter(kernel->getContext()), perThread(getThreadVariance(kernel)) {}

  LogicalResult visit(Block &block, Value mask) {
    for (Operation &op : llvm::make_early_inc_range(block))
      if (holdsWarpOp(&op) && failed(visit(&op, mask)))
        return failure();
    return success();
  }

private:
  Value word(Location loc, uint32_t value) {
    return arith::ConstantIntOp::create(rewriter, loc,
                                        static_cast<int32_t>(value), 32);
  }

  Value vote(Location loc, Value mask, Value condition) {
    return NVVM::VoteSyncOp::create(rewriter, loc, rewriter.getI32Type(), mask,
                                    condition, NVVM::VoteSyncKind::ballot);
  }

  Value lower(WarpShuffleOp op, Value mask) {
    constexpr NVVM::ShflKind kKinds[] = {
        NVVM::ShflKind::idx, NVVM::ShflKind::up, NVVM::ShflKind::down,
        NVVM::ShflKind::bfly};
    Location loc = op.getLoc();
    // The bits that name a segment, and below them the last lane to read.
    Value segments = word(loc, (32 - op.getWidth()) << 8 |
                                   (op.getMode() == ShuffleMode::Up ? 0 : 31));
    return moveInWords(rewriter, loc, op.getValue(), [&](Value part) -> Value {
      return NVVM::ShflOp::create(
          rewriter, loc, part.getType(), mask, part, op.getOffset(), segments,
          kKinds[static_cast<int>(op.getMode())], nullptr);
    });
  }

  /// It holds the lanes that go on to the next iteration of a loop.
  Value createCell(Location loc, Value mask) {
    Value cell = AllocOp::create(
        rewriter, loc,
        MemRefType::get({}, mask.getType(), AffineMap(),
                        rewriter.getAttr<ScopeAttr>("local")),
        ValueRange(), rewriter.getStringAttr("lanes"), nullptr, nullptr);
    memref::StoreOp::create(rewriter, loc, mask, cell);
    return cell;
  }

  Value loadAtStart(Block *block, Value cell) {
    rewriter.setInsertionPointToStart(block);
    return memref::LoadOp::create(rewriter, cell.getLoc(), cell);
  }

  LogicalResult visitBranch(scf::IfOp branch, Value mask) {
    Location loc = branch.getLoc();
    Value taken = vote(loc, mask, branch.getCondition());
    Value others = arith::XOrIOp::create(rewriter, loc, mask, taken);
    return failure(
        failed(visit(*branch.thenBlock(), taken)) ||
        (branch.elseBlock() && failed(visit(*branch.elseBlock(), others))));
  }

  LogicalResult visitFor(ForOp loop, Value mask) {
    Location loc = loop.getLoc();
    Value end =
        arith::AddIOp::create(rewriter, loc, loop.getMin(), loop.getExtent());
    auto runs = [&](Value lanes, Value variable) {
      return vote(loc, lanes,
                  arith::CmpIOp::create(
                      rewriter, loc, arith::CmpIPredicate::slt, variable, end));
    };
    Value cell = createCell(loc, runs(mask, loop.getMin()));
    Value own = loadAtStart(loop.getBody(), cell);
    rewriter.setInsertionPointToEnd(loop.getBody());
    Value next = arith::AddIOp::create(rewriter, loc, loop.getInductionVar(),
                                       loop.getStep());
    memref::StoreOp::create(rewriter, loc, runs(own, next), cell);
    return visit(*loop.getBody(), own);
  }

  LogicalResult visitWhile(scf::WhileOp loop, Value mask) {
    Location loc = loop.getLoc();
    Value cell = createCell(loc, mask);
    Value testing = loadAtStart(loop.getBeforeBody(), cell);
    scf::ConditionOp test = loop.getConditionOp();
    rewriter.setInsertionPoint(test);
    memref::StoreOp::create(rewriter, loc,
                            vote(loc, testing, test.getCondition()), cell);
    Value running = loadAtStart(loop.getAfterBody(), cell);
    // Before its ops are replaced, while the analysis still knows them.
    return failure(failed(visit(*loop.getAfterBody(), running)) ||
                   failed(visit(*loop.getBeforeBody(), testing)));
  }

  void replace(Operation *op, Value value) {
    perThread.insert(value);
    rewriter.replaceAllUsesWith(op->getResult(0), value);
    rewriter.eraseOp(op);
  }

  LogicalResult visit(Operation *op, Value mask) {
    rewriter.setInsertionPoint(op);
    if (auto shuffle = dyn_cast<WarpShuffleOp>(op))
      return replace(op, lower(shuffle, mask)), success();
    if (auto ballot = dyn_cast<WarpBallotOp>(op))
      return replace(op, vote(op->getLoc(), mask, ballot.getCondition())),
             success();
    if (!mayDiverge(op, perThread)) {
      for (Region &region : op->getRegions())
        for (Block &block : region)
          if (failed(visit(block, mask)))
            return failure();
      return success();
    }
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return visitBranch(branch, mask);
    if (auto loop = dyn_cast<ForOp>(op))
      return visitFor(loop, mask);
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      return visitWhile(loop, mask);
    return emitError(op->getLoc())
           << "the lanes of a warp may part ways in this `" << op->getName()
           << "`, so it cannot hold a shuffle or a vote";
  }

  IRRewriter rewriter;
  VarianceAnalysis perThread;
};

struct LowerWarpOps : impl::LowerWarpOpsPassBase<LowerWarpOps> {
  void runOnOperation() override {
    for (Operation *kernel : getKernels(getOperation())) {
      if (!holdsWarpOp(kernel))
        continue;
      Block &body = *getLaunchLoops(kernel).back().getBody();
      auto builder = OpBuilder::atBlockBegin(&body);
      Value all =
          arith::ConstantIntOp::create(builder, kernel->getLoc(), -1, 32);
      if (failed(WarpLowering(kernel).visit(body, all)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mlir::tir
