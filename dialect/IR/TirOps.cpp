// Verifiers, folders and accessors of the ops.

#include "IR/Tir.h"

#include "mlir/Dialect/CommonFolders.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::tir;

static LogicalResult verifyThreadTag(Operation *op, StringRef tag) {
  auto [family, axis] = tag.split('.');
  if (llvm::is_contained<StringRef>({"blockIdx", "threadIdx", "vthread"},
                                    family) &&
      llvm::is_contained<StringRef>({"x", "y", "z"}, axis))
    return success();
  return op->emitOpError() << "has the unknown thread tag \"" << tag
                           << "\"; expected blockIdx, threadIdx or vthread, "
                              "followed by .x, .y or .z";
}

static LogicalResult verifyLoopVariable(Operation *op, Type type) {
  Block &body = op->getRegion(0).front();
  if (body.getNumArguments() != 1 || body.getArgument(0).getType() != type)
    return op->emitOpError() << "needs one loop variable, of type " << type;
  if (!type.isIndex() &&
      (type.getIntOrFloatBitWidth() < 2 || type.getIntOrFloatBitWidth() > 64))
    return op->emitOpError() << "needs a loop variable of 2 to 64 bits";
  return success();
}

static LogicalResult verifySizeCount(Operation *op, MemRefType type,
                                     ValueRange sizes) {
  if (type.getNumDynamicDims() == sizes.size())
    return success();
  return op->emitOpError() << "needs " << type.getNumDynamicDims()
                           << " dynamic sizes, but has " << sizes.size();
}

LogicalResult ForOp::verify() {
  if (failed(verifyLoopVariable(*this, getMin().getType())))
    return failure();
  if (getConstantIntValue(getStep()).value_or(1) <= 0)
    return emitOpError("needs a positive step");
  bool bound = getKind() == ForKind::ThreadBinding;
  if (bound && !getThread())
    return emitOpError("of kind thread_binding needs a thread tag");
  if (!bound && getThread())
    return emitOpError() << "of kind " << stringifyForKind(getKind())
                         << " cannot have a thread tag";
  return bound ? verifyThreadTag(*this, *getThread()) : success();
}

bool ForOp::isNormalized() {
  return getMin().getType().isIndex() && matchPattern(getMin(), m_Zero()) &&
         matchPattern(getStep(), m_One());
}

ForOp ForOp::getOwnerOf(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument ? dyn_cast<ForOp>(argument.getOwner()->getParentOp())
                  : ForOp();
}

LogicalResult LaunchThreadOp::verify() {
  if (failed(verifyLoopVariable(*this, getExtent().getType())))
    return failure();
  return verifyThreadTag(*this, getThread());
}

LogicalResult BlockOp::verify() {
  size_t count = getBody()->getNumArguments();
  if (!llvm::all_equal({count, getMins().size(), getExtents().size(),
                        getBindings().size(), getIterKinds().size(),
                        getIterNames().size()}))
    return emitOpError("needs a kind, a name, a minimum, an extent and a "
                       "binding for each iterator");
  if (!llvm::all_of(getBody()->getArgumentTypes(), llvm::IsaPred<IndexType>))
    return emitOpError("needs iterators of type index");
  return success();
}

LogicalResult InitOp::verify() {
  for (Operation *op = (*this)->getPrevNode(); op; op = op->getPrevNode()) {
    if (!holdsOp(op, [](Operation *nested) {
          return isa<InitOp>(nested) || hasEffect<MemoryEffects::Write>(nested);
        }))
      continue;
    InFlightDiagnostic error =
        emitOpError("must come before every other statement of its block");
    error.attachNote(op->getLoc()) << "this one comes first";
    return error;
  }
  return success();
}

/// Passes take different indices to be different elements.
static LogicalResult verifyStrides(AllocOp alloc) {
  MemRefType type = alloc.getType();
  auto layout = dyn_cast<StridedLayoutAttr>(type.getLayout());
  if (!layout || !layout.hasStaticLayout() || !type.hasStaticShape())
    return alloc.emitOpError("needs the identity layout, or constant strides "
                             "and a constant shape");
  if (alloc.getAlign())
    return alloc.emitOpError("cannot have both strides and `align`");
  SmallVector<std::pair<int64_t, int64_t>> axes;
  for (auto [stride, size] : llvm::zip(layout.getStrides(), type.getShape()))
    axes.emplace_back(stride, size);
  llvm::sort(axes);
  if (layout.getOffset() < 0 || (!axes.empty() && axes.front().first < 0))
    return alloc.emitOpError("cannot have a negative stride or offset");
  uint64_t reach = 0;
  for (auto [stride, size] : axes) {
    if (size > 1 && static_cast<uint64_t>(stride) <= reach)
      return alloc.emitOpError("has strides that make its elements overlap");
    reach = llvm::SaturatingMultiplyAdd<uint64_t>(
        std::max<int64_t>(size - 1, 0), stride, reach);
  }
  constexpr int64_t kMostElements = int64_t(1) << 47;
  if (reach > kMostElements || layout.getOffset() > kMostElements ||
      (!axes.empty() && axes.back().first > kMostElements))
    return alloc.emitOpError("has strides that reach past 2^47 elements");
  return success();
}

LogicalResult AllocOp::verify() {
  MemRefType type = getType();
  if (failed(verifySizeCount(*this, type, getSizes())))
    return failure();
  if (!type.getLayout().isIdentity() && failed(verifyStrides(*this)))
    return failure();
  if (type.getMemorySpace() && !isa<ScopeAttr>(type.getMemorySpace()))
    return emitOpError("needs a #tir.scope as its memory space");
  if (!type.getElementType().isIntOrIndexOrFloat())
    return emitOpError("needs scalar elements");
  if (getIsUnsigned() && !type.getElementType().isSignlessInteger())
    return emitOpError("can be unsigned only with integer elements");

  ArrayRef<int64_t> align = getAlign().value_or(ArrayRef<int64_t>());
  for (; !align.empty(); align = align.drop_front(3))
    if (align.size() < 3 || align[0] < 0 || align[0] >= type.getRank() - 1 ||
        align[2] < 0 || align[2] >= align[1])
      return emitOpError("aligns by triples of an axis other than the last, a "
                         "factor, and an offset below the factor");
  return success();
}

SmallVector<OpFoldResult> AllocOp::getMixedSizes() {
  return getMixedValues(getType().getShape(), getSizes(), getContext());
}

StringRef tir::getTag(Operation *op) {
  if (auto launch = dyn_cast<LaunchThreadOp>(op))
    return launch.getThread();
  auto loop = dyn_cast<ForOp>(op);
  return loop ? loop.getThread().value_or("") : "";
}

bool tir::isAnnotated(Operation *op, StringRef key) {
  auto flag = getAnnotation<IntegerAttr>(op, key);
  return flag && !flag.getValue().isZero();
}

bool tir::holdsOp(Operation *root, function_ref<bool(Operation *)> test) {
  auto visit = [&](Operation *op) { return WalkResult(failure(test(op))); };
  return root->walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

bool tir::holdsElements(Operation *root, function_ref<bool(Type)> test) {
  return holdsOp(root, [&](Operation *op) {
    return llvm::any_of(op->getResultTypes(), test) ||
           llvm::any_of(op->getRegions(), [&](Region &region) {
             return !region.empty() &&
                    llvm::any_of(region.getArgumentTypes(), test);
           });
  });
}

bool tir::isParameter(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  return argument && argument.getOwner()->isEntryBlock() &&
         isa<FunctionOpInterface>(argument.getOwner()->getParentOp());
}

LogicalResult MatchShapeOp::verify() {
  if (!isParameter(getBuffer()) ||
      getBuffer().getParentBlock() != (*this)->getBlock())
    return emitOpError("needs a parameter, at the top level of its function");
  // The dynamic strides may follow the sizes.
  MemRefType type = getBuffer().getType();
  if (auto layout = dyn_cast<StridedLayoutAttr>(type.getLayout()))
    if (getSizes().size() ==
        type.getNumDynamicDims() +
            llvm::count_if(layout.getStrides(), ShapedType::isDynamic))
      return success();
  return verifySizeCount(*this, type, getSizes());
}

/// Folds to the quotient or the remainder of two constants.
static Attribute foldDivision(ArrayRef<Attribute> operands, bool isUnsigned,
                              bool wantQuotient) {
  return constFoldBinaryOp<IntegerAttr, APInt, void>(
      operands, [&](const APInt &lhs, const APInt &rhs) {
        if (rhs.isZero())
          return rhs;
        bool overflow = false;
        APInt quotient =
            isUnsigned ? lhs.udiv(rhs) : lhs.sfloordiv_ov(rhs, overflow);
        return wantQuotient ? quotient : lhs - quotient * rhs;
      });
}

OpFoldResult FloorDivOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(adaptor.getRhs(), m_One()))
    return getLhs();
  return foldDivision(adaptor.getOperands(), getIsUnsigned(), true);
}

OpFoldResult FloorModOp::fold(FoldAdaptor adaptor) {
  if (matchPattern(adaptor.getRhs(), m_One()))
    return Builder(getContext()).getZeroAttr(getType());
  return foldDivision(adaptor.getOperands(), getIsUnsigned(), false);
}
