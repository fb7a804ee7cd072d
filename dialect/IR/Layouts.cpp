#include "IR/Layouts.h"

#include "mlir/IR/DialectImplementation.h"

using namespace mlir;
using namespace mlir::tir;

using ErrorSource = function_ref<InFlightDiagnostic()>;

constexpr unsigned kHighestRank = 64;
constexpr int kMostMapTerms = 1000;
/// Keeps the coefficients of a flattened expression far from overflow.
constexpr uint64_t kLargestWeight = uint64_t(1) << 48;

/// A bound on the numbers in `expr`, once it is multiplied out. None if it is
/// not affine, or has more than `terms`.
static std::optional<uint64_t> weigh(AffineExpr expr, int &terms) {
  if (--terms < 0)
    return std::nullopt;
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return std::max<uint64_t>(llvm::AbsoluteValue(constant.getValue()), 1);
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  if (!binary)
    return 1;
  std::optional<uint64_t> lhs = weigh(binary.getLHS(), terms);
  std::optional<uint64_t> rhs = weigh(binary.getRHS(), terms);
  if (!lhs || !rhs)
    return std::nullopt;
  if (expr.getKind() == AffineExprKind::Add)
    return llvm::SaturatingAdd(*lhs, *rhs);
  auto constant = dyn_cast<AffineConstantExpr>(binary.getRHS());
  if (constant && expr.getKind() == AffineExprKind::Mul)
    return llvm::SaturatingMultiply(*lhs, *rhs);
  if (constant && constant.getValue() > 0)
    return std::max(*lhs, *rhs);
  return std::nullopt;
}

static LogicalResult verifySeparators(ErrorSource emitError,
                                      ArrayRef<int64_t> separators,
                                      int64_t rank) {
  int64_t last = 0;
  for (int64_t separator : separators) {
    if (separator <= last || separator >= rank)
      return emitError() << "separators must rise, and lie between the " << rank
                         << " axes";
    last = separator;
  }
  return success();
}

LogicalResult IndexMapAttr::verify(ErrorSource emitError, AffineMap map,
                                   ArrayRef<int64_t> separators) {
  if (map.getNumSymbols() > 0)
    return emitError() << "an index map has no symbols";
  if (std::max(map.getNumDims(), map.getNumResults()) > kHighestRank)
    return emitError() << "an index map has at most " << kHighestRank
                       << " axes";
  int terms = kMostMapTerms;
  for (AffineExpr result : map.getResults()) {
    std::optional<uint64_t> weight = weigh(result, terms);
    if (terms < 0)
      return emitError() << "an index map has at most " << kMostMapTerms
                         << " terms";
    if (!weight)
      return emitError() << "an index map divides only by positive constants";
    if (*weight > kLargestWeight)
      return emitError() << "the numbers of an index map must stay below 2^48";
  }
  return verifySeparators(emitError, separators, map.getNumResults());
}

Attribute IndexMapAttr::parse(AsmParser &parser, Type) {
  SMLoc start = parser.getCurrentLocation();
  AffineMap map;
  SmallVector<int64_t> separators;
  auto parseOne = [&] {
    return parser.parseInteger(separators.emplace_back());
  };
  if (parser.parseLess() || parser.parseAffineMap(map))
    return {};
  if (succeeded(parser.parseOptionalComma()) &&
      (parser.parseKeyword("separators") || parser.parseEqual() ||
       parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseOne)))
    return {};
  if (parser.parseGreater())
    return {};
  return parser.getChecked<IndexMapAttr>(start, parser.getContext(), map,
                                         ArrayRef(separators));
}

void IndexMapAttr::print(AsmPrinter &printer) const {
  printer.getStream() << '<' << getMap();
  if (!getSeparators().empty())
    printer << ", separators = [" << getSeparators() << ']';
  printer << '>';
}

static bool isRecord(Attribute attribute) {
  auto record = dyn_cast<DictionaryAttr>(attribute);
  if (!record)
    return false;
  auto map = record.getAs<IndexMapAttr>("map");
  auto shape = record.getAs<DenseI64ArrayAttr>("shape");
  Attribute pad = record.get("pad_value");
  return map && shape && shape.size() == map.getMap().getNumDims() &&
         (!pad || isa<IntegerAttr, FloatAttr, IndexMapAttr>(pad));
}

LogicalResult tir::verifyLayoutAttribute(Operation *op,
                                         NamedAttribute attribute, Type type) {
  auto emitError = [&] {
    return op->emitError() << attribute.getName() << ": ";
  };
  auto buffer = dyn_cast_or_null<MemRefType>(type);
  if (!buffer)
    return emitError() << "it belongs on a buffer parameter or a tir.alloc";
  if (attribute.getName() == kPackedAttr) {
    auto records = dyn_cast<ArrayAttr>(attribute.getValue());
    if (!records || records.empty() || !llvm::all_of(records, isRecord))
      return emitError() << "expected a list of {map, shape, pad_value}";
    return success();
  }
  if (!buffer.getLayout().isIdentity())
    return emitError() << "the buffer already has strides";
  if (attribute.getName() == kSeparatorsAttr) {
    auto separators = dyn_cast<DenseI64ArrayAttr>(attribute.getValue());
    if (!separators)
      return emitError() << "expected an array of i64";
    return verifySeparators(emitError, separators, buffer.getRank());
  }
  auto map = dyn_cast<IndexMapAttr>(attribute.getValue());
  if (!map)
    return emitError() << "expected a #tir.index_map";
  if (map.getMap().getNumDims() != buffer.getRank())
    return emitError() << "the map takes " << map.getMap().getNumDims()
                       << " indices, but the buffer has rank "
                       << buffer.getRank();
  return success();
}
