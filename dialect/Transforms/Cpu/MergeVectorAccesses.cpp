// Loads and stores whole vectors, where their elements are neighbours.

#include "Analysis/IndexAnalysis.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_MERGEVECTORACCESSESPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// Whether `accesses` take consecutive elements of one flat buffer, and could
/// all happen where the last one does.
template <typename Op>
bool formsRow(ArrayRef<Op> accesses) {
  if (accesses.size() < 2 || llvm::is_contained(accesses, nullptr))
    return false;
  Op first = accesses.front();
  MemRefType type = first.getMemRefType();
  if (type.getRank() != 1 || !type.getLayout().isIdentity() ||
      !type.getElementType().isIntOrFloat() ||
      !llvm::is_contained({8U, 16U, 32U, 64U}, type.getElementTypeBitWidth()))
    return false;

  IndexAnalysis analysis;
  IndexExpr start = analysis.read(first.getIndices()[0]);
  Operation *previous = first;
  for (size_t lane = 1; lane < accesses.size(); ++lane) {
    Op next = accesses[lane];
    if (next.getMemRef() != first.getMemRef() ||
        !(analysis.read(next.getIndices()[0]) - start == lane))
      return false;
    do
      previous = previous->getNextNode();
    while (previous && previous != next && isMemoryEffectFree(previous));
    if (previous != next)
      return false;
  }
  return true;
}

LogicalResult mergeLoads(vector::FromElementsOp gather,
                         PatternRewriter &rewriter) {
  auto loads = llvm::map_to_vector(gather.getElements(), [](Value element) {
    return element.getDefiningOp<memref::LoadOp>();
  });
  if (gather.getType().getRank() != 1 || !formsRow<memref::LoadOp>(loads))
    return rewriter.notifyMatchFailure(gather, "not the loads of one row");
  rewriter.setInsertionPoint(loads.back());
  rewriter.replaceOpWithNewOp<vector::LoadOp>(gather, gather.getType(),
                                              loads.front().getMemRef(),
                                              loads.front().getIndices());
  for (memref::LoadOp load : loads)
    if (load->use_empty())
      rewriter.eraseOp(load);
  return success();
}

LogicalResult mergeStores(vector::ToElementsOp scatter,
                          PatternRewriter &rewriter) {
  auto stores = llvm::map_to_vector(scatter.getElements(), [](Value element) {
    return element.hasOneUse()
               ? dyn_cast<memref::StoreOp>(*element.user_begin())
               : nullptr;
  });
  if (scatter.getSource().getType().getRank() != 1 ||
      !formsRow<memref::StoreOp>(stores))
    return rewriter.notifyMatchFailure(scatter, "not the stores of one row");
  rewriter.setInsertionPoint(stores.back());
  vector::StoreOp::create(rewriter, scatter.getLoc(), scatter.getSource(),
                          stores.front().getMemRef(),
                          stores.front().getIndices());
  for (memref::StoreOp store : stores)
    rewriter.eraseOp(store);
  rewriter.eraseOp(scatter);
  return success();
}

struct MergeVectorAccesses
    : impl::MergeVectorAccessesPassBase<MergeVectorAccesses> {
  void runOnOperation() override {
    if (failed(applyToEach(getOperation(), mergeLoads)) ||
        failed(applyToEach(getOperation(), mergeStores)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
