// Ties the dynamic sizes that the ops need to be equal, so that calls check
// them.

#include "Analysis/Buffers.h"
#include "Conversion/LinalgToTir/LinalgToTir.h"
#include "Transforms/Common/Passes.h"

#include "llvm/ADT/SetVector.h"

namespace mlir::tir::from_linalg {
namespace {

/// A size of a parameter is free until it is tied. Then the value that it is
/// tied to takes its place everywhere, in its `tir.match_shape` too.
class SizeUnifier {
public:
  explicit SizeUnifier(func::FuncOp function) : top(function.front()) {
    Location loc = function.getLoc();
    auto builder = OpBuilder::atBlockBegin(&top);
    SmallVector<std::pair<Value, SmallVector<Value>>> shapes;
    for (Value parameter : top.getArguments()) {
      auto type = dyn_cast<MemRefType>(parameter.getType());
      if (!type || type.hasStaticShape() ||
          llvm::any_of(parameter.getUsers(), llvm::IsaPred<MatchShapeOp>))
        continue;
      shapes.push_back({parameter, {}});
      for (int64_t axis = 0; axis < type.getRank(); ++axis) {
        if (!type.isDynamicDim(axis))
          continue;
        Value size = memref::DimOp::create(builder, loc, parameter, axis);
        shapes.back().second.push_back(size);
        symbols.insert(size);
      }
    }
    for (auto &[parameter, sizes] : shapes)
      MatchShapeOp::create(builder, loc, parameter, sizes);
    function.walk([&](memref::DimOp dim) {
      std::optional<int64_t> axis = dim.getConstantIndex();
      auto type = dyn_cast<MemRefType>(dim.getSource().getType());
      if (!symbols.contains(dim) && axis && type && *axis >= 0 &&
          *axis < type.getRank())
        reads.push_back(dim);
    });
  }

  /// Makes each `memref.dim` of the program name the size that it reads.
  void resolveReads() {
    for (memref::DimOp dim : reads)
      dim.replaceAllUsesWith(getSize(dim.getSource(), *dim.getConstantIndex()));
  }

  /// Fails if the two are different constants.
  LogicalResult equate(Operation *op, Value a, Value b, bool isOfSlice) {
    std::optional<int64_t> x = getConstantIntValue(a);
    std::optional<int64_t> y = getConstantIntValue(b);
    if (x && y && *x != *y)
      return emitError(op->getLoc())
             << "this op needs one size to be both " << *x << " and " << *y;
    // The earlier parameter names the size.
    if (symbols.contains(a) && symbols.contains(b) &&
        a.getDefiningOp()->isBeforeInBlock(b.getDefiningOp()))
      std::swap(a, b);
    if (a == b || tie(a, b) || tie(b, a))
      return success();
    // Such as n and n / 4 * 4, after a reshape. `checkSlices` sees to slices.
    llvm::SetVector<Operation *> terms;
    if (collect(a, nullptr, terms) && collect(b, nullptr, terms) &&
        (!isOfSlice || symbols.contains(a) || symbols.contains(b))) {
      OpBuilder builder(op);
      Location loc = op->getLoc();
      cf::AssertOp::create(
          builder, loc,
          arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, a, b),
          "the operands of an op differ in size");
    }
    return success();
  }

  bool tie(Value symbol, Value size) {
    llvm::SetVector<Operation *> terms;
    if (!symbols.contains(symbol) || !collect(size, symbol, terms))
      return false;
    Operation *last = symbols.back().getDefiningOp();
    for (Operation *term : terms) {
      term->moveAfter(last);
      last = term;
    }
    symbol.replaceAllUsesWith(size);
    return true;
  }

  void nameSymbols() {
    unsigned count = 0;
    for (Value symbol : symbols)
      if (!symbol.use_empty())
        symbol.getDefiningOp()->setAttr(
            kNameAttr,
            StringAttr::get(symbol.getContext(), "n" + Twine(count++)));
  }

private:
  /// The ops that compute `size`, if a call can do so without `symbol`.
  bool collect(Value size, Value symbol, llvm::SetVector<Operation *> &terms) {
    Operation *op = size.getDefiningOp();
    if (symbols.contains(size))
      return size != symbol;
    if (!op)
      return size.getParentBlock() == &top && !isa<ShapedType>(size.getType());
    if (terms.contains(op))
      return true;
    if (!isMemoryEffectFree(op) || op->getNumRegions() > 0 ||
        !llvm::all_of(op->getOperands(), [&](Value operand) {
          return collect(operand, symbol, terms);
        }))
      return false;
    terms.insert(op);
    return true;
  }

  Block &top;
  llvm::SetVector<Value> symbols;
  SmallVector<memref::DimOp> reads;
};

bool isSlice(Value buffer) {
  for (Operation *op = buffer.getDefiningOp();
       isa_and_nonnull<ViewLikeOpInterface, memref::TransposeOp>(op);
       op = op->getOperand(0).getDefiningOp())
    if (isa<memref::SubViewOp>(op))
      return true;
  return false;
}

LogicalResult tieOperands(SizeUnifier &unifier, linalg::LinalgOp op) {
  SmallVector<std::pair<Value, int64_t>> firsts(op.getNumLoops());
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [axis, index] : llvm::enumerate(map.getResults())) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      if (!loop)
        continue;
      auto &first = firsts[loop.getPosition()];
      if (!first.first)
        first = {operand.get(), axis};
      else if (failed(unifier.equate(op, getSize(first.first, first.second),
                                     getSize(operand.get(), axis),
                                     isSlice(first.first) ||
                                         isSlice(operand.get()))))
        return failure();
    }
  }
  return success();
}

LogicalResult tieCast(SizeUnifier &unifier, memref::CastOp op) {
  for (int64_t axis = 0; axis < op.getType().getRank(); ++axis)
    if (failed(unifier.equate(op, getSize(op.getSource(), axis),
                              getSize(op.getResult(), axis), false)))
      return failure();
  return success();
}

} // namespace

LogicalResult tieSizes(func::FuncOp function, ArrayRef<Output> outputs) {
  // Operands follow their values as sizes are resolved and tied.
  OpBuilder builder(function.front().getTerminator());
  auto held = llvm::map_to_vector(outputs, [&](const Output &output) {
    return UnrealizedConversionCastOp::create(
        builder, function.getLoc(), builder.getIndexType(), output.sizes);
  });
  SizeUnifier unifier(function);
  unifier.resolveReads();
  simplifySizes(function);
  for (auto [output, sizes] : llvm::zip(outputs, held)) {
    auto type = cast<MemRefType>(output.parameter.getType());
    for (int64_t axis = 0; axis < type.getRank(); ++axis)
      if (type.isDynamicDim(axis) &&
          !unifier.tie(getSize(output.parameter, axis),
                       sizes->getOperand(axis)))
        return emitError(output.parameter.getLoc(),
                         "the size of a result depends on data, so a caller "
                         "cannot allocate it");
    sizes->erase();
  }
  // An op in a loop or a branch may not run, so it requires nothing of a call.
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(function.front()))) {
    if (auto structured = dyn_cast<linalg::LinalgOp>(op))
      if (failed(tieOperands(unifier, structured)))
        return failure();
    if (auto conversion = dyn_cast<memref::CastOp>(op))
      if (failed(tieCast(unifier, conversion)))
        return failure();
  }
  unifier.nameSymbols();
  return success();
}

static void checkSlice(linalg::LinalgOp op, OpOperand &slice) {
  Location loc = op.getLoc();
  ImplicitLocOpBuilder builder(loc, op);
  Value one = arith::ConstantIndexOp::create(builder, 1);
  SmallVector<Value> extents = getExtents(op);
  SmallVector<Value> corner = llvm::map_to_vector(extents, [&](Value extent) {
    return builder.createOrFold<arith::SubIOp>(extent, one);
  });
  for (auto [axis, index] :
       llvm::enumerate(op.getMatchingIndexingMap(&slice).getResults())) {
    Value last = expand(builder, loc, index, corner);
    Value size = getSize(slice.get(), static_cast<int64_t>(axis));
    IndexAnalysis analysis(op);
    if (analysis.isNonNegative(analysis.read(size) - analysis.read(last) - 1))
      continue;
    auto isLess = [&](Value lhs, Value rhs) {
      return builder.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt, lhs,
                                                 rhs);
    };
    Value fits = isLess(last, size);
    for (Value extent : extents)
      fits = builder.createOrFold<arith::OrIOp>(fits, isLess(extent, one));
    cf::AssertOp::create(
        builder, NameLoc::get(builder.getStringAttr(kBoundsCheck), loc), fits,
        ("`" + op->getName().getStringRef() + "` is out of bounds on axis " +
         Twine(axis) + " of a slice of `" + getDisplayName(slice.get()) + "`")
            .str());
  }
}

template <typename Access>
static void checkElement(Access access) {
  Value whole = stripCasts(access.getMemref());
  if (!isa_and_nonnull<memref::SubViewOp, memref::ExpandShapeOp,
                       memref::CollapseShapeOp, memref::TransposeOp,
                       memref::ReshapeOp>(whole.getDefiningOp()))
    return;
  ImplicitLocOpBuilder builder(access.getLoc(), access);
  auto loc = NameLoc::get(builder.getStringAttr(kBoundsCheck), access.getLoc());
  for (auto [axis, index] : llvm::enumerate(access.getIndices())) {
    Value size = getSize(access.getMemref(), static_cast<int64_t>(axis));
    Value inside =
        arith::CmpIOp::create(builder, arith::CmpIPredicate::ult, index, size);
    cf::AssertOp::create(
        builder, loc, inside,
        (Twine(isa<memref::LoadOp>(access) ? "read of" : "write to") +
         " a view of `" + getDisplayName(whole) +
         "` is out of bounds on axis " + Twine(axis))
            .str());
  }
}

void eraseProvedChecks(func::FuncOp function) {
  function.walk([](cf::AssertOp check) {
    auto name = dyn_cast<NameLoc>(check.getLoc());
    auto inside = check.getArg().getDefiningOp<arith::CmpIOp>();
    if (!name || name.getName() != kBoundsCheck || !inside ||
        inside.getPredicate() != arith::CmpIPredicate::ult)
      return;
    IndexAnalysis analysis(check);
    IndexExpr index = analysis.read(inside.getLhs());
    if (analysis.isNonNegative(index) &&
        analysis.isNonNegative(analysis.read(inside.getRhs()) - index - 1) &&
        analysis.isSafeFromOverflow(index, check))
      check.erase();
  });
}

void checkSlices(func::FuncOp function) {
  function.walk([](memref::LoadOp load) { checkElement(load); });
  function.walk([](memref::StoreOp store) { checkElement(store); });
  function.walk([](linalg::LinalgOp op) {
    for (OpOperand &operand : op->getOpOperands())
      if (isa<MemRefType>(operand.get().getType()) && isSlice(operand.get()))
        checkSlice(op, operand);
  });
}

/// Returns whether `buffer` has no dynamic size left.
static bool refine(Value buffer, MutableOperandRange sizes) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.getLayout().isIdentity() ||
      !llvm::all_of(buffer.getUsers(),
                    llvm::IsaPred<memref::LoadOp, memref::StoreOp,
                                  memref::DimOp, MatchShapeOp>))
    return false;
  SmallVector<int64_t> shape(type.getShape());
  SmallVector<Value> dynamic;
  unsigned next = 0;
  for (int64_t &size : shape) {
    if (ShapedType::isStatic(size))
      continue;
    Value value = sizes[next++].get();
    if (int64_t constant = getConstantIntValue(value).value_or(-1);
        constant >= 0)
      size = constant;
    else
      dynamic.push_back(value);
  }
  sizes.assign(dynamic);
  buffer.setType(type.clone(shape));
  return dynamic.empty();
}

void refineTypes(func::FuncOp function) {
  function.walk([](AllocOp alloc) { refine(alloc, alloc.getSizesMutable()); });
  if (!function.symbolKnownUseEmpty(function->getParentOp()))
    return;
  function.walk([](MatchShapeOp match) {
    if (refine(match.getBuffer(), match.getSizesMutable()))
      match.erase();
  });
  function.setFunctionType(FunctionType::get(
      function.getContext(), function.front().getArgumentTypes(),
      function.getResultTypes()));
}

} // namespace mlir::tir::from_linalg
