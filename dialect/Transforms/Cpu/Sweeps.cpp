#include "Transforms/Cpu/Sweeps.h"
#include "Analysis/Buffers.h"
#include "Transforms/Common/Constants.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::tir;

/// A core has about this many misses in flight.
constexpr size_t kMostLines = 32;

template <typename Op>
static void addAccess(IndexAnalysis &analysis, scf::ForOp loop, Operation *op,
                      SmallVectorImpl<Sweep> &sweeps) {
  auto access = dyn_cast<Op>(op);
  if (!access || access.getIndices().size() != 1)
    return;
  constexpr bool isVector = !std::is_same_v<Op, memref::LoadOp>;
  TypedValue<MemRefType> buffer;
  int64_t width = 1;
  if constexpr (isVector) {
    buffer = access.getBase();
    width = access.getVectorType().getNumElements();
  } else {
    buffer = access.getMemref();
  }
  if (!isDefinedOutside(buffer, loop) ||
      !buffer.getType().getElementType().isIntOrIndexOrFloat())
    return;
  Value variable = loop.getInductionVar();
  IndexExpr index = analysis.read(access.getIndices()[0]);
  int64_t stride = index.getStride(variable).value_or(0);
  if (stride == 0 || std::abs(stride) > INT32_MAX ||
      !index.allValues([&](Value value) {
        return value == variable || isDefinedOutside(value, loop);
      }))
    return;

  bool isRead = op->getNumResults() > 0;
  for (Sweep &sweep : sweeps) {
    int64_t gap = (index - sweep.index).getConstant().value_or(-1);
    if (sweep.buffer == buffer && gap >= 0 && gap <= sweep.width) {
      sweep.width = std::max(sweep.width, gap + width);
      sweep.isRead |= isRead;
      return;
    }
  }
  sweeps.push_back({buffer, index, width, stride, isRead, isVector});
}

SmallVector<Sweep> tir::findSweeps(IndexAnalysis &analysis, scf::ForOp loop) {
  SmallVector<Sweep> sweeps;
  if (!isZeroInteger(loop.getLowerBound()) || !isOneInteger(loop.getStep()))
    return {};
  for (Operation &op : *loop.getBody()) {
    if (op.getNumRegions() > 0)
      return {};
    addAccess<memref::LoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::LoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::MaskedLoadOp>(analysis, loop, &op, sweeps);
    addAccess<vector::StoreOp>(analysis, loop, &op, sweeps);
    addAccess<vector::MaskedStoreOp>(analysis, loop, &op, sweeps);
  }
  return sweeps;
}

bool tir::isLargeParameter(const Sweep &sweep, Operation *outer,
                           int64_t leastBytes) {
  MemRefType type = sweep.buffer.getType();
  Value root = getRootBuffer(sweep.buffer);
  return isDefinedOutside(sweep.buffer, outer) &&
         (isa<BlockArgument>(root) || isConstantBuffer(root)) &&
         (!type.hasStaticShape() ||
          type.getNumElements() >= leastBytes / sweep.getBytes(1));
}

void tir::fetchLine(OpBuilder &builder, IndexAnalysis &analysis, Location loc,
                    Value buffer, const IndexExpr &index) {
  memref::PrefetchOp::create(
      builder, loc, buffer, analysis.emit(builder, loc, index),
      /*isWrite=*/false, /*localityHint=*/2, /*isDataCache=*/true);
}

LogicalResult tir::fetchIn(PatternRewriter &rewriter, IndexAnalysis &analysis,
                           scf::ForOp loop, ArrayRef<Sweep> sweeps,
                           bool areApart) {
  SmallVector<std::pair<Value, IndexExpr>> lines;
  for (const Sweep &sweep : sweeps)
    for (int64_t at = 0; at < sweep.width;
         at += llvm::divideCeil(kLineBytes, sweep.getBytes(1)))
      if (IndexExpr index = sweep.index + at; !index.overflowed)
        lines.emplace_back(sweep.buffer, index);
  if (lines.empty() || lines.size() > kMostLines)
    return rewriter.notifyMatchFailure(loop, "no lines, or too many");
  // A row that does not start on a line reaches into one more.
  for (const Sweep &sweep : sweeps)
    if (IndexExpr last = sweep.index + (sweep.width - 1);
        areApart && !last.overflowed && lines.size() < kMostLines)
      lines.emplace_back(sweep.buffer, last);

  rewriter.setInsertionPointToStart(loop.getBody());
  for (auto &[buffer, index] : lines)
    fetchLine(rewriter, analysis, loop.getLoc(), buffer, index);
  return success();
}
