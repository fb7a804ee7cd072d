// Has kernels take their tensor maps by value, and aligns their shared memory.

#include "Conversion/Passes.h"
#include "Transforms/Gpu/Limits.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_PASSTENSORMAPSPASS
#include "Conversion/Passes.h.inc"

namespace {

bool isTensorMap(OpOperand &use) {
  using Load = NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp;
  using Store = NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp;
  if (auto load = dyn_cast<Load>(use.getOwner()))
    return load.getTmaDescriptor() == use.get();
  auto store = dyn_cast<Store>(use.getOwner());
  return store && store.getTmaDescriptor() == use.get();
}

struct PassTensorMaps : impl::PassTensorMapsPassBase<PassTensorMaps> {
  void runOnOperation() override {
    Builder builder(&getContext());
    Type map = LLVM::LLVMArrayType::get(builder.getI8Type(), kTensorMapBytes);
    bool hasMaps = false;
    for (auto kernel : getOperation().getOps<LLVM::LLVMFuncOp>())
      for (BlockArgument argument : kernel.getArguments()) {
        if (llvm::none_of(argument.getUses(), isTensorMap))
          continue;
        hasMaps = true;
        unsigned at = argument.getArgNumber();
        kernel.setArgAttr(at, "llvm.byval", TypeAttr::get(map));
        kernel.setArgAttr(at, "llvm.align",
                          builder.getI64IntegerAttr(kTensorMapAlignment));
        kernel.setArgAttr(at, "nvvm.grid_constant", builder.getUnitAttr());
      }
    if (!hasMaps &&
        !holdsOp(getOperation(), llvm::IsaPred<NVVM::WgmmaFenceAlignedOp>))
      return;
    // The hardware swizzles by the bits of an address.
    for (auto global : getOperation().getOps<LLVM::GlobalOp>())
      if (global.getSymName().starts_with("__dynamic_shmem"))
        global.setAlignment(kSwizzleAlignment);
  }
};

} // namespace
} // namespace mlir::tir
