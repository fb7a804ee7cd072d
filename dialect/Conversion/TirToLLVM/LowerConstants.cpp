// Aligns constant globals, and hands the large ones to LLVM as bytes.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERCONSTANTSPASS
#include "Conversion/Passes.h.inc"

namespace {

/// A cache line, and the widest vector.
constexpr uint64_t kConstantAlignment = 64;

/// Whether memory holds the elements of `type` just as an attribute does.
bool isStoredRaw(MemRefType type) {
  Type element = type.getElementType();
  return type.getLayout().isIdentity() && !type.getMemorySpace() &&
         (element.isIndex() ||
          (element.isIntOrFloat() &&
           llvm::is_contained({8U, 16U, 32U, 64U},
                              element.getIntOrFloatBitWidth())));
}

/// `contents`, whose raw data is `data`, as the bytes of `flat`.
Attribute toBytes(Attribute contents, ArrayRef<char> data, ShapedType flat) {
  if (auto resource = dyn_cast<DenseResourceElementsAttr>(contents))
    return DenseResourceElementsAttr::get(flat, resource.getRawHandle());
  if (!isa<SplatElementsAttr>(contents))
    return DenseElementsAttr::getFromRawBuffer(flat, data);
  std::vector<char> repeated(flat.getNumElements());
  for (size_t at = 0; at < repeated.size(); at += data.size())
    llvm::copy(data, repeated.data() + at);
  return DenseElementsAttr::getFromRawBuffer(flat, repeated);
}

struct LowerConstants : impl::LowerConstantsPassBase<LowerConstants> {
  using LowerConstantsPassBase::LowerConstantsPassBase;

  LogicalResult lower(memref::GlobalOp global) {
    Attribute contents = global.getConstantInitValue();
    if (!contents)
      return success();
    global.setAlignment(
        std::max(global.getAlignment().value_or(1), kConstantAlignment));
    MemRefType type = global.getType();
    if (!isStoredRaw(type))
      return success();

    int64_t bytes = type.getNumElements() * getElementBytes(type);
    std::optional<ArrayRef<char>> data = getRawData(contents);
    if (isa<DenseResourceElementsAttr>(contents)) {
      int64_t held = data ? static_cast<int64_t>(data->size()) : 0;
      if (!data || held != bytes)
        return emitError(global.getLoc())
               << "`" << global.getSymName().rsplit(".local").first
               << "` needs " << bytes << " bytes, but its resource has "
               << held;
    } else if (!data || bytes < leastBytes ||
               (isa<SplatElementsAttr>(contents) && llvm::all_equal(*data))) {
      // LLVM emits a repeated byte at once.
      return success();
    }

    Type byte = IntegerType::get(&getContext(), 8);
    global.setInitialValueAttr(
        toBytes(contents, *data, RankedTensorType::get({bytes}, byte)));
    global.setType(MemRefType::get({bytes}, byte));
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    for (auto global : module.getOps<memref::GlobalOp>())
      if (failed(lower(global)))
        return signalPassFailure();

    SymbolTableCollection symbols;
    module.walk([&](memref::GetGlobalOp read) {
      auto global = symbols.lookupNearestSymbolFrom<memref::GlobalOp>(
          read, read.getNameAttr());
      if (global.getType() == read.getType())
        return;
      ImplicitLocOpBuilder builder(read.getLoc(), read);
      Value bytes = memref::GetGlobalOp::create(builder, global.getType(),
                                                read.getNameAttr());
      Value start = arith::ConstantIndexOp::create(builder, 0);
      Value view = memref::ViewOp::create(builder, read.getType(), bytes, start,
                                          ValueRange());
      read.replaceAllUsesWith(view);
      read.erase();
    });
  }
};

} // namespace
} // namespace mlir::tir
