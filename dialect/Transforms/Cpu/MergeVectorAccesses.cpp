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

void mergeLoads(RewriterBase &rewriter, vector::FromElementsOp gather) {
  auto loads = llvm::map_to_vector(gather.getElements(), [](Value element) {
    return element.getDefiningOp<memref::LoadOp>();
  });
  if (gather.getType().getRank() != 1 || !formsRow<memref::LoadOp>(loads))
    return;
  rewriter.setInsertionPoint(loads.back());
  rewriter.replaceOpWithNewOp<vector::LoadOp>(gather, gather.getType(),
                                              loads.front().getMemRef(),
                                              loads.front().getIndices());
  for (memref::LoadOp load : loads)
    if (load->use_empty())
      rewriter.eraseOp(load);
}

void mergeStores(RewriterBase &rewriter, vector::ToElementsOp scatter) {
  auto stores = llvm::map_to_vector(scatter.getElements(), [](Value element) {
    return element.hasOneUse()
               ? dyn_cast<memref::StoreOp>(*element.user_begin())
               : nullptr;
  });
  if (scatter.getSource().getType().getRank() != 1 ||
      !formsRow<memref::StoreOp>(stores))
    return;
  rewriter.setInsertionPoint(stores.back());
  vector::StoreOp::create(rewriter, scatter.getLoc(), scatter.getSource(),
                          stores.front().getMemRef(),
                          stores.front().getIndices());
  for (memref::StoreOp store : stores)
    rewriter.eraseOp(store);
  rewriter.eraseOp(scatter);
}

struct MergeVectorAccesses
    : impl::MergeVectorAccessesPassBase<MergeVectorAccesses> {
  // Each rewrite erases ops that a pattern driver's walk has yet to reach.
  void runOnOperation() override {
    SmallVector<vector::FromElementsOp> gathers;
    SmallVector<vector::ToElementsOp> scatters;
    getOperation().walk([&](Operation *op) {
      if (auto gather = dyn_cast<vector::FromElementsOp>(op))
        gathers.push_back(gather);
      else if (auto scatter = dyn_cast<vector::ToElementsOp>(op))
        scatters.push_back(scatter);
    });
    IRRewriter rewriter(&getContext());
    for (vector::FromElementsOp gather : gathers)
      mergeLoads(rewriter, gather);
    for (vector::ToElementsOp scatter : scatters)
      mergeStores(rewriter, scatter);
  }
};

} // namespace
} // namespace mlir::tir
