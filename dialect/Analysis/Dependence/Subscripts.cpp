// The element that an access touches, through views and in each lane.

#include "Analysis/Dependence/StatementInstance.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::tir;

bool StatementInstance::readThroughView(Element &element) {
  Operation *op = element.base.getDefiningOp();
  if (!op || op->getNumOperands() == 0 ||
      !isa<MemRefType>(op->getOperand(0).getType()))
    return false;
  Value source = op->getOperand(0);
  std::vector<Linear> indices(cast<MemRefType>(source.getType()).getRank());
  if (auto window = dyn_cast<memref::SubViewOp>(op)) {
    llvm::SmallBitVector dropped = window.getDroppedDims();
    auto own = element.indices.begin();
    for (auto [axis, offset, stride] :
         llvm::enumerate(window.getMixedOffsets(), window.getMixedStrides()))
      indices[axis] =
          read(offset) +
          (dropped[axis] ? 0 : unknowns.multiply(*own++, read(stride)));
  } else if (auto transpose = dyn_cast<memref::TransposeOp>(op)) {
    for (auto [axis, index] : llvm::enumerate(element.indices))
      indices[transpose.getPermutation().getDimPosition(axis)] = index;
  } else if (auto expand = dyn_cast<memref::ExpandShapeOp>(op)) {
    SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
    for (auto [axis, group] : llvm::enumerate(expand.getReassociationIndices()))
      for (int64_t part : group)
        indices[axis] = unknowns.multiply(indices[axis], read(sizes[part])) +
                        element.indices[part];
  } else if (auto collapse = dyn_cast<memref::CollapseShapeOp>(op)) {
    for (auto [index, group] :
         llvm::zip(element.indices, collapse.getReassociationIndices())) {
      Linear rest = index;
      for (int64_t part : llvm::reverse(llvm::drop_begin(group))) {
        indices[part] = unknowns.remainder(rest, readSize(source, part));
        rest = unknowns.divide(rest, readSize(source, part));
      }
      indices[group.front()] = rest;
    }
  } else if (isa<memref::CastOp, memref::MemorySpaceCastOp,
                 memref::AssumeAlignmentOp>(op)) {
    indices = element.indices;
  } else {
    return false;
  }
  element.base = source;
  element.indices = indices;
  return true;
}

/// Whether `access` is to a run of elements on the last axis. They are a region
/// that holds all that it touches, and perhaps more.
bool StatementInstance::locateLanes(const BufferAccess &access,
                                    Element &element) {
  auto place = [&](auto op) {
    VectorType lanes = op.getVectorType();
    if (lanes.getRank() != 1 || lanes.isScalable() || op.getIndices().empty() ||
        isa<VectorType>(op.getMemRefType().getElementType()))
      return false;
    for (Value subscript : op.getIndices())
      element.indices.push_back(read(subscript));
    Linear lane = unknowns.get({Unknown::Counter,
                                {&access, asKey(side)},
                                {},
                                {},
                                {0, lanes.getDimSize(0) - 1}});
    element.indices.back() = element.indices.back() + lane;
    element.isRegion = true;
    if constexpr (llvm::is_one_of<decltype(op), vector::MaskedLoadOp,
                                  vector::MaskedStoreOp>::value) {
      Value operand = op.getMask();
      if (auto mask = operand.getDefiningOp<vector::CreateMaskOp>())
        element.bounds = less(lane, read(mask->getOperand(0)));
      if (auto mask = operand.getDefiningOp<vector::ConstantMaskOp>())
        element.bounds = less(lane, mask.getMaskDimSizes().front());
    }
    return true;
  };
  return llvm::TypeSwitch<Operation *, bool>(access.op)
      .Case<vector::LoadOp, vector::StoreOp, vector::MaskedLoadOp,
            vector::MaskedStoreOp>(place)
      .Default(false);
}

Element StatementInstance::locate(const BufferAccess &access) {
  Element element{access.view, {}, false, {}};
  auto type = dyn_cast<MemRefType>(access.view.getType());
  if (std::optional<ValueRange> subscripts = getSubscripts(access.op)) {
    for (Value subscript : *subscripts)
      element.indices.push_back(read(subscript));
  } else if (type && !locateLanes(access, element)) {
    element.isRegion = true;
    for (unsigned axis = 0; axis < type.getRank(); ++axis) {
      Linear index = unknowns.get(
          {Unknown::Counter, {&access, asKey(side), asKey(axis + 1)}});
      element.indices.push_back(index);
      element.bounds = element.bounds & atMost(0, index) &
                       less(index, readSize(access.view, axis));
    }
  }
  while (type && readThroughView(element))
    ;
  if (element.base.getDefiningOp<memref::GetGlobalOp>())
    element.base = access.buffer;
  for (Linear &index : element.indices)
    index = unknowns.factorize(index);
  return element;
}
