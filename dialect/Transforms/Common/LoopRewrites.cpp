#include "Transforms/Common/LoopRewrites.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::tir;

void tir::setLoopRange(RewriterBase &rewriter, ForOp loop, Value first,
                       Value count) {
  rewriter.modifyOpInPlace(loop, [&] { loop.getExtentMutable().set(count); });
  if (isZeroInteger(first))
    return;
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPointToStart(loop.getBody());
  auto shifted = arith::AddIOp::create(rewriter, loop.getLoc(),
                                       loop.getInductionVar(), first);
  rewriter.replaceAllUsesExcept(loop.getInductionVar(), shifted, shifted);
}

void tir::cloneIteration(OpBuilder &builder, ForOp loop, Value variable) {
  IRMapping mapping;
  mapping.map(loop.getInductionVar(), variable);
  for (Operation &op : *loop.getBody())
    builder.clone(op, mapping);
}

void tir::guardWith(RewriterBase &rewriter, Operation *op, Value condition) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPoint(op);
  auto branch = scf::IfOp::create(rewriter, op->getLoc(), condition);
  rewriter.moveOpBefore(op, branch.thenYield());
}

Value tir::conjoin(OpBuilder &builder, Location loc, ValueRange conditions) {
  if (conditions.empty())
    return arith::ConstantIntOp::create(builder, loc, 1, 1);
  Value all = conditions.front();
  for (Value next : conditions.drop_front())
    all = arith::AndIOp::create(builder, loc, all, next);
  return all;
}

int64_t tir::getUnrolledSize(Operation *op,
                             function_ref<int64_t(ForOp)> getCopies) {
  constexpr uint64_t kCap = uint64_t(1) << 40;
  uint64_t size = 0;
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      size += getUnrolledSize(&nested, getCopies);
  if (auto loop = dyn_cast<ForOp>(op);
      loop && loop.getKind() == ForKind::Unrolled) {
    int64_t copies = getCopies
                         ? getCopies(loop)
                         : getConstantIntValue(loop.getExtent()).value_or(1);
    size =
        llvm::SaturatingMultiply<uint64_t>(size, std::max<int64_t>(copies, 1));
  }
  return std::min(size, kCap) + 1;
}

Value tir::emitSwapLoop(OpBuilder &builder, Location loc, Value buffer,
                        ValueRange indices, function_ref<Value(Value)> update) {
  Type type = getElementTypeOrSelf(buffer);
  Type bits = builder.getIntegerType(getElementBits(type));
  auto as = [&](Type wanted, Value value) {
    return value.getType() == wanted
               ? value
               : arith::BitcastOp::create(builder, loc, wanted, value);
  };
  auto attempt = [&](OpBuilder &, Location, ValueRange seen) {
    Value expected = as(type, seen[0]);
    Value old =
        as(bits, AtomicCasOp::create(builder, loc, type, expected,
                                     update(expected), buffer, indices));
    scf::ConditionOp::create(builder, loc,
                             arith::CmpIOp::create(builder, loc,
                                                   arith::CmpIPredicate::ne,
                                                   old, seen[0]),
                             old);
  };
  auto retry = [&](OpBuilder &, Location, ValueRange seen) {
    scf::YieldOp::create(builder, loc, seen);
  };
  // A guess, since a plain load would race with the other updates.
  Value guess = arith::ConstantIntOp::create(builder, loc, bits, 0);
  return as(type,
            scf::WhileOp::create(builder, loc, bits, guess, attempt, retry)
                .getResult(0));
}
