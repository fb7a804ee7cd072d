// The attribute of a block whose body an instruction replaces.

#ifndef TIR_IR_TENSORIZED_H
#define TIR_IR_TENSORIZED_H

#include "IR/Tir.h"

namespace mlir::tir {

/// The part of a buffer that one parameter of an instruction stands for.
struct Window {
  size_t access;
  ArrayRef<int64_t> axes, offsets;
};

struct Tensorized {
  StringAttr name;
  FlatSymbolRefAttr desc, impl;
  SmallVector<Window> windows;
};

/// Nothing if `attribute` is malformed.
std::optional<Tensorized> readTensorized(Attribute attribute);

} // namespace mlir::tir

#endif // TIR_IR_TENSORIZED_H
