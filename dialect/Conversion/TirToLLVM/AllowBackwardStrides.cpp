// Lets an element lie before the first of its buffer.

#include "Conversion/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_ALLOWBACKWARDSTRIDESPASS
#include "Conversion/Passes.h.inc"

namespace {

struct AllowBackwardStrides
    : impl::AllowBackwardStridesPassBase<AllowBackwardStrides> {
  void runOnOperation() override {
    if (getOperation()->removeAttr(kBackwardAttr))
      getOperation().walk([](LLVM::GEPOp address) {
        address.setNoWrapFlags(
            bitEnumClear(address.getNoWrapFlags(), LLVM::GEPNoWrapFlags::nuw));
      });
  }
};

} // namespace
} // namespace mlir::tir
