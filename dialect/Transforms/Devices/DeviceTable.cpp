#include "Transforms/Devices/DeviceTable.h"
#include "Transforms/Devices/Passes.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::tir;

StringRef tir::getDeviceType(VirtualDeviceAttr device) {
  if (device.getType())
    return device.getType();
  return device.getTarget()
             ? device.getTarget().getValue().trim().split(' ').first
             : "";
}

std::string tir::describe(VirtualDeviceAttr device) {
  std::string kind =
      (device.getTarget() ? device.getTarget() : getDeviceType(device)).str();
  if (!device.getName()) {
    std::optional<int64_t> id = device.getId();
    return "`" + kind + (id ? ":" + std::to_string(*id) : "") + "`";
  }
  std::string name = "`" + device.getName().str() + "`";
  return kind.empty() ? name : name + " (" + kind + ")";
}

FailureOr<DeviceTable> DeviceTable::read(ModuleOp module) {
  DeviceTable table;
  llvm::StringSet<> names;
  for (auto device : module->getAttrOfType<ArrayAttr>(kDevicesAttr)
                         .getAsRange<VirtualDeviceAttr>()) {
    if (!device.getName() || getDeviceType(device).empty())
      return emitError(module.getLoc())
             << "each of a module's devices needs a name, and a type or a "
                "target";
    if (!names.insert(device.getName().getValue()).second)
      return emitError(module.getLoc())
             << "two devices are named `" << device.getName().getValue() << "`";
    table.devices.push_back(device);
  }
  return table;
}

VirtualDeviceAttr DeviceTable::resolve(VirtualDeviceAttr reference,
                                       Location loc) const {
  StringAttr name = reference.getName();
  StringRef type = getDeviceType(reference);
  // A name that no device has may be a type.
  if (name && type.empty() && llvm::none_of(devices, [&](auto device) {
        return device.getName() == name;
      }))
    type = std::exchange(name, nullptr);
  auto agree = [](auto wanted, auto own) { return !wanted || wanted == own; };
  auto fits = llvm::filter_to_vector(devices, [&](VirtualDeviceAttr device) {
    return agree(name, device.getName()) &&
           (type.empty() || type == getDeviceType(device)) &&
           agree(reference.getId(), device.getId()) &&
           agree(reference.getTarget(), device.getTarget()) &&
           (!device.getScope() ||
            agree(reference.getScope(), device.getScope()));
  });
  if (fits.size() == 1)
    return fits.front();
  auto list = [](ArrayRef<VirtualDeviceAttr> some) {
    return llvm::join(llvm::map_range(some, describe), ", ");
  };
  if (fits.empty())
    emitError(loc) << "no device is " << describe(reference)
                   << "; the devices are " << list(devices);
  else
    emitError(loc) << describe(reference) << " could be any of " << list(fits)
                   << "; name one";
  return nullptr;
}
