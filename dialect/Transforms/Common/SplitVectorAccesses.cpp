// Turns vector loads and stores into scalar ones.

#include "Analysis/Buffers.h"
#include "Transforms/Common/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SPLITVECTORACCESSESPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

constexpr int64_t kMostLanes = 1024;

template <typename Op>
bool isSplittable(Op op) {
  VectorType vector = op.getVectorType();
  MemRefType buffer = op.getMemRefType();
  return vector.getRank() == 1 && !vector.isScalable() &&
         vector.getNumElements() <= kMostLanes && buffer.getRank() > 0 &&
         buffer.getElementType() == vector.getElementType() &&
         (isWholeBuffer(op.getBase()) || isConstantBuffer(op.getBase()));
}

/// The indices of the element that `lane` of `op` takes.
template <typename Op>
SmallVector<Value> locate(OpBuilder &builder, Op op, int64_t lane) {
  return locateLane(builder, op.getLoc(), op.getMemRefType(), op.getIndices(),
                    op.getVectorType(), lane);
}

struct SplitLoad : OpRewritePattern<vector::LoadOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::LoadOp load,
                                PatternRewriter &rewriter) const override {
    if (!isSplittable(load))
      return rewriter.notifyMatchFailure(load, "not a row of a whole buffer");
    SmallVector<Value> elements;
    for (int64_t lane = 0; lane < load.getType().getNumElements(); ++lane)
      elements.push_back(memref::LoadOp::create(rewriter, load.getLoc(),
                                                load.getBase(),
                                                locate(rewriter, load, lane)));
    rewriter.replaceOpWithNewOp<vector::FromElementsOp>(load, load.getType(),
                                                        elements);
    return success();
  }
};

struct SplitStore : OpRewritePattern<vector::StoreOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(vector::StoreOp store,
                                PatternRewriter &rewriter) const override {
    if (!isSplittable(store))
      return rewriter.notifyMatchFailure(store, "not a row of a whole buffer");
    auto parts = vector::ToElementsOp::create(rewriter, store.getLoc(),
                                              store.getValueToStore());
    for (OpResult part : parts->getResults())
      memref::StoreOp::create(rewriter, store.getLoc(), part, store.getBase(),
                              locate(rewriter, store, part.getResultNumber()));
    rewriter.eraseOp(store);
    return success();
  }
};

struct SplitVectorAccesses
    : impl::SplitVectorAccessesPassBase<SplitVectorAccesses> {
  void runOnOperation() override {
    walkPatterns<SplitLoad, SplitStore>(getOperation());
  }
};

} // namespace
} // namespace mlir::tir
