// The verifiers of atomics and of collective ops.

#include "IR/Tir.h"

using namespace mlir;
using namespace mlir::tir;

LogicalResult AtomicCasOp::verify() {
  int64_t rank = getMemref().getType().getRank();
  if (rank != static_cast<int64_t>(getIndices().size()))
    return emitOpError() << "needs " << rank << " indices";
  return success();
}

/// Whether a loop around `op` has a tag that starts with `tag`.
static bool isUnderTag(Operation *op, StringRef tag) {
  return op &&
         (getTag(op).starts_with(tag) || isUnderTag(op->getParentOp(), tag));
}

static LogicalResult verifyInWarp(Operation *op) {
  if (isUnderTag(op, "threadIdx"))
    return success();
  return emitError(op->getLoc(), "the lanes of a warp run this together, so it "
                                 "must be inside a loop bound to threadIdx");
}

LogicalResult WarpShuffleOp::verify() {
  if (!llvm::isPowerOf2_32(getWidth()) || getWidth() > 32)
    return emitError("the width of a shuffle is a power of two, up to 32");
  return verifyInWarp(*this);
}

LogicalResult WarpBallotOp::verify() { return verifyInWarp(*this); }

LogicalResult AllReduceOp::verify() {
  using Kind = arith::AtomicRMWKind;
  bool isForFloats =
      llvm::is_contained({Kind::addf, Kind::mulf, Kind::minimumf,
                          Kind::maximumf, Kind::minnumf, Kind::maxnumf},
                         getKind());
  if (getKind() == Kind::assign || isForFloats != isa<FloatType>(getType()))
    return emitOpError() << "cannot combine " << getType() << " by "
                         << getReducerAttr();
  for (StringRef tag : getAcross().getAsValueRange<StringAttr>())
    if (!tag.starts_with("threadIdx.") || tag.ends_with(".") ||
        !isUnderTag(*this, tag))
      return emitError() << "a reduction goes across the threadIdx loops "
                            "around it, and \""
                         << tag << "\" is not one";
  return verifyInWarp(*this);
}
