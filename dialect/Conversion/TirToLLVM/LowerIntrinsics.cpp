// Turns tir.intrinsic into llvm.call_intrinsic.

#include "Conversion/Passes.h"

#include "llvm/IR/DerivedTypes.h"
#include "llvm/IR/Intrinsics.h"
#include "llvm/IR/LLVMContext.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERINTRINSICSPASS
#include "Conversion/Passes.h.inc"

namespace {

int64_t getBits(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return (vector ? vector.getNumElements() : 1) * getElementBits(type);
}

constexpr int64_t kTileBits = 16 * 64 * 8;

/// `declared`, if it is a number, a vector or a tile of AMX with the width of
/// `given`.
Type reconcile(llvm::Type *declared, Type given) {
  Builder builder(given.getContext());
  if (declared->isX86_AMXTy())
    return getBits(given) == kTileBits ? builder.getType<LLVM::LLVMX86AMXType>()
                                       : Type();
  llvm::Type *scalar = declared->getScalarType();
  Type element;
  if (scalar->isIntegerTy())
    element = builder.getIntegerType(scalar->getIntegerBitWidth());
  else if (scalar->isHalfTy() || scalar->isBFloatTy())
    element = scalar->isHalfTy() ? builder.getF16Type() : builder.getBF16Type();
  else if (scalar->isFloatTy() || scalar->isDoubleTy())
    element = scalar->isFloatTy() ? builder.getF32Type() : builder.getF64Type();
  if (!element || declared->isScalableTy())
    return nullptr;
  auto vector = dyn_cast<llvm::FixedVectorType>(declared);
  Type type =
      vector ? VectorType::get(vector->getNumElements(), element) : element;
  return getBits(type) == getBits(given) ? type : nullptr;
}

/// The types that LLVM declares for the operands, and then for the result.
FailureOr<SmallVector<Type>> getDeclaredTypes(IntrinsicOp op,
                                              llvm::LLVMContext &context) {
  auto refuse = [&] {
    return emitError(op.getLoc()) << "the intrinsic " << op.getCalleeAttr();
  };
  if (isMatrixOp(op))
    return refuse() << " runs only in a GPU kernel";
  llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(op.getCallee());
  if (id == llvm::Intrinsic::not_intrinsic)
    return refuse() << " is unknown to LLVM";

  SmallVector<Type> types(op.getArguments().getTypes());
  types.push_back(op.getType());
  if (!llvm::Intrinsic::isOverloaded(id)) {
    llvm::FunctionType *signature = llvm::Intrinsic::getType(context, id);
    SmallVector<llvm::Type *> declared(signature->params());
    declared.push_back(signature->getReturnType());
    for (auto [type, wanted] : llvm::zip(types, declared))
      type = reconcile(wanted, type);
    if (types.size() != declared.size() || llvm::is_contained(types, nullptr)) {
      std::string text;
      llvm::raw_string_ostream(text) << *signature;
      return refuse() << " has the type " << text;
    }
  }
  return types;
}

struct LowerIntrinsic : OpRewritePattern<IntrinsicOp> {
  LowerIntrinsic(MLIRContext *context, llvm::LLVMContext &llvmContext)
      : OpRewritePattern(context), llvmContext(llvmContext) {}

  LogicalResult matchAndRewrite(IntrinsicOp op,
                                PatternRewriter &rewriter) const override {
    FailureOr<SmallVector<Type>> types = getDeclaredTypes(op, llvmContext);
    if (failed(types))
      return rewriter.notifyMatchFailure(op, "LLVM has no such intrinsic");
    auto cast = [&](Value value, Type type) -> Value {
      // LLVM folds these into loads and stores of tiles, and through loops.
      bool toTile = isa<LLVM::LLVMX86AMXType>(type);
      if (!toTile && !isa<LLVM::LLVMX86AMXType>(value.getType()))
        return rewriter.createOrFold<LLVM::BitcastOp>(op.getLoc(), type, value);
      StringAttr name =
          rewriter.getStringAttr(toTile ? "llvm.x86.cast.vector.to.tile"
                                        : "llvm.x86.cast.tile.to.vector");
      return LLVM::CallIntrinsicOp::create(rewriter, op.getLoc(), type, name,
                                           ValueRange(value))
          .getResult(0);
    };
    SmallVector<Value> arguments;
    for (auto [argument, type] : llvm::zip(op.getArguments(), *types))
      arguments.push_back(cast(argument, type));
    auto call = LLVM::CallIntrinsicOp::create(
        rewriter, op.getLoc(), types->back(), op.getCalleeAttr(), arguments);
    rewriter.replaceOp(op, cast(call.getResult(0), op.getType()));
    return success();
  }

  llvm::LLVMContext &llvmContext;
};

struct LowerIntrinsics : impl::LowerIntrinsicsPassBase<LowerIntrinsics> {
  void runOnOperation() override {
    llvm::LLVMContext context;
    WalkResult checked = getOperation().walk([&](Operation *op) -> WalkResult {
      if (isa<MmaOp, LoadMatrixOp>(op))
        return emitError(op->getLoc())
               << "`" << op->getName() << "` runs only in a GPU's kernel";
      auto call = dyn_cast<IntrinsicOp>(op);
      return call ? LogicalResult(getDeclaredTypes(call, context)) : success();
    });
    if (checked.wasInterrupted())
      return signalPassFailure();
    walkPatterns<LowerIntrinsic>(getOperation(), context);
  }
};

} // namespace
} // namespace mlir::tir
