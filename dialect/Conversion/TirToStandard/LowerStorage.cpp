// Puts every scope in ordinary memory, and each i1 in a byte.

#include "Conversion/Passes.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERSTORAGEPASS
#include "Conversion/Passes.h.inc"

namespace {

/// Whether `op` is an atomic that does to a byte what it does to a bit.
bool isLogical(Operation *op) {
  using Kind = arith::AtomicRMWKind;
  auto atomic = dyn_cast<memref::AtomicRMWOp>(op);
  return atomic &&
         llvm::is_contained({Kind::assign, Kind::andi, Kind::ori, Kind::xori},
                            atomic.getKind());
}

/// Refuses an access to elements narrower than a byte, unless it is a scalar
/// access to `i1`. Those to `i4` are left to --tir-pack-nibbles.
WalkResult checkElements(Operation *op) {
  if (!hasEffect<MemoryEffects::Read>(op) &&
      !hasEffect<MemoryEffects::Write>(op))
    return WalkResult::advance();
  for (Type type : op->getOperandTypes()) {
    auto buffer = dyn_cast<MemRefType>(type);
    Type element = buffer ? buffer.getElementType() : nullptr;
    if (!element || !element.isIntOrFloat() ||
        element.getIntOrFloatBitWidth() >= 8 || element.isSignlessInteger(4) ||
        (element.isSignlessInteger(1) &&
         (isa<memref::LoadOp, memref::StoreOp, memref::CopyOp>(op) ||
          isLogical(op))))
      continue;
    return emitError(op->getLoc())
           << "`" << op->getName() << "` cannot access elements of type "
           << element << ", which are narrower than a byte";
  }
  return WalkResult::advance();
}

/// Upstream would call a library of its own to copy between strided buffers.
void expandCopy(memref::CopyOp copy) {
  auto isStrided = [](Type type) {
    auto buffer = dyn_cast<MemRefType>(type);
    return buffer && !buffer.getLayout().isIdentity();
  };
  auto module = copy->getParentOfType<ModuleOp>();
  bool isForDevice = module && module->hasAttr("gpu.container_module") &&
                     copy->getParentOfType<func::FuncOp>();
  if (llvm::none_of(copy->getOperandTypes(), isStrided) ||
      !llvm::all_of(copy->getOperandTypes(), llvm::IsaPred<MemRefType>) ||
      isForDevice)
    return;
  OpBuilder builder(copy);
  Location loc = copy.getLoc();
  SmallVector<Value> sizes = getValueOrCreateConstantIndexOp(
      builder, loc, memref::getMixedSizes(builder, loc, copy.getSource()));
  SmallVector<Value> zeros(sizes.size(),
                           arith::ConstantIndexOp::create(builder, loc, 0));
  SmallVector<Value> ones(sizes.size(),
                          arith::ConstantIndexOp::create(builder, loc, 1));
  scf::buildLoopNest(
      builder, loc, zeros, sizes, ones,
      [&](OpBuilder &inner, Location, ValueRange at) {
        Value element =
            memref::LoadOp::create(inner, loc, copy.getSource(), at);
        memref::StoreOp::create(inner, loc, element, copy.getTarget(), at);
      });
  copy.erase();
}

/// LLVM packs a vector of `i1` into bits, but arrays hold a byte for each.
struct LowerStorage : impl::LowerStoragePassBase<LowerStorage> {
  void runOnOperation() override {
    if (getOperation()->walk(checkElements).wasInterrupted())
      return signalPassFailure();

    getOperation()->walk(expandCopy);

    AttrTypeReplacer replacer;
    replacer.addReplacement([](MemRefType type) -> Type {
      MemRefType::Builder lowered(type);
      if (isa_and_nonnull<ScopeAttr>(type.getMemorySpace()))
        lowered.setMemorySpace(nullptr);
      if (type.getElementType().isInteger(1))
        lowered.setElementType(IntegerType::get(type.getContext(), 8));
      return MemRefType(lowered);
    });
    replacer.recursivelyReplaceElementsIn(getOperation(), /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);

    IRRewriter rewriter(&getContext());
    Type byte = rewriter.getI8Type();
    getOperation()->walk([&](Operation *op) {
      auto global = dyn_cast<memref::GlobalOp>(op);
      auto bits = dyn_cast_or_null<DenseIntElementsAttr>(
          global ? global.getInitialValueAttr() : nullptr);
      if (bits && bits.getElementType().isInteger(1))
        global.setInitialValueAttr(
            bits.mapValues(byte, [](const APInt &bit) { return bit.zext(8); }));
      // A resource has a byte for each already.
      auto blob = dyn_cast_or_null<DenseResourceElementsAttr>(
          global ? global.getInitialValueAttr() : nullptr);
      if (blob && blob.getElementType().isInteger(1))
        global.setInitialValueAttr(DenseResourceElementsAttr::get(
            blob.getType().clone(byte), blob.getRawHandle()));
      if (isa<memref::StoreOp, memref::AtomicRMWOp>(op) &&
          op->getOperand(0).getType().isInteger(1)) {
        rewriter.setInsertionPoint(op);
        op->setOperand(0, arith::ExtUIOp::create(rewriter, op->getLoc(), byte,
                                                 op->getOperand(0)));
      }
      if (isa<memref::LoadOp, memref::AtomicRMWOp>(op) &&
          op->getResult(0).getType().isInteger(1)) {
        Value load = op->getResult(0);
        rewriter.setInsertionPointAfter(op);
        load.setType(byte);
        Value zero =
            arith::ConstantIntOp::create(rewriter, op->getLoc(), byte, 0);
        auto truth = arith::CmpIOp::create(
            rewriter, op->getLoc(), arith::CmpIPredicate::ne, load, zero);
        rewriter.replaceAllUsesExcept(load, truth, truth);
      }
    });
  }
};

} // namespace
} // namespace mlir::tir
