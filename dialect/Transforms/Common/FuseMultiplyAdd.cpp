// Fuses each product that goes straight into a sum's accumulator with its add.

#include "Analysis/Dependence/Reductions.h"
#include "Analysis/IndexAnalysis.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::tir {
#define GEN_PASS_DEF_FUSEMULTIPLYADDPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// The buffer and the indices of a store.
OperandRange getAddress(Operation *store) {
  return store->getOperands().drop_front();
}

/// Whether `store` comes back to its element for term after term. In a block
/// only the iterators say so, since a schedule changes the loops around it.
bool accumulates(Operation *store) {
  SetVector<Value> sources = getSources(getAddress(store));
  auto moves = [&](Value variable) { return sources.contains(variable); };
  bool isInBlock = false;
  for (Operation *op = store->getParentOp();
       op && isDefinedOutside(getAddress(store).front(), op);
       op = op->getParentOp()) {
    if (auto block = dyn_cast<BlockOp>(op)) {
      for (BlockArgument iterator : block.getBody()->getArguments())
        if (block.getIterKind(iterator.getArgNumber()) == IterKind::Reduce &&
            !moves(iterator))
          return true;
      isInBlock |= !block.getBindings().empty();
    } else if (!isInBlock &&
               isa<ForOp, LaunchThreadOp, LoopLikeOpInterface>(op)) {
      auto loop = dyn_cast<ForOp>(op);
      if (!(loop && matchPattern(loop.getExtent(), m_One())) &&
          llvm::none_of(op->getRegion(0).getArguments(), moves))
        return true;
    }
  }
  return false;
}

/// Whether `value` is loaded from where `store` writes.
bool isLoadedFrom(Value value, Operation *store) {
  // A vector access has been split into its lanes, and the first speaks for
  // all.
  if (auto lanes = value.getDefiningOp<vector::FromElementsOp>())
    value = lanes.getElements().front();
  Operation *load = value.getDefiningOp();
  return load && hasSingleEffect<MemoryEffects::Read>(load) &&
         load->getAttr("map") == store->getAttr("map") &&
         load->getNumOperands() > 0 &&
         load->getOperand(0) == store->getOperand(1) &&
         areComputedAlike(load->getOperands(), getAddress(store));
}

/// Finds the adds between an accumulator's old value and its new one.
struct SumFinder {
  using Test = function_ref<bool(Value)>;

  /// Whether `value` is the old value plus or minus some terms.
  bool follow(Value value, Test isOld) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_nonnull<arith::AddFOp, arith::SubFOp, math::FmaOp>(op))
      return isOld(value);
    if (!seen.insert(op).second)
      return false;
    if (auto fma = dyn_cast<math::FmaOp>(op))
      return follow(fma.getC(), isOld);
    for (unsigned side = 0; side < (isa<arith::AddFOp>(op) ? 2 : 1); ++side) {
      if (follow(op->getOperand(side), isOld)) {
        terms.insert({op, 1 - side});
        return true;
      }
    }
    return false;
  }

  void visit(Operation *op) {
    if (auto loop = dyn_cast<LoopLikeOpInterface>(op)) {
      for (auto [carried, next] :
           llvm::zip(loop.getRegionIterArgs(), loop.getYieldedValues())) {
        seen.clear();
        follow(next, [old = carried](Value value) { return value == old; });
      }
    } else if (op->getNumOperands() > 1 &&
               isa<MemRefType>(op->getOperand(1).getType()) &&
               hasSingleEffect<MemoryEffects::Write>(op)) {
      Value stored = op->getOperand(0);
      if (auto lanes = stored.getDefiningOp<vector::ToElementsOp>())
        stored = lanes.getSource();
      seen.clear();
      follow(stored, [&](Value value) {
        return isLoadedFrom(value, op) && accumulates(op);
      });
    }
  }

  /// Each add, and which of its operands is the term.
  llvm::MapVector<Operation *, unsigned> terms;
  DenseSet<Operation *> seen;
};

void fuseTerm(RewriterBase &rewriter, Operation *sum, unsigned side) {
  auto product = sum->getOperand(side).getDefiningOp<arith::MulFOp>();
  Type element = getElementTypeOrSelf(sum->getResult(0));
  if (!product || !product->hasOneUse() ||
      !(element.isF32() || element.isF64()))
    return;
  rewriter.setInsertionPoint(sum);
  Value factor = product.getLhs();
  if (isa<arith::SubFOp>(sum))
    factor = arith::NegFOp::create(rewriter, sum->getLoc(), factor);
  rewriter.replaceOpWithNewOp<math::FmaOp>(sum, factor, product.getRhs(),
                                           sum->getOperand(1 - side),
                                           arith::FastMathFlags::contract);
  rewriter.eraseOp(product);
}

struct FuseMultiplyAdd : impl::FuseMultiplyAddPassBase<FuseMultiplyAdd> {
  void runOnOperation() override {
    SumFinder finder;
    getOperation()->walk([&](Operation *op) { finder.visit(op); });
    IRRewriter rewriter(&getContext());
    for (auto [sum, side] : finder.terms)
      fuseTerm(rewriter, sum, side);
  }
};

} // namespace
} // namespace mlir::tir
