// The virtual devices of a module, and references to them.

#ifndef TIR_TRANSFORMS_DEVICES_DEVICETABLE_H
#define TIR_TRANSFORMS_DEVICES_DEVICETABLE_H

#include "IR/Tir.h"

namespace mlir::tir {

/// `cpu`, `cuda` or `gpusim`, or nothing if `device` does not say.
StringRef getDeviceType(VirtualDeviceAttr device);

/// Such as "`big` (cpu -mcpu=haswell)".
std::string describe(VirtualDeviceAttr device);

class DeviceTable {
public:
  /// Fails with an error unless each device has a type, and a name of its own.
  static FailureOr<DeviceTable> read(ModuleOp module);

  VirtualDeviceAttr getDefault() const { return devices.front(); }

  /// The one device that `reference` fits, or else null and an error at `loc`.
  VirtualDeviceAttr resolve(VirtualDeviceAttr reference, Location loc) const;

private:
  SmallVector<VirtualDeviceAttr> devices;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_DEVICES_DEVICETABLE_H
