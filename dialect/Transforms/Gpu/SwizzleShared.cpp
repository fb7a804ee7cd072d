// Spreads the rows that ldmatrix reads over the banks.

#include "Analysis/Buffers.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SWIZZLESHAREDPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

/// A unit of 16 bytes has 2^3 elements, and the banks hold 2^3 units.
constexpr int kUnitBits = 3, kBankBits = 3;

template <typename Op>
bool staysInUnit(Op op) {
  int64_t bytes = op.getVectorType().getNumElements() * 2;
  return bytes <= kVectorBytes &&
         static_cast<int64_t>(op.getAlignment().value_or(1)) >= bytes;
}

/// Collects the index of each access. Fails if one might span two units.
LogicalResult collectIndices(Value buffer, SmallVector<OpOperand *> &indices) {
  for (OpOperand &use : buffer.getUses()) {
    Operation *user = use.getOwner();
    if (isa<memref::MemorySpaceCastOp>(user)) {
      if (failed(collectIndices(user->getResult(0), indices)))
        return failure();
      continue;
    }
    auto load = dyn_cast<vector::LoadOp>(user);
    auto store = dyn_cast<vector::StoreOp>(user);
    if (!isa<memref::LoadOp, memref::StoreOp, nvgpu::LdMatrixOp,
             nvgpu::DeviceAsyncCopyOp>(user) &&
        !(load && staysInUnit(load)) && !(store && staysInUnit(store)))
      return failure();
    indices.push_back(&user->getOpOperand(use.getOperandNumber() + 1));
  }
  return success();
}

/// The value of `expr` in one lane, with every other variable at 0.
int64_t evaluate(const IndexExpr &expr, int64_t lane) {
  auto sum = static_cast<uint64_t>(expr.constant);
  for (auto [atom, factor] : expr.terms) {
    int64_t lhs = evaluate(atom->lhs, lane), rhs = evaluate(atom->rhs, lane);
    int64_t value = 0;
    if (atom->kind == Atom::Div)
      value = llvm::divideFloorSigned(lhs, rhs);
    else if (atom->kind == Atom::Mod)
      value = llvm::mod(lhs, rhs);
    else if (atom->kind != Atom::Leaf)
      value = atom->kind == Atom::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
    else if (ForOp loop = ForOp::getOwnerOf(atom->value))
      value = getTag(loop) == kLaneTag ? lane : 0;
    sum += static_cast<uint64_t>(value) * factor;
  }
  return static_cast<int64_t>(sum);
}

/// How many of the low bits of a unit's number are the same in all the rows
/// that the first `ldmatrix` of `alloc` reads.
int countCommonBits(AllocOp alloc) {
  uint32_t pitch = 0;
  alloc->getParentRegion()->walk([&](nvgpu::LdMatrixOp load) {
    if (getRootBuffer(load.getSrcMemref()) != alloc ||
        load.getIndices().size() != 1)
      return WalkResult::advance();
    IndexAnalysis analysis;
    IndexExpr index = analysis.read(load.getIndices()[0]);
    pitch = static_cast<uint32_t>(evaluate(index, 1) ^ evaluate(index, 0));
    return WalkResult::interrupt();
  });
  return pitch == 0 ? 0 : std::max(llvm::countr_zero(pitch) - kUnitBits, 0);
}

LogicalResult swizzle(AllocOp alloc, PatternRewriter &rewriter) {
  MemRefType type = alloc.getType();
  if (type.getRank() != 1 || !type.hasStaticShape() ||
      getElementBytes(type) != 2)
    return rewriter.notifyMatchFailure(alloc, "not flat, with 16-bit elements");
  int commonBits = countCommonBits(alloc);
  if (commonBits == 0)
    return rewriter.notifyMatchFailure(alloc, "no rows share their banks");
  int width = std::min(commonBits, kBankBits);
  int shift = std::max(commonBits, kBankBits);
  int64_t period = int64_t(1) << (kUnitBits + shift + width);
  // An element may move anywhere in its group of units.
  SmallVector<OpOperand *> indices;
  if (type.getNumElements() % (1 << (kUnitBits + width)) != 0 ||
      failed(collectIndices(alloc, indices)))
    return rewriter.notifyMatchFailure(alloc, "its units cannot all move");
  IndexAnalysis analysis;
  for (OpOperand *index : indices) {
    IndexExpr whole = analysis.read(index->get());
    IndexExpr inner = llvm::mod(whole.constant, period);
    for (auto [atom, factor] : whole.terms)
      if (factor % period != 0)
        inner = inner + IndexExpr(atom) * factor;

    Operation *user = index->getOwner();
    rewriter.setInsertionPoint(user);
    Location loc = user->getLoc();
    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(rewriter, loc, expr);
    };
    Value plain = emit(inner);
    Value high = arith::ShRUIOp::create(rewriter, loc, plain, emit(shift));
    Value flips = arith::AndIOp::create(rewriter, loc, high,
                                        emit(((1 << width) - 1) << kUnitBits));
    Value mixed = arith::XOrIOp::create(rewriter, loc, plain, flips);
    Value moved = emit(whole - inner + analysis.read(mixed));
    rewriter.modifyOpInPlace(user, [&] { index->set(moved); });
  }
  return success();
}

struct SwizzleShared : impl::SwizzleSharedPassBase<SwizzleShared> {
  void runOnOperation() override { walkWith(getOperation(), swizzle); }
};

} // namespace
} // namespace mlir::tir
