// Which bytes an array covers.

#ifndef TIR_RUNTIME_FOOTPRINT_H
#define TIR_RUNTIME_FOOTPRINT_H

#include <cstdint>

namespace tirbridge {

/// An array that is not empty.
struct Footprint {
  /// The first byte, and the one after the last.
  uintptr_t begin, end;
  int64_t elementBytes, rank;
  const int64_t *sizes;
  /// In elements. Null for a dense array.
  const int64_t *strides;
};

/// False if each stride steps over all that the smaller ones reach, as it does
/// in any slice or transpose of a dense array.
bool mayOverlapItself(const Footprint &array);

/// Whether a byte is in both arrays, or the search for one takes too long.
bool mayOverlap(const Footprint &lhs, const Footprint &rhs);

} // namespace tirbridge

#endif // TIR_RUNTIME_FOOTPRINT_H
