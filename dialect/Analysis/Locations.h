// Source locations in the messages that a running kernel gives.

#ifndef TIR_ANALYSIS_LOCATIONS_H
#define TIR_ANALYSIS_LOCATIONS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Location.h"

namespace mlir::tir {

/// As in " at scan.py:14", or empty.
inline std::string describePlace(Location loc) {
  auto place = loc->findInstanceOf<FileLineColLoc>();
  if (!place)
    return "";
  return (" at " + place.getFilename().getValue() + ":" +
          Twine(place.getLine()))
      .str();
}

} // namespace mlir::tir

#endif // TIR_ANALYSIS_LOCATIONS_H
