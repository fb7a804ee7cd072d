// Tells LLVM what holds for pointers, where upstream's conversions do not.

#include "Conversion/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_ANNOTATEPOINTERSPASS
#include "Conversion/Passes.h.inc"

namespace {

struct AnnotatePointers : impl::AnnotatePointersPassBase<AnnotatePointers> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<LLVM::LLVMFuncOp>())
      if (auto distinct = dyn_cast_or_null<DenseI64ArrayAttr>(
              function->removeAttr(kDistinctAttr)))
        for (int64_t at : distinct.asArrayRef())
          if (at >= 0 && at < function.getNumArguments() &&
              isa<LLVM::LLVMPointerType>(function.getArgumentTypes()[at]))
            function.setArgAttr(at, LLVM::LLVMDialect::getNoAliasAttrName(),
                                UnitAttr::get(&getContext()));
    if (getOperation()->removeAttr(kBackwardAttr))
      getOperation().walk([](LLVM::GEPOp address) {
        address.setNoWrapFlags(
            bitEnumClear(address.getNoWrapFlags(), LLVM::GEPNoWrapFlags::nuw));
      });
  }
};

} // namespace
} // namespace mlir::tir
