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
/// that `load` reads.
int countCommonBits(nvgpu::LdMatrixOp load) {
  IndexAnalysis analysis;
  IndexExpr index = analysis.read(load.getIndices()[0]);
  auto pitch = static_cast<uint32_t>(evaluate(index, 1) ^ evaluate(index, 0));
  return pitch == 0 ? 0 : std::max(llvm::countr_zero(pitch) - kUnitBits, 0);
}

void swizzle(AllocOp alloc, ArrayRef<OpOperand *> indices, int commonBits) {
  int width = std::min(commonBits, kBankBits);
  int shift = std::max(commonBits, kBankBits);
  int64_t period = int64_t(1) << (kUnitBits + shift + width);
  // An element may move anywhere in its group of units.
  if (alloc.getType().getNumElements() % (1 << (kUnitBits + width)) != 0)
    return;
  IndexAnalysis analysis;
  for (OpOperand *index : indices) {
    IndexExpr whole = analysis.read(index->get());
    IndexExpr inner = llvm::mod(whole.constant, period);
    for (auto [atom, factor] : whole.terms)
      if (factor % period != 0)
        inner = inner + IndexExpr(atom) * factor;

    OpBuilder builder(index->getOwner());
    Location loc = index->getOwner()->getLoc();
    auto emit = [&](const IndexExpr &expr) {
      return analysis.emit(builder, loc, expr);
    };
    Value plain = emit(inner);
    Value high = arith::ShRUIOp::create(builder, loc, plain, emit(shift));
    Value flips = arith::AndIOp::create(builder, loc, high,
                                        emit(((1 << width) - 1) << kUnitBits));
    Value mixed = arith::XOrIOp::create(builder, loc, plain, flips);
    index->set(emit(whole - inner + analysis.read(mixed)));
  }
}

struct SwizzleShared : impl::SwizzleSharedPassBase<SwizzleShared> {
  void runOnOperation() override {
    llvm::MapVector<AllocOp, int> buffers;
    getOperation()->walk([&](nvgpu::LdMatrixOp load) {
      auto alloc = getRootBuffer(load.getSrcMemref()).getDefiningOp<AllocOp>();
      if (alloc && load.getIndices().size() == 1 &&
          alloc.getType().getRank() == 1 && alloc.getType().hasStaticShape() &&
          getElementBytes(alloc.getType()) == 2)
        buffers.try_emplace(alloc, countCommonBits(load));
    });
    for (auto [alloc, commonBits] : buffers) {
      SmallVector<OpOperand *> indices;
      if (commonBits > 0 && succeeded(collectIndices(alloc, indices)))
        swizzle(alloc, indices, commonBits);
    }
  }
};

} // namespace
} // namespace mlir::tir
