// Registration of the dialect, and the verifiers of its attributes.

#include "IR/Layouts.h"
#include "IR/Tensorized.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::tir;

#include "IR/TirDialect.cpp.inc"
#include "IR/TirEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "IR/TirAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "IR/TirTypes.cpp.inc"

#define GET_OP_CLASSES
#include "IR/TirOps.cpp.inc"

void TirDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "IR/TirAttrs.cpp.inc"
      >();
  addTypes<TokenType>();
  addOperations<
#define GET_OP_LIST
#include "IR/TirOps.cpp.inc"
      >();
}

Operation *TirDialect::materializeConstant(OpBuilder &builder, Attribute value,
                                           Type type, Location loc) {
  return arith::ConstantOp::materialize(builder, value, type, loc);
}

template <typename Expected>
static LogicalResult expect(Operation *op, NamedAttribute attribute,
                            StringRef what) {
  if (isa<Expected>(attribute.getValue()))
    return success();
  return op->emitError() << attribute.getName() << " must be " << what;
}

static bool describesLayout(StringRef name) {
  return name == kLayoutAttr || name == kSeparatorsAttr;
}

LogicalResult TirDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  StringRef name = attribute.getName();
  if (describesLayout(name)) {
    // Attributes are verified before their op is.
    bool isScratch = isa<AllocOp>(op) && op->getNumResults() == 1;
    return verifyLayoutAttribute(op, attribute,
                                 isScratch ? op->getResultTypes()[0] : Type());
  }
  if (name == kTensorizedAttr) {
    if (isa<BlockOp>(op) && readTensorized(attribute.getValue()))
      return success();
    return op->emitError() << attribute.getName()
                           << " must be on a block, and have a name, a desc, "
                              "an impl and windows";
  }
  if (name == kNameAttr)
    return expect<StringAttr>(op, attribute, "a string");
  if (name == kDeviceAttr)
    return expect<VirtualDeviceAttr>(op, attribute, "a #tir.virtual_device");
  if (name == kDevicesAttr) {
    auto list = dyn_cast<ArrayAttr>(attribute.getValue());
    if (list && !list.empty() &&
        llvm::all_of(list, llvm::IsaPred<VirtualDeviceAttr>))
      return success();
    return op->emitError() << attribute.getName()
                           << " must list at least one #tir.virtual_device";
  }
  if (name == kRequestAttr)
    return expect<ArrayAttr>(op, attribute, "an array");
  if (name == kFuncAttrsAttr || name == kAnswerAttr)
    return expect<DictionaryAttr>(op, attribute, "a dictionary");
  if (name == kSwizzleAttr) {
    auto bytes = dyn_cast<IntegerAttr>(attribute.getValue());
    if (bytes && llvm::is_contained({32U, 64U, 128U},
                                    bytes.getValue().getLimitedValue()))
      return success();
    return op->emitError() << attribute.getName() << " must be 32, 64 or 128";
  }
  if (name == kIdAttr || name == kSlotsAttr || name == kClusterAttr ||
      name == kRegistersAttr || name == kVectorBitsAttr)
    return expect<IntegerAttr>(op, attribute, "an integer");
  if (name == kShapeAttr || name == kExecutorAttr || name == kDistinctAttr)
    return expect<DenseI64ArrayAttr>(op, attribute, "an array of i64");
  if (llvm::is_contained<StringRef>(
          {kLaunchAttr, kExplicitAttr, kSynchronizedAttr, kAsyncAttr, kHostAttr,
           kPartialAttr, kOverwritesAttr, kStageAttr, kAtomicAttr, kUniformAttr,
           kSimtAttr, kEqualStoresAttr, kBackwardAttr, kTensorLoadAttr,
           kTensorStoreAttr, kPreambleAttr},
          name))
    return expect<UnitAttr>(op, attribute, "a unit attribute");
  if (name != kVersionAttr)
    return op->emitError() << "unknown attribute " << attribute.getName();

  auto version = dyn_cast<IntegerAttr>(attribute.getValue());
  uint64_t number = version ? version.getValue().getLimitedValue() : 0;
  if (number < 1 || number > kFormatVersion)
    return emitError(op->getLoc())
           << "the module has format version " << attribute.getValue()
           << ", but this tirbridge reads up to version " << kFormatVersion;
  return success();
}

LogicalResult TirDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned position,
                                                   NamedAttribute attribute) {
  if (attribute.getName() == kNameAttr)
    return expect<StringAttr>(op, attribute, "a string");
  if (attribute.getName() == kShapeAttr || attribute.getName() == kInPlaceAttr)
    return expect<DenseI64ArrayAttr>(op, attribute, "an array of i64");
  if (attribute.getName() == kExecutorAttr)
    return expect<IntegerAttr>(op, attribute, "an integer");
  if (attribute.getName() == kDeviceAttr)
    return expect<VirtualDeviceAttr>(op, attribute, "a #tir.virtual_device");
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (function && (describesLayout(attribute.getName()) ||
                   attribute.getName() == kPackedAttr))
    return verifyLayoutAttribute(op, attribute,
                                 function.getArgumentTypes()[position]);
  if (!function || attribute.getName() != kUnsignedAttr)
    return op->emitError() << "unknown attribute " << attribute.getName();
  Type element = getElementTypeOrSelf(function.getArgumentTypes()[position]);
  if (!element.isSignlessInteger())
    return op->emitError() << "only an integer parameter can be unsigned";
  return expect<UnitAttr>(op, attribute, "a unit attribute");
}

LogicalResult ScopeAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                StringRef value) {
  static constexpr StringLiteral kMemories[] = {"global", "shared", "local",
                                                "warp",   "wmma",   "mma"};
  if (llvm::is_contained(kMemories, value.split('.').first))
    return success();
  return emitError() << "unknown scope \"" << value << "\"; expected one of "
                     << llvm::join(ArrayRef(kMemories), ", ");
}
