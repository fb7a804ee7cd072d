#include "Conversion/TirToNVGPU/Lowerings.h"
#include "Analysis/Threads.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::tir;

Value tir::asWorkgroupMemory(OpBuilder &builder, Location loc, Value buffer) {
  MemRefType type = MemRefType::Builder(cast<MemRefType>(buffer.getType()))
                        .setMemorySpace(builder.getAttr<gpu::AddressSpaceAttr>(
                            gpu::AddressSpace::Workgroup));
  return memref::MemorySpaceCastOp::create(builder, loc, type, buffer);
}

Value tir::emitSharedAddress(OpBuilder &builder, Location loc, Value buffer,
                             Value index) {
  Value size = arith::ConstantIndexOp::create(
      builder, loc, getElementBytes(cast<MemRefType>(buffer.getType())));
  return builder.createOrFold<arith::AddIOp>(
      loc, memref::ExtractAlignedPointerAsIndexOp::create(builder, loc, buffer),
      builder.createOrFold<arith::MulIOp>(loc, index, size));
}

Value tir::emitSharedPointer(OpBuilder &builder, Location loc, Value buffer,
                             Value index) {
  Value address = arith::IndexCastOp::create(
      builder, loc, builder.getI32Type(),
      emitSharedAddress(builder, loc, buffer, index));
  return LLVM::IntToPtrOp::create(
      builder, loc,
      builder.getType<LLVM::LLVMPointerType>(
          static_cast<unsigned>(NVVM::NVVMMemorySpace::Shared)),
      address);
}

SmallVector<Value> tir::emitCoordinates(OpBuilder &builder, Location loc,
                                        ValueRange coordinates) {
  return llvm::map_to_vector(llvm::reverse(coordinates), [&](Value index) {
    return builder.createOrFold<arith::IndexCastOp>(loc, builder.getI32Type(),
                                                    index);
  });
}

Value tir::emitThreadNumber(OpBuilder &builder, Location loc,
                            Operation *kernel) {
  Value number = arith::ConstantIndexOp::create(builder, loc, 0);
  std::array<ForOp, 3> loops = getThreadLoops(kernel);
  for (ForOp loop : llvm::reverse(loops))
    if (loop)
      number = builder.createOrFold<arith::AddIOp>(
          loc,
          builder.createOrFold<arith::MulIOp>(loc, number, loop.getExtent()),
          loop.getInductionVar());
  return number;
}
