// Turns warp intrinsics into ops of the nvgpu dialect.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_USETENSORCORESPASS
#include "Conversion/Passes.h.inc"

namespace {

/// The nvgpu dialect holds a fragment as rows of two elements.
VectorType getPairs(Type flat) {
  auto type = cast<VectorType>(flat);
  return VectorType::get({type.getNumElements() / 2, 2}, type.getElementType());
}

Value emitProduct(OpBuilder &builder, IntrinsicOp op) {
  SmallVector<Value> operands;
  for (Value operand : op.getArguments())
    operands.push_back(vector::ShapeCastOp::create(
        builder, op.getLoc(), getPairs(operand.getType()), operand));
  return nvgpu::MmaSyncOp::create(builder, op.getLoc(), operands[0],
                                  operands[1], operands[2],
                                  ArrayRef<int64_t>{16, 8, 16});
}

/// Whether what `load` read may have changed by the time that `user` runs.
bool mayBeStale(memref::LoadOp load, Operation *user) {
  if (load->getBlock() != user->getBlock())
    return true;
  for (Operation *op = load; op != user; op = op->getNextNode())
    if (!isMemoryEffectFree(op) &&
        !isa<memref::LoadOp, nvgpu::LdMatrixOp>(op) &&
        !(isa<memref::StoreOp>(op) &&
          getMemory(op->getOperand(1)) == Memory::Local))
      return true;
  return false;
}

/// The load of the first element of the row that `op` takes, if the instruction
/// can read that row itself.
memref::LoadOp findRow(IntrinsicOp op) {
  auto row = op.getArguments()[0].getDefiningOp<vector::FromElementsOp>();
  auto first =
      row ? row.getElements()[0].getDefiningOp<memref::LoadOp>() : nullptr;
  if (!first || !first.getMemRef().getDefiningOp<AllocOp>() ||
      getMemory(first.getMemRef()) != Memory::Shared ||
      first.getIndices().size() != 1 ||
      !first.getMemRefType().getLayout().isIdentity())
    return nullptr;
  IndexAnalysis analysis;
  IndexExpr start = analysis.read(first.getIndices()[0]);
  for (auto [at, element] : llvm::enumerate(row.getElements())) {
    auto load = element.getDefiningOp<memref::LoadOp>();
    if (!load || load.getMemRef() != first.getMemRef() ||
        mayBeStale(load, op) ||
        !(analysis.read(load.getIndices()[0]) - start ==
          static_cast<int64_t>(at)))
      return nullptr;
  }
  return analysis.mod(start, kMatrixSize) == 0 ? first : nullptr;
}

bool isTransposed(IntrinsicOp op) { return op.getCallee().ends_with(".trans"); }

Value emitLoad(OpBuilder &builder, IntrinsicOp op, memref::LoadOp row) {
  // The op knows shared memory only by the gpu dialect's name for it.
  MemRefType shared =
      MemRefType::Builder(row.getMemRefType())
          .setMemorySpace(builder.getAttr<gpu::AddressSpaceAttr>(
              gpu::AddressSpace::Workgroup));
  Value source = memref::MemorySpaceCastOp::create(builder, op.getLoc(), shared,
                                                   row.getMemRef());
  VectorType pairs = getPairs(op.getType());
  return nvgpu::LdMatrixOp::create(builder, op.getLoc(), pairs, source,
                                   row.getIndices(), isTransposed(op),
                                   static_cast<uint32_t>(pairs.getDimSize(0)));
}

/// Each thread sees the whole row of another, and keeps what is its own.
Value emitShuffles(OpBuilder &builder, IntrinsicOp op) {
  Location loc = op.getLoc();
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc, value, 32);
  };
  auto plus = [&](Value value, int64_t amount) -> Value {
    return arith::AddIOp::create(builder, loc, value, number(amount));
  };
  Value lane = arith::IndexCastOp::create(
      builder, loc, builder.getI32Type(),
      gpu::ThreadIdOp::create(builder, loc, gpu::Dimension::x));
  Value group = arith::ShRUIOp::create(builder, loc, lane, number(2));
  Value pair = arith::ShLIOp::create(
      builder, loc, arith::AndIOp::create(builder, loc, lane, number(3)),
      number(1));
  auto own = vector::ToElementsOp::create(builder, loc, op.getArguments()[0]);

  SmallVector<Value> elements;
  for (int64_t at = 0; at < cast<VectorType>(op.getType()).getNumElements();
       ++at) {
    Value row = group, column = plus(pair, at % 2);
    if (isTransposed(op))
      std::swap(row, column);
    Value source = plus(row, at / 2 * kMatrixSize), kept;
    for (int64_t place = 0; place < kMatrixSize; ++place) {
      Value seen =
          gpu::ShuffleOp::create(builder, loc, own.getResult(place), source,
                                 number(kWarpSize), gpu::ShuffleMode::IDX)
              .getShuffleResult();
      Value isMine = arith::CmpIOp::create(
          builder, loc, arith::CmpIPredicate::eq, column, number(place));
      kept = kept ? arith::SelectOp::create(builder, loc, isMine, seen, kept)
                  : seen;
    }
    elements.push_back(kept);
  }
  return vector::FromElementsOp::create(builder, loc, op.getType(), elements);
}

void eraseIfDead(RewriterBase &rewriter, Operation *op) {
  if (!op || !isOpTriviallyDead(op))
    return;
  SetVector<Operation *> loads;
  for (Value operand : op->getOperands())
    if (auto load = operand.getDefiningOp<memref::LoadOp>())
      loads.insert(load);
  rewriter.eraseOp(op);
  for (Operation *load : loads)
    if (load->use_empty())
      rewriter.eraseOp(load);
}

LogicalResult lowerCollective(IntrinsicOp op, PatternRewriter &rewriter) {
  if (!op.isCollective())
    return rewriter.notifyMatchFailure(op, "not an intrinsic of a warp");
  Value result;
  if (op.getCallee() == "warp.mma")
    result = emitProduct(rewriter, op);
  else if (memref::LoadOp row = findRow(op))
    result = emitLoad(rewriter, op, row);
  else
    result = emitShuffles(rewriter, op);
  Operation *source = op.getArguments()[0].getDefiningOp();
  rewriter.replaceOp(op, rewriter.createOrFold<vector::ShapeCastOp>(
                             op.getLoc(), op.getType(), result));
  eraseIfDead(rewriter, source);
  return success();
}

struct UseTensorCores : impl::UseTensorCoresPassBase<UseTensorCores> {
  using UseTensorCoresPassBase::UseTensorCoresPassBase;

  void runOnOperation() override {
    WalkResult checked =
        getOperation()->walk([&](IntrinsicOp op) -> WalkResult {
          if (op.getCallee() != "warp.mma" || getArchNumber(arch) >= 80)
            return WalkResult::advance();
          return emitError(op.getLoc())
                 << "warp.mma needs sm_80 or later, but the target is "
                 << arch.getValue();
        });
    if (checked.wasInterrupted() ||
        failed(applyToEach(getOperation(), lowerCollective)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
