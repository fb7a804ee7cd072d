#include "Transforms/Cpu/Tiles.h"
#include "Analysis/Buffers.h"

using namespace mlir;
using namespace mlir::tir;

FailureOr<unsigned> tir::chooseVectorBits(Operation *op, unsigned given) {
  uint64_t bits = given;
  for (Operation *up = op; up && !bits; up = up->getParentOp())
    if (auto planned = up->getAttrOfType<IntegerAttr>(kVectorBitsAttr))
      bits = planned.getValue().getLimitedValue();
  if (bits && (bits < 64 || bits > 2048))
    return emitError(op->getLoc(), "vector-bits must be 64 to 2048");
  return bits ? static_cast<unsigned>(bits) : 256U;
}

int64_t tir::getLanes(ForOp loop, unsigned bits) {
  // The widest element decides. A 64-bit value that is only computed takes two
  // registers, rather than leave the others half empty.
  unsigned widest = 8;
  loop.getBody()->walk([&](Operation *op) {
    Type type;
    if (auto store = dyn_cast<memref::StoreOp>(op))
      type = store.getValue().getType();
    else if (op->getNumResults() == 1)
      type = op->getResult(0).getType();
    if (!type || !type.isIntOrFloat() || isa<arith::IndexCastOp>(op))
      return;
    unsigned width = type.getIntOrFloatBitWidth();
    if (!isa<memref::LoadOp, memref::StoreOp>(op))
      width = std::min(width, 32U);
    widest = std::max({widest, width, isa<FloatType>(type) ? 32U : 0U});
  });
  return llvm::PowerOf2Ceil(std::max(bits / widest, 2U));
}

bool tir::isAccumulating(ForOp loop) {
  WalkResult result = loop.getBody()->walk([&](Operation *op) {
    if (!hasOwnEffect(op))
      return WalkResult::advance();
    // What comes before the buffer is the value that is stored.
    SmallVector<Value> address;
    for (Value operand : op->getOperands())
      if (isa<BaseMemRefType>(operand.getType()) ||
          (!address.empty() && operand.getType().isIndex()))
        address.push_back(operand);
    return getSources(address).contains(loop.getInductionVar())
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  return !result.wasInterrupted();
}

bool tir::isSmallScratch(Value buffer) {
  constexpr int64_t kMostBytes = 2048;
  auto alloc = buffer.getDefiningOp<AllocOp>();
  return alloc && alloc.getType().hasStaticShape() &&
         alloc.getType().getNumElements() <=
             kMostBytes /
                 static_cast<int64_t>(getElementBytes(alloc.getType()));
}

bool tir::hasOwnEffect(Operation *op) {
  return !isa<ForOp, AllocOp, scf::IfOp, scf::YieldOp>(op) &&
         !wouldOpBeTriviallyDead(op);
}
