// Gives equal sizes one value, and drops the tests on sizes that cannot fail.

#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Conversion/LinalgToTir/Polynomials.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tir::from_linalg {
namespace {

/// Visits the ops of a function's own body in order, so that the first value of
/// each size is available to all that follow.
class SizeSimplifier {
public:
  void visit(Operation *op) {
    if (auto check = dyn_cast<cf::AssertOp>(op)) {
      Value holds = check.getArg();
      if (matchPattern(holds, m_One()) || !asserted.insert(holds).second)
        check.erase();
      return;
    }
    if (op->getNumResults() != 1 || op->use_empty() ||
        !op->getResultTypes()[0].isIntOrIndex())
      return;
    OpBuilder builder(op);
    if (Value simpler = simplify(builder, op); simpler != op->getResult(0))
      op->getResult(0).replaceAllUsesWith(simpler);
  }

private:
  Value simplify(OpBuilder &builder, Operation *op) {
    Value value = op->getResult(0);
    Location loc = op->getLoc();
    if (auto cmp = dyn_cast<arith::CmpIOp>(op)) {
      std::optional<bool> holds = sizes.decide(cmp);
      return holds ? arith::ConstantIntOp::create(builder, loc, *holds, 1)
                   : value;
    }
    SmallVector<Value> folded;
    if (isa<arith::SelectOp, arith::ExtUIOp, arith::AndIOp, arith::OrIOp,
            arith::XOrIOp>(op) &&
        succeeded(builder.tryFold(op, folded)) && !folded.empty())
      return folded.front();
    if (!value.getType().isIndex() && !value.getType().isInteger(64))
      return value;

    Polynomial size = sizes.read(value);
    if (!sizes.isModest(size))
      return value;
    bool isIndex = value.getType().isIndex();
    Value own = restate(builder, op, size);
    if (!isIndex && !own &&
        (isa<arith::ConstantOp>(op) || sizes.isUnknown(size, value)))
      return value;
    if (isIndex && isa<arith::ConstantOp, arith::AddIOp, arith::SubIOp,
                       arith::MulIOp, memref::DimOp>(op))
      firsts.emplace(size, value);
    own = own ? own : get(builder, loc, size);
    return isIndex ? own
                   : builder.createOrFold<arith::IndexCastOp>(
                         loc, value.getType(), own);
  }

  Value get(OpBuilder &builder, Location loc, const Polynomial &size) {
    Value &first = firsts[size];
    if (!first)
      first = sizes.emit(builder, loc, size);
    return first;
  }

  /// A division or a choice that is no polynomial, as an op on `index` that the
  /// analysis reads. Null for any other op.
  Value restate(OpBuilder &builder, Operation *op, const Polynomial &size) {
    if (!sizes.isUnknown(size, op->getResult(0)) || op->getNumOperands() < 2 ||
        isa<memref::DimOp>(op))
      return nullptr;
    Location loc = op->getLoc();
    auto operand = [&](Operation *user, unsigned at) {
      return get(builder, loc, sizes.read(user->getOperand(at)));
    };
    OperationState state(loc, op->getName());
    state.addTypes(builder.getIndexType());
    state.addAttributes(op->getAttrDictionary().getValue());
    Operation *test = nullptr;
    if (isa<arith::SelectOp>(op)) {
      test = op->getOperand(0).getDefiningOp<arith::CmpIOp>();
      auto isSize = [&](Value side) {
        return sizes.isModest(sizes.read(side));
      };
      if (!test || !llvm::all_of(test->getOperands(), isSize))
        return nullptr;
      arith::CmpIPredicate predicate = cast<arith::CmpIOp>(test).getPredicate();
      Value lhs = operand(test, 0), rhs = operand(test, 1);
      state.addOperands(
          share(arith::CmpIOp::create(builder, loc, predicate, lhs, rhs)));
    }
    for (unsigned at = test ? 1 : 0; at < op->getNumOperands(); ++at)
      state.addOperands(operand(op, at));
    // Without a negative side, every division rounds down.
    if (isa<arith::DivSIOp>(op) && sizes.isNonNegative(size))
      return share(FloorDivOp::create(builder, loc, state.operands[0],
                                      state.operands[1]));
    return share(builder.create(state));
  }

  /// The result of the first op that is like `op`.
  Value share(Operation *op) {
    for (Operation *other : restated)
      if (OperationEquivalence::isEquivalentTo(
              op, other, OperationEquivalence::exactValueMatch, nullptr,
              OperationEquivalence::IgnoreLocations))
        return other->getResult(0);
    restated.push_back(op);
    return op->getResult(0);
  }

  SizeAlgebra sizes;
  std::map<Polynomial, Value> firsts;
  SmallVector<Operation *> restated;
  DenseSet<Value> asserted;
};

} // namespace

void simplifySizes(func::FuncOp function) {
  SizeSimplifier simplifier;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(function.front())))
    simplifier.visit(op);
}

void dropIdleBroadcasts(func::FuncOp function) {
  function.walk([](arith::SelectOp choice) {
    auto test = choice.getCondition().getDefiningOp<arith::CmpIOp>();
    if (!choice.getType().isIndex() || !test ||
        test.getPredicate() != arith::CmpIPredicate::eq ||
        !test.getLhs().getType().isIndex() ||
        !matchPattern(test.getRhs(), m_One()) ||
        !matchPattern(choice.getTrueValue(), m_Zero()))
      return;
    auto index = dyn_cast<BlockArgument>(choice.getFalseValue());
    auto block =
        index ? dyn_cast<BlockOp>(index.getOwner()->getParentOp()) : nullptr;
    ForOp loop =
        block ? ForOp::getOwnerOf(block.getBindings()[index.getArgNumber()])
              : nullptr;
    if (loop && loop.isNormalized() && loop.getExtent() == test.getLhs())
      choice.replaceAllUsesWith(index);
  });
}

} // namespace mlir::tir::from_linalg
