// What each op of a function reads and writes.

#ifndef TIR_ANALYSIS_DEPENDENCE_ACCESSES_H
#define TIR_ANALYSIS_DEPENDENCE_ACCESSES_H

#include "IR/Tir.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::tir {

struct BufferAccess {
  Operation *op;
  /// The operand, and the buffer that it is a view of.
  Value view, buffer;
  bool isWrite, isAtomic;
  /// Rises through the text.
  unsigned position;
};

using AccessList = SmallVector<const BufferAccess *>;

/// Holds until the function changes. An op that does not state its effects may
/// read and write all of each buffer that it is given.
class Accesses {
public:
  explicit Accesses(Operation *function);

  /// The accesses in `root` that may reach `buffer`, in the order of the text.
  AccessList find(Value buffer, Operation *root) const;
  /// The buffers that `root` writes.
  SmallVector<Value> getWritten(Operation *root) const;
  /// The outermost op around `load` that leaves its buffer alone, or `load`.
  Operation *getSpan(Operation *load) const;
  unsigned getPosition(Operation *op) const { return ranges.at(op).first; }

private:
  Value identify(Value view);
  ArrayRef<BufferAccess> within(Operation *root) const;

  std::vector<BufferAccess> all;
  /// For each op, the part of `all` that lies in it.
  DenseMap<Operation *, std::pair<unsigned, unsigned>> ranges;
  /// Stands for all the `memref.get_global`s of one name.
  DenseMap<Attribute, Value> globals;
};

/// The subscripts of an op that touches one element.
std::optional<ValueRange> getSubscripts(Operation *op);

inline AccessList getWrites(const AccessList &accesses) {
  AccessList writes(accesses);
  llvm::erase_if(writes, [](auto *access) { return !access->isWrite; });
  return writes;
}

} // namespace mlir::tir

#endif // TIR_ANALYSIS_DEPENDENCE_ACCESSES_H
