#include "Transforms/Cpu/VaryingValues.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::tir;

/// The most elements of scratch that each lane may have a copy of.
constexpr int64_t kMostLaneScratch = 1 << 14;

/// Vectors of other widths are packed differently from arrays.
static bool hasVectorAccess(MemRefType type) {
  Type element = type.getElementType();
  return type.getRank() == 1 && type.getLayout().isIdentity() &&
         (element.isIndex() ||
          (element.isIntOrFloat() && element.getIntOrFloatBitWidth() >= 8 &&
           llvm::isPowerOf2_32(element.getIntOrFloatBitWidth())));
}

static bool hasVectorForm(Operation *op) {
  // LLVM takes only a scalar as an integer exponent.
  return op->hasTrait<OpTrait::Vectorizable>() && !isa<math::FPowIOp>(op);
}

arith::CmpIOp tir::getBoundsTest(Operation *check) {
  auto cmp = check->getOperand(0).getDefiningOp<arith::CmpIOp>();
  return cmp && cmp.getPredicate() == arith::CmpIPredicate::ult &&
                 cmp.getLhs().getType().isIndex()
             ? cmp
             : nullptr;
}

std::optional<DenseSet<Value>> tir::findVaryingValues(ForOp loop,
                                                      Operation **obstacle) {
  DenseSet<Value> varying{loop.getInductionVar()};
  auto varies = [&](Value value) { return varying.contains(value); };
  WalkResult result = loop.getBody()->walk([&](Operation *op) {
    bool isVarying = llvm::any_of(op->getOperands(), varies);
    bool isSupported = llvm::all_of(op->getResultTypes(), [](Type type) {
      return type.isIntOrIndexOrFloat();
    });
    if (auto load = dyn_cast<memref::LoadOp>(op)) {
      isSupported = hasVectorAccess(load.getMemRefType());
      // Under a mask, even a fixed address is read only if a lane is on.
      for (Operation *up = op->getParentOp(); up != loop;
           up = up->getParentOp())
        isVarying |= isa<scf::IfOp>(up) && varies(up->getOperand(0));
    } else if (auto store = dyn_cast<memref::StoreOp>(op)) {
      isSupported = hasVectorAccess(store.getMemRefType());
    } else if (auto alloc = dyn_cast<AllocOp>(op)) {
      MemRefType type = alloc.getType();
      isSupported = hasVectorAccess(type) && type.hasStaticShape() &&
                    type.getNumElements() <= kMostLaneScratch &&
                    isOnlyAccessed(alloc);
      isVarying = true;
    } else if (isa<scf::IfOp>(op)) {
      for (Region &region : op->getRegions())
        if (!region.empty())
          isVarying |=
              llvm::any_of(region.front().back().getOperands(), varies);
    } else if (auto inner = dyn_cast<ForOp>(op)) {
      isSupported = !isVarying && !inner.getThread();
    } else if (op->hasAttr(kCheckedBufferAttr)) {
      isSupported = !isVarying || getBoundsTest(op);
    } else if (!isa<scf::YieldOp>(op)) {
      isSupported &= op->getNumRegions() == 0 && isPure(op) &&
                     (!isVarying || hasVectorForm(op));
    }
    if (isVarying)
      varying.insert_range(op->getResults());
    if (!isSupported && obstacle)
      *obstacle = op;
    return isSupported ? WalkResult::advance() : WalkResult::interrupt();
  });
  if (result.wasInterrupted())
    return std::nullopt;
  return varying;
}

IndexExpr tir::evaluateAt(IndexAnalysis &analysis, const IndexExpr &expr,
                          Value variable, const IndexExpr &position) {
  IndexExpr sum = expr.constant;
  for (auto [atom, factor] : expr.terms) {
    IndexExpr term(atom);
    if (atom->value == variable) {
      term = position;
    } else if (atom->kind != Atom::Leaf) {
      IndexExpr lhs = evaluateAt(analysis, atom->lhs, variable, position);
      IndexExpr rhs = evaluateAt(analysis, atom->rhs, variable, position);
      term = atom->kind == Atom::Div   ? analysis.div(lhs, rhs.constant)
             : atom->kind == Atom::Mod ? analysis.mod(lhs, rhs.constant)
             : atom->kind == Atom::Min ? analysis.min(lhs, rhs)
                                       : analysis.max(lhs, rhs);
    }
    sum = sum + term * factor;
  }
  return sum;
}
