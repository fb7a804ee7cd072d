#include "Conversion/TirToLLVM/WorkEstimate.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

/// A gather, a division or a call of libm takes about this many simple ops.
constexpr double kSlowOpWork = 8;

bool isDivision(Operation *op) {
  return isa<arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(
      op);
}

/// Each loop counts as its trip count times its middle iteration, which is
/// right for a triangle too.
class WorkEstimator {
public:
  WorkEstimator(OpBuilder &builder, scf::ParallelOp root)
      : builder(builder), root(root), loc(root.getLoc()) {}

  /// Whether the trip counts are known beforehand, and some depend on the call.
  bool isWorthwhile() {
    bool isSymbolic = false;
    WalkResult result = root->walk([&](Operation *op) {
      if (!isa<scf::ForOp, scf::ParallelOp>(op)) {
        bool isOpaque = isa<func::CallOp>(op) ||
                        (op->getNumRegions() > 0 && !isa<scf::IfOp>(op));
        return isOpaque ? WalkResult::interrupt() : WalkResult::advance();
      }
      ValueRange bounds = op->getOperands().take_front(3);
      if ((op != root && !isa<scf::ForOp>(op)) ||
          !bounds[0].getType().isIndex() || !isComputable(bounds) ||
          getConstantIntValue(bounds[2]).value_or(0) < 1)
        return WalkResult::interrupt();
      isSymbolic |= llvm::any_of(getSources(bounds), [&](Value source) {
        Operation *origin = source.getDefiningOp();
        return isDefinedOutside(source, root) &&
               (origin ? !isa<arith::ArithDialect>(origin->getDialect())
                       : isParameter(source));
      });
      return WalkResult::advance();
    });
    return isSymbolic && !result.wasInterrupted();
  }

  /// The first three operands of both kinds of loop are their bounds and step.
  Value emitLoop(Operation *loop, IRMapping values) {
    Value low = get(loop->getOperand(0), values);
    Value high = get(loop->getOperand(1), values);
    auto step = static_cast<double>(*getConstantIntValue(loop->getOperand(2)));
    Value one = arith::ConstantIndexOp::create(builder, loc, 1);
    Value span = builder.createOrFold<arith::SubIOp>(
        loc, builder.createOrFold<arith::MaxSIOp>(loc, high, low), low);
    Value half = builder.createOrFold<arith::ShRSIOp>(
        loc, builder.createOrFold<arith::SubIOp>(loc, span, one), one);
    Block &body = loop->getRegion(0).front();
    values.map(body.getArgument(0),
               builder.createOrFold<arith::AddIOp>(loc, low, half));
    Value trips = builder.createOrFold<arith::SIToFPOp>(
        loc, builder.getF64Type(),
        builder.createOrFold<arith::IndexCastOp>(loc, builder.getI64Type(),
                                                 span));
    trips = builder.createOrFold<arith::MulFOp>(loc, trips, number(1 / step));
    return builder.createOrFold<arith::MulFOp>(loc, trips,
                                               emitBlock(body, values));
  }

private:
  Value number(double value) {
    return arith::ConstantOp::create(builder, loc,
                                     builder.getF64FloatAttr(value));
  }

  /// Whether `values` follow from loop variables, by arithmetic alone.
  bool isComputable(ValueRange values) {
    SetVector<Value> parts(llvm::from_range, values);
    for (size_t at = 0; at < parts.size(); ++at) {
      Value part = parts[at];
      if (isDefinedOutside(part, root))
        continue;
      Operation *op = part.getDefiningOp();
      if (op ? op->getNumRegions() > 0 || !(isPure(op) || isDivision(op))
             : cast<BlockArgument>(part).getArgNumber() > 0)
        return false;
      if (op)
        parts.insert_range(op->getOperands());
    }
    return true;
  }

  Value get(Value value, IRMapping &values) {
    if (!values.contains(value) && !isDefinedOutside(value, root)) {
      for (Value operand : value.getDefiningOp()->getOperands())
        get(operand, values);
      Operation *copy = builder.clone(*value.getDefiningOp(), values);
      // It may have stood behind a test, or in a loop that does not run.
      if (isDivision(copy)) {
        OpBuilder before(copy);
        Value divisor = copy->getOperand(1);
        Value one = arith::ConstantOp::create(
            before, loc, before.getOneAttr(divisor.getType()));
        copy->setOperand(1, arith::MaxSIOp::create(before, loc, divisor, one));
      }
    }
    return values.lookupOrDefault(value);
  }

  static double weigh(Operation *op) {
    if (isa<vector::GatherOp, vector::ScatterOp, arith::DivFOp>(op) ||
        (op->getName().getDialectNamespace() == "math" &&
         op->getName().stripDialect() != "fma"))
      return kSlowOpWork;
    bool isFree =
        op->hasTrait<OpTrait::IsTerminator>() ||
        op->hasTrait<OpTrait::ConstantLike>() || isa<vector::BroadcastOp>(op) ||
        (op->getNumResults() == 1 && op->getResultTypes()[0].isIndex());
    return isFree ? 0 : 1;
  }

  static bool holdsLoop(Operation *op) {
    return op->walk([](scf::ForOp) { return WalkResult::interrupt(); })
        .wasInterrupted();
  }

  /// The work of an op with no loop in it, by its longer side if it branches.
  static double weighAll(Operation *op) {
    double most = 0;
    for (Region &region : op->getRegions()) {
      double sum = 0;
      for (Operation &inner : region.getOps())
        sum += weighAll(&inner);
      most = std::max(most, sum);
    }
    return weigh(op) + most;
  }

  Value emitBlock(Block &block, IRMapping &values) {
    double fixed = 0;
    for (Operation &op : block)
      fixed += holdsLoop(&op) ? 0 : weighAll(&op);
    Value sum = number(fixed);
    for (Operation &op : block) {
      if (!holdsLoop(&op))
        continue;
      auto branch = dyn_cast<scf::IfOp>(op);
      sum = builder.createOrFold<arith::AddFOp>(
          loc, sum,
          branch ? emitBranch(branch, values) : emitLoop(&op, values));
    }
    return sum;
  }

  /// The middle iteration speaks for the others if the test is a bound.
  Value emitBranch(scf::IfOp branch, IRMapping &values) {
    auto emitSide = [&](Block *side) {
      IRMapping own = values;
      return side ? emitBlock(*side, own) : number(0);
    };
    auto isBound = [&](Value test) {
      auto cmp = test.getDefiningOp<arith::CmpIOp>();
      return isDefinedOutside(test, root) ||
             (cmp && branch.elseBlock() &&
              cmp.getPredicate() == arith::CmpIPredicate::sge);
    };
    if (!isComputable(branch.getCondition()) ||
        !llvm::all_of(getConjuncts(branch.getCondition()), isBound)) {
      Value taken = emitSide(branch.thenBlock());
      return builder.createOrFold<arith::MaxNumFOp>(
          loc, taken, emitSide(branch.elseBlock()));
    }
    auto copy = scf::IfOp::create(builder, loc, builder.getF64Type(),
                                  get(branch.getCondition(), values),
                                  /*withElseRegion=*/true);
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToStart(copy.thenBlock());
    scf::YieldOp::create(builder, loc, emitSide(branch.thenBlock()));
    builder.setInsertionPointToStart(copy.elseBlock());
    scf::YieldOp::create(builder, loc, emitSide(branch.elseBlock()));
    return copy.getResult(0);
  }

  OpBuilder &builder;
  scf::ParallelOp root;
  Location loc;
};

} // namespace

Value tir::emitWorkEstimate(OpBuilder &builder, scf::ParallelOp loop) {
  WorkEstimator estimator(builder, loop);
  return estimator.isWorthwhile() ? estimator.emitLoop(loop, {}) : nullptr;
}
