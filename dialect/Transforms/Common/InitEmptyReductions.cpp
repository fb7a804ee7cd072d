// Runs the init of a reduction that has no iteration to run it in.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/Passes.h"

#include "llvm/ADT/SetOperations.h"

namespace mlir::tir {
#define GEN_PASS_DEF_INITEMPTYREDUCTIONSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// The loops whose variables `values` are computed from, through blocks too.
DenseSet<Operation *> findSourceLoops(ValueRange values) {
  DenseSet<Operation *> loops;
  for (Value source : getSources(values))
    if (ForOp loop = ForOp::getOwnerOf(source))
      loops.insert(loop);
  return loops;
}

/// Copies the nest around an init, without the loops of the reduction.
class InitCopy {
public:
  InitCopy(InitOp init, PatternRewriter &rewriter)
      : init(init), block(init.getParentOp()),
        builder(init.getLoc(), rewriter) {}

  LogicalResult emit(PatternRewriter &rewriter) {
    SmallVector<Value> reducing, others, extents;
    for (auto [at, binding] : llvm::enumerate(block.getBindings())) {
      bool reduces = block.getIterKind(at) == IterKind::Reduce;
      (reduces ? reducing : others).push_back(binding);
      if (reduces && getConstantIntValue(block.getExtents()[at]) < 1)
        extents.push_back(block.getExtents()[at]);
    }
    if (extents.empty())
      return rewriter.notifyMatchFailure(init, "its extents are positive");
    // A window may also move with a spatial loop.
    reduction = findSourceLoops(reducing);
    llvm::set_subtract(reduction, findSourceLoops(others));
    if (!findRoot())
      return rewriter.notifyMatchFailure(init, "no loop reduces");
    llvm::erase_if(extents, [&](Value extent) {
      return IndexAnalysis(root).getLeast(extent, root) > 0;
    });
    if (extents.empty())
      return rewriter.notifyMatchFailure(init, "its loops always run");

    builder.setInsertionPoint(root);
    auto enterIfEmpty = [&] {
      Value zero = arith::ConstantIndexOp::create(builder, 0), any;
      for (Value extent : extents) {
        Value isEmpty = arith::CmpIOp::create(
            builder, arith::CmpIPredicate::sle, get(extent), zero);
        any = any ? arith::OrIOp::create(builder, any, isEmpty) : isEmpty;
      }
      enterIf(any);
    };
    if (llvm::all_of(extents,
                     [&](Value extent) { return isMadeBeforeRoot(extent); })) {
      enterIfEmpty();
      enterPath();
    } else {
      enterPath();
      enterIfEmpty();
    }
    for (Operation &op : *init.getBody())
      copy(&op);
    for (auto up = root->getParentOfType<ForOp>(); up;
         up = up->getParentOfType<ForOp>())
      if (getAnnotation(up, kStagesKey))
        root->getPrevNode()->setAttr(kPreambleAttr, rewriter.getUnitAttr());
    return success();
  }

private:
  /// The outermost loop of the reduction, short of the init's own scratch.
  bool findRoot() {
    SetVector<Value> inputs = getInputs(init);
    for (Operation *op = block; isa<ForOp, BlockOp, scf::IfOp>(op);
         op = op->getParentOp()) {
      if (llvm::any_of(inputs, [&](Value input) {
            return isa<BaseMemRefType>(input.getType()) &&
                   !isDefinedOutside(input, op) &&
                   !isPure(input.getDefiningOp());
          }))
        break;
      if (reduction.contains(op))
        root = op;
    }
    return root != nullptr;
  }

  bool isMadeBeforeRoot(Value value) {
    Operation *op = value.getDefiningOp();
    return isDefinedOutside(value, root) ||
           (op && isPure(op) && op->getNumRegions() == 0 &&
            llvm::all_of(op->getOperands(), [&](Value operand) {
              return isMadeBeforeRoot(operand);
            }));
  }

  void copy(Operation *op) {
    for (Value input : getInputs(op))
      get(input);
    builder.clone(*op, copies);
  }

  Value get(Value value) {
    if (!copies.contains(value) && !isDefinedOutside(value, root))
      copy(value.getDefiningOp());
    return copies.lookupOrDefault(value);
  }

  void enterIf(Value condition) {
    builder.setInsertionPoint(
        scf::IfOp::create(builder, condition).thenYield());
  }

  /// The parts that limit the reduction would all be false.
  void enterCondition(Value condition, bool holds) {
    SmallVector<std::pair<Value, bool>> parts;
    splitCondition(condition, holds, parts);
    for (auto [part, value] : parts) {
      if (llvm::any_of(findSourceLoops(part), [&](Operation *loop) {
            return reduction.contains(loop) && root->isAncestor(loop);
          }))
        continue;
      enterIf(value ? get(part)
                    : arith::XOrIOp::create(
                          builder, get(part),
                          arith::ConstantIntOp::create(builder, 1, 1)));
    }
  }

  void enterPath() {
    SmallVector<Block *> path;
    for (Operation *op = init; op != root; op = op->getParentOp())
      path.push_back(op->getBlock());
    for (Block *body : llvm::reverse(path)) {
      Operation *op = body->getParentOp();
      if (auto branch = dyn_cast<scf::IfOp>(op)) {
        enterCondition(branch.getCondition(), body == branch.thenBlock());
      } else if (auto outer = dyn_cast<BlockOp>(op)) {
        if (outer.getPredicate())
          enterCondition(outer.getPredicate(), true);
        for (auto [iterator, binding] :
             llvm::zip(body->getArguments(), outer.getBindings()))
          copies.map(iterator, get(binding));
      } else if (reduction.contains(op)) {
        copies.map(body->getArgument(0), get(cast<ForOp>(op).getMin()));
      } else {
        for (Value bound : op->getOperands())
          get(bound);
        auto loop = cast<ForOp>(builder.cloneWithoutRegions(*op, copies));
        loop.removeAnnotationsAttr();
        Block *inside =
            builder.createBlock(&loop.getRegion(), {}, body->getArgumentTypes(),
                                body->getArgument(0).getLoc());
        copies.map(body->getArguments(), inside->getArguments());
      }
    }
  }

  InitOp init;
  BlockOp block;
  ImplicitLocOpBuilder builder;
  DenseSet<Operation *> reduction;
  Operation *root = nullptr;
  IRMapping copies;
};

LogicalResult copyInit(InitOp init, PatternRewriter &rewriter) {
  return InitCopy(init, rewriter).emit(rewriter);
}

struct InitEmptyReductions
    : impl::InitEmptyReductionsPassBase<InitEmptyReductions> {
  void runOnOperation() override { walkWith(getOperation(), copyInit); }
};

} // namespace
} // namespace mlir::tir
