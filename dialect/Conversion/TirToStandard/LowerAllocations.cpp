// Puts small scratch on the stack, and the rest on the heap.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERALLOCATIONSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr int64_t kAlignment = 64;

/// The address space of a process.
constexpr uint64_t kMostBytes = uint64_t(1) << 47;

/// The static part of a buffer's size.
uint64_t getBytes(MemRefType type) {
  uint64_t bytes = isa<BaseMemRefType>(type.getElementType())
                       ? kAlignment
                       : getElementBytes(type);
  for (int64_t size : type.getShape())
    if (ShapedType::isStatic(size))
      bytes = llvm::SaturatingMultiply<uint64_t>(bytes, size);
  return bytes;
}

/// The ops in the allocation's block that use it, through views too.
void collectUses(Value buffer, Block *block,
                 SmallVectorImpl<Operation *> &uses) {
  for (Operation *user : buffer.getUsers()) {
    uses.push_back(block->findAncestorOpInBlock(*user));
    // Once the address is plain data, as in the closure of a parallel loop, any
    // later op may use it.
    if (isa<UnrealizedConversionCastOp, memref::ExtractAlignedPointerAsIndexOp>(
            user))
      uses.push_back(block->mightHaveTerminator() ? block->back().getPrevNode()
                                                  : &block->back());
    // What a region yields may be the buffer too.
    Operation *source =
        user->hasTrait<OpTrait::IsTerminator>() && user != uses.back()
            ? user->getParentOp()
            : user;
    for (Value result : source->getResults())
      if (isa<BaseMemRefType>(result.getType()))
        collectUses(result, block, uses);
  }
}

/// A size as a float, in which the products that flattening made cannot wrap.
Value estimateSize(ImplicitLocOpBuilder &builder, Value size, int depth = 0) {
  constexpr int kDeepest = 8;
  Operation *op = size.getDefiningOp();
  if (depth == kDeepest ||
      !isa_and_nonnull<arith::MulIOp, arith::AddIOp, arith::MaxSIOp>(op))
    return arith::SIToFPOp::create(
        builder, builder.getF64Type(),
        arith::IndexCastOp::create(builder, builder.getI64Type(), size));
  Value lhs = estimateSize(builder, op->getOperand(0), depth + 1);
  Value rhs = estimateSize(builder, op->getOperand(1), depth + 1);
  if (isa<arith::MulIOp>(op))
    return arith::MulFOp::create(builder, lhs, rhs);
  if (isa<arith::AddIOp>(op))
    return arith::AddFOp::create(builder, lhs, rhs);
  return arith::MaximumFOp::create(builder, lhs, rhs);
}

/// Where the count of bytes would wrap, asks for more than any machine has.
void saturateSizes(memref::AllocOp alloc) {
  constexpr uint64_t kImpossibleBytes = uint64_t(1) << 60;
  uint64_t bytes = getBytes(alloc.getType());
  if (alloc.getDynamicSizes().empty() || bytes == 0)
    return;
  ImplicitLocOpBuilder builder(alloc.getLoc(), alloc);
  // A size may be negative where the allocation was not going to be reached.
  SmallVector<Value> sizes;
  for (Value size : alloc.getDynamicSizes())
    sizes.push_back(arith::MaxSIOp::create(
        builder, size, arith::ConstantIndexOp::create(builder, 0)));
  auto most = static_cast<int64_t>(kImpossibleBytes / bytes);
  Value count = estimateSize(builder, sizes.front());
  for (Value size : llvm::drop_begin(sizes))
    count = arith::MulFOp::create(builder, count, estimateSize(builder, size));
  Value limit = arith::ConstantOp::create(
      builder, builder.getF64FloatAttr(static_cast<double>(most)));
  Value wraps =
      arith::CmpFOp::create(builder, arith::CmpFPredicate::OGT, count, limit);
  for (Value &size : sizes) {
    Value instead = arith::ConstantIndexOp::create(builder, most);
    size = arith::SelectOp::create(builder, wraps, instead, size);
    most = 1;
  }
  alloc.getDynamicSizesMutable().assign(sizes);
}

LogicalResult moveToHeap(RewriterBase &rewriter, AllocOp alloc) {
  Operation *place = alloc;
  for (Operation *up = alloc->getParentOp();
       isa<scf::ForOp, scf::IfOp>(up) &&
       llvm::all_of(alloc.getSizes(),
                    [&](Value size) { return isDefinedOutside(size, up); });
       up = up->getParentOp())
    if (isa<scf::ForOp>(up))
      place = up;
  if (place != alloc)
    rewriter.moveOpBefore(alloc, place);

  SmallVector<Operation *> uses;
  collectUses(alloc, alloc->getBlock(), uses);
  if (llvm::any_of(uses, [](Operation *use) {
        return !use || use->hasTrait<OpTrait::IsTerminator>();
      }))
    return emitError(alloc.getLoc())
           << "`" << alloc.getBufferName()
           << "` outlives the block that allocates it";
  llvm::sort(uses, [](Operation *lhs, Operation *rhs) {
    return lhs != rhs && lhs->isBeforeInBlock(rhs);
  });

  rewriter.setInsertionPoint(uses.front());
  Value buffer = memref::AllocOp::create(
      rewriter, alloc.getLoc(), alloc.getType(), alloc.getSizes(),
      rewriter.getI64IntegerAttr(kAlignment));
  rewriter.setInsertionPointAfter(uses.back());
  memref::DeallocOp::create(rewriter, alloc.getLoc(), buffer);
  rewriter.replaceOp(alloc, buffer);
  return success();
}

bool isOnHostStack(Operation *op) {
  auto alloca = dyn_cast<memref::AllocaOp>(op);
  return alloca && alloca.getSymbolOperands().empty() &&
         op->getParentOfType<func::FuncOp>();
}

/// The stack would overflow if it were large, or if a loop repeated it.
AllocOp adoptAlloca(RewriterBase &rewriter, memref::AllocaOp alloca) {
  rewriter.setInsertionPoint(alloca);
  return rewriter.replaceOpWithNewOp<AllocOp>(
      alloca, alloca.getType(), alloca.getDynamicSizes(),
      rewriter.getStringAttr("buffer"), nullptr, nullptr);
}

void dropTirAttributes(Operation *op) {
  auto isOurs = [](NamedAttribute attribute) {
    return attribute.getName().strref().starts_with("tir.");
  };
  for (NamedAttribute attribute : op->getDiscardableAttrDictionary())
    if (isOurs(attribute))
      op->removeDiscardableAttr(attribute.getName());
  if (auto function = dyn_cast<FunctionOpInterface>(op))
    for (unsigned at = 0; at < function.getNumArguments(); ++at)
      for (NamedAttribute attribute : function.getArgAttrs(at))
        if (isOurs(attribute))
          function.removeArgAttr(at, attribute.getName());
}

struct LowerAllocations : impl::LowerAllocationsPassBase<LowerAllocations> {
  using LowerAllocationsPassBase::LowerAllocationsPassBase;

  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    SmallVector<AllocOp> allocs;
    getOperation()->walk([&](Operation *op) {
      dropTirAttributes(op);
      if (auto alloc = dyn_cast<AllocOp>(op))
        allocs.push_back(alloc);
      else if (isOnHostStack(op))
        allocs.push_back(adoptAlloca(rewriter, cast<memref::AllocaOp>(op)));
      else if (isa<MatchShapeOp>(op))
        rewriter.eraseOp(op);
    });

    // Smallest first, since those are the ones that can become registers.
    llvm::stable_sort(allocs, [](AllocOp lhs, AllocOp rhs) {
      return getBytes(lhs.getType()) < getBytes(rhs.getType());
    });
    DenseMap<Operation *, uint64_t> stackUsed;
    for (AllocOp alloc : allocs) {
      uint64_t bytes = getBytes(alloc.getType());
      auto function = alloc->getParentOfType<FunctionOpInterface>();
      if (alloc->use_empty()) {
        rewriter.eraseOp(alloc);
      } else if (bytes > kMostBytes) {
        emitError(alloc.getLoc()) << "`" << alloc.getBufferName()
                                  << "` is larger than the limit of 2^47 bytes";
        return signalPassFailure();
      } else if (function && alloc.getSizes().empty() &&
                 !alloc->getParentOfType<scf::ParallelOp>() &&
                 static_cast<int64_t>(stackUsed[function] + bytes) <=
                     stackBytes) {
        stackUsed[function] += llvm::alignTo(bytes, kAlignment);
        rewriter.setInsertionPointToStart(&function.front());
        rewriter.replaceOpWithNewOp<memref::AllocaOp>(
            alloc, alloc.getType(), rewriter.getI64IntegerAttr(kAlignment));
      } else if (failed(moveToHeap(rewriter, alloc))) {
        return signalPassFailure();
      }
    }
    getOperation()->walk(saturateSizes);
  }
};

} // namespace
} // namespace mlir::tir
