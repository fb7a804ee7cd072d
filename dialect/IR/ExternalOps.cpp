// The effects and the verifiers of external calls, inline PTX and printing.

#include "IR/Tir.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::tir;

using EffectList = SmallVectorImpl<MemoryEffects::EffectInstance>;

template <typename Op>
static void listForeignEffects(Op op, EffectList &effects) {
  auto access = op.getAccess().template getAsValueRange<StringAttr>();
  auto next = access.begin();
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()) || next == access.end())
      continue;
    StringRef mode = *next++;
    // It need not write every element, so the old ones still matter.
    effects.emplace_back(MemoryEffects::Read::get(), &operand);
    if (mode != "r")
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
  }
  if (!op.getIsPure())
    effects.emplace_back(MemoryEffects::Write::get());
}

void CallExternOp::getEffects(EffectList &effects) {
  listForeignEffects(*this, effects);
}

void InlinePtxOp::getEffects(EffectList &effects) {
  listForeignEffects(*this, effects);
}

/// Gives the number of values that are passed, with each pointer as one.
template <typename Op>
static FailureOr<unsigned> verifyForeign(Op op,
                                         function_ref<bool(Type)> isPassed) {
  SmallVector<Type> types(op.getArguments().getTypes());
  unsigned buffers = 0;
  for (size_t at = 0; at < types.size(); ++at) {
    auto buffer = dyn_cast<MemRefType>(types[at]);
    if (buffer ? getElementBits(buffer) == 4 : !isPassed(types[at]))
      return op.emitError() << "cannot pass a value of type " << types[at];
    if (buffer && (++at == types.size() || !types[at].isIndex()))
      return op.emitOpError("needs an index after each buffer");
    buffers += buffer != nullptr;
  }
  auto isMode = [](StringRef mode) {
    return mode == "r" || mode == "w" || mode == "rw";
  };
  if (op.getAccess().size() != buffers ||
      !llvm::all_of(op.getAccess().template getAsValueRange<StringAttr>(),
                    isMode))
    return op.emitOpError("needs the access r, w or rw for each buffer");
  return static_cast<unsigned>(types.size()) - buffers;
}

static bool isPlainNumber(Type type) {
  return type.isF16() || type.isBF16() || type.isF32() || type.isF64() ||
         (type.isSignlessInteger() &&
          llvm::is_contained({8U, 16U, 32U, 64U}, getElementBits(type)));
}

LogicalResult CallExternOp::verify() {
  StringRef name = getCallee();
  if (name.empty() || llvm::isDigit(name[0]) ||
      !llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; }))
    return emitError() << getCalleeAttr() << " is not the name of a C function";
  if (getResult() && !isPlainNumber(getResult().getType()))
    return emitError() << "cannot return a value of type "
                       << getResult().getType();
  return verifyForeign(*this, isPlainNumber);
}

unsigned tir::countPtxRegisters(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  Type element = vector ? vector.getElementType() : type;
  if (!isPlainNumber(element) ||
      (vector && (vector.getRank() != 1 || vector.isScalable())))
    return 0;
  int64_t lanes = vector ? vector.getNumElements() : 1;
  if (vector && lanes * getElementBits(type) == 32)
    return 1;
  return getElementBits(type) >= 16 ? lanes : 0;
}

LogicalResult InlinePtxOp::verify() {
  unsigned results = getResult() ? countPtxRegisters(getResult().getType()) : 0;
  if (getResult() && results == 0)
    return emitError() << "no register of PTX holds a value of type "
                       << getResult().getType();
  FailureOr<unsigned> operands = verifyForeign(*this, [](Type type) {
    return countPtxRegisters(type) == 1 &&
           (!isa<VectorType>(type) || getElementBits(type) <= 32);
  });
  if (failed(operands))
    return failure();
  if (!llvm::all_of(getCallee(), [](char c) {
        return llvm::isPrint(c) || llvm::isSpace(c);
      }))
    return emitError("PTX is plain ASCII text");
  for (StringRef rest = getCallee(); rest.contains('%');) {
    rest = rest.split('%').second;
    StringRef digits = rest.take_while(llvm::isDigit);
    unsigned number = 0;
    if (!digits.empty() &&
        (digits.getAsInteger(10, number) || number >= results + *operands))
      return emitError() << "the PTX uses %" << digits << ", but its result "
                         << "and operands have only " << results + *operands
                         << " registers";
    rest.consume_front("%");
  }
  return success();
}

LogicalResult PrintOp::verify() {
  constexpr size_t kMostValues = 32;
  if (getTexts().size() != getValues().size() + 1)
    return emitOpError("needs one more text than it has values");
  if (getValues().size() > kMostValues)
    return emitError() << "one print takes at most " << kMostValues
                       << " values";
  for (StringRef text : getTexts().getAsValueRange<StringAttr>())
    if (text.contains('\0'))
      return emitError("a zero character cannot be printed");
  for (Type type : getValues().getTypes())
    if (getElementBits(type) > 64)
      return emitError() << "cannot print a value of type " << type;
  if (!getFormats())
    return success();
  if (getFormats()->size() != getValues().size())
    return emitOpError("needs one format for each value");
  for (auto [format, type] :
       llvm::zip(getFormats()->getAsValueRange<StringAttr>(),
                 getValues().getTypes())) {
    StringRef letters = isa<FloatType>(type) ? "eEfgG" : "cdiouxX";
    llvm::Regex field(
        ("^%[-+ #0]*[0-9]{0,3}([.][0-9]{0,3})?[" + letters + "]$").str());
    if (!field.match(format))
      return emitError() << "`" << format << "` cannot print a value of type "
                         << type;
  }
  return success();
}
