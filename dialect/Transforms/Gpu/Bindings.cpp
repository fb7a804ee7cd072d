#include "Transforms/Gpu/Bindings.h"
#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Common/Constants.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

#include <map>

using namespace mlir;
using namespace mlir::tir;

Bindings tir::getBindings(Operation *kernel) {
  Bindings bindings;
  for (ForOp loop : getLaunchLoops(kernel))
    bindings[*loop.getThread()].push_back(loop);
  return bindings;
}

ForOp tir::createLoop(OpBuilder &builder, Location loc, StringRef name,
                      Value min, Value extent, Value step, StringRef tag) {
  auto loop = ForOp::create(
      builder, loc, min, extent, step,
      tag.empty() ? ForKind::Serial : ForKind::ThreadBinding, name,
      tag.empty() ? nullptr : builder.getStringAttr(tag), nullptr);
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&loop.getRegion(), {}, min.getType(), loc);
  return loop;
}

FailureOr<int64_t> tir::takeLaunchAnnotation(Operation *kernel, StringRef key,
                                             int64_t most) {
  int64_t found = 0;
  WalkResult taken = kernel->walk([&](ForOp loop) -> WalkResult {
    if (!getAnnotation(loop, key))
      return WalkResult::advance();
    auto number = getAnnotation<IntegerAttr>(loop, key);
    if (!number || number.getValue().ugt(most))
      return emitError(loop.getLoc())
             << "`" << key << "` must be an integer from 0 to " << most;
    found = static_cast<int64_t>(number.getValue().getZExtValue());
    NamedAttrList rest(loop.getAnnotationsAttr());
    rest.erase(key);
    loop.setAnnotationsAttr(
        rest.empty() ? nullptr : rest.getDictionary(loop.getContext()));
    return WalkResult::advance();
  });
  if (taken.wasInterrupted())
    return failure();
  return found;
}

ForOp tir::createUnitLoop(OpBuilder &builder, Location loc,
                          DictionaryAttr annotations) {
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  Value one = arith::ConstantIndexOp::create(builder, loc, 1);
  ForOp unit = createLoop(builder, loc, "unit", zero, one, one, "");
  unit.setAnnotationsAttr(annotations);
  return unit;
}

void tir::wrapBody(RewriterBase &rewriter, ForOp loop,
                   DictionaryAttr annotations) {
  OpBuilder::InsertionGuard guard(rewriter);
  rewriter.setInsertionPointToStart(loop.getBody());
  ForOp unit = createUnitLoop(rewriter, loop.getLoc(), annotations);
  while (Operation *op = unit->getNextNode())
    rewriter.moveOpBefore(op, unit.getBody(), unit.getBody()->end());
}

ForOp tir::convertToLoop(RewriterBase &rewriter, LaunchThreadOp launch) {
  rewriter.setInsertionPoint(launch);
  Location loc = launch.getLoc();
  Type type = launch.getExtent().getType();
  Value zero = createInteger(rewriter, loc, type, 0);
  Value one = createInteger(rewriter, loc, type, 1);
  ForOp loop = createLoop(rewriter, loc, launch.getVarName(), zero,
                          launch.getExtent(), one, launch.getThread());
  loop->setAttr(kLaunchAttr, rewriter.getUnitAttr());
  rewriter.mergeBlocks(launch.getBody(), loop.getBody(),
                       loop.getInductionVar());
  rewriter.eraseOp(launch);
  return loop;
}

/// What a block's iterator stands for, or `value` itself.
static Value skipIterators(Value value) {
  while (auto iterator = dyn_cast<BlockArgument>(value)) {
    auto block = dyn_cast<BlockOp>(iterator.getOwner()->getParentOp());
    if (!block)
      break;
    value = block.getBindings()[iterator.getArgNumber()];
  }
  return value;
}

static bool isKnownBefore(Operation *kernel, Value value,
                          DenseSet<Value> &seen) {
  value = skipIterators(value);
  if (isDefinedOutside(value, kernel) || !seen.insert(value).second)
    return true;
  Operation *op = value.getDefiningOp();
  return op && op->getNumRegions() == 0 && isMemoryEffectFree(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           return isKnownBefore(kernel, operand, seen);
         });
}

static Value recompute(OpBuilder &builder, Operation *kernel, Value value,
                       IRMapping &mapping) {
  value = skipIterators(value);
  if (isDefinedOutside(value, kernel) || mapping.contains(value))
    return mapping.lookupOrDefault(value);
  for (Value operand : value.getDefiningOp()->getOperands())
    mapping.map(operand, recompute(builder, kernel, operand, mapping));
  builder.clone(*value.getDefiningOp(), mapping);
  return mapping.lookup(value);
}

Value tir::computeBefore(OpBuilder &builder, Operation *kernel, Value value) {
  IRMapping mapping;
  return recompute(builder, kernel, value, mapping);
}

namespace {

/// Reads sizes as polynomials, so that equal ones compare equal however they
/// are spelled. Unlike `IndexAnalysis`, it sees through casts and products, and
/// needs no CSE first.
class Polynomials {
public:
  /// The coefficient of each sorted list of factors.
  using Sum = std::map<std::vector<unsigned>, uint64_t>;

  Sum read(Value value) {
    value = skipIterators(value);
    if (auto found = known.find(value); found != known.end())
      return found->second;
    known[value] = getFactor({value.getAsOpaquePointer(), nullptr, {}});
    Sum sum = readOperation(value);
    constexpr size_t kMostTerms = 64;
    bool isSmall =
        sum.size() <= kMostTerms && llvm::all_of(sum, [](auto &term) {
          return term.first.size() <= kMostTerms;
        });
    return isSmall ? known[value] = sum : known[value];
  }

private:
  /// An operation, its attributes and its operands, or an opaque value.
  using Factor = std::tuple<const void *, const void *, std::vector<Sum>>;

  Sum getFactor(const Factor &factor) {
    return {{{factors.try_emplace(factor, factors.size()).first->second}, 1}};
  }

  static void add(Sum &sum, const std::vector<unsigned> &term, uint64_t times) {
    if ((sum[term] += times) == 0)
      sum.erase(term);
  }

  static Value getStatedSize(memref::DimOp size) {
    MatchShapeOp match = getMatch(size.getSource());
    int64_t axis = size.getConstantIndex().value_or(-1);
    if (!match || axis < 0 || axis >= match.getBuffer().getType().getRank() ||
        !match.getBuffer().getType().isDynamicDim(axis))
      return nullptr;
    return match
        .getSizes()[match.getBuffer().getType().getDynamicDimIndex(axis)];
  }

  Sum readOperation(Value value) {
    Sum sum;
    if (std::optional<int64_t> constant = getConstantIntValue(value)) {
      add(sum, {}, *constant);
      return sum;
    }
    Operation *op = value.getDefiningOp();
    if (!op || op->getNumResults() != 1 || op->getNumRegions() > 0 ||
        !isMemoryEffectFree(op))
      return known[value];
    // An extent fits each of its types.
    if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
      return read(op->getOperand(0));
    if (auto size = dyn_cast<memref::DimOp>(op))
      if (Value stated = getStatedSize(size); stated && stated != value)
        return read(stated);

    std::vector<Sum> operands;
    for (Value operand : op->getOperands())
      operands.push_back(read(operand));
    if (isa<arith::AddIOp, arith::SubIOp>(op)) {
      sum = operands[0];
      for (auto &[term, times] : operands[1])
        add(sum, term, isa<arith::AddIOp>(op) ? times : -times);
      return sum;
    }
    if (isa<arith::MulIOp>(op)) {
      for (auto &[left, leftTimes] : operands[0]) {
        for (auto &[right, rightTimes] : operands[1]) {
          std::vector<unsigned> term;
          std::merge(left.begin(), left.end(), right.begin(), right.end(),
                     std::back_inserter(term));
          add(sum, term, leftTimes * rightTimes);
        }
      }
      return sum;
    }
    if (op->hasTrait<OpTrait::IsCommutative>())
      llvm::sort(operands);
    return getFactor({op->getName().getAsOpaquePointer(),
                      op->getPropertiesAsAttribute().getAsOpaquePointer(),
                      operands});
  }

  DenseMap<Value, Sum> known;
  std::map<Factor, unsigned> factors;
};

} // namespace

/// A size as the user wrote it, as far as that is known.
static std::string describe(Value size, int depth = 0) {
  size = skipIterators(size);
  if (std::optional<int64_t> constant = getConstantIntValue(size))
    return std::to_string(*constant);
  if (ForOp loop = ForOp::getOwnerOf(size))
    return loop.getVarName().str();
  Operation *op = size.getDefiningOp();
  if (!op)
    return getDisplayName(size);
  if (auto name = op->getAttrOfType<StringAttr>(kNameAttr))
    return name.str();
  if (isa<CastOpInterface>(op))
    return describe(op->getOperand(0), depth);
  StringRef symbol = llvm::StringSwitch<StringRef>(op->getName().stripDialect())
                         .Case("addi", " + ")
                         .Case("subi", " - ")
                         .Case("muli", " * ")
                         .Case("floordiv", " // ")
                         .Case("floormod", " % ")
                         .Default("");
  if (symbol.empty() || depth > 3)
    return "?";
  std::string text = describe(op->getOperand(0), depth + 1) + symbol.str() +
                     describe(op->getOperand(1), depth + 1);
  return depth > 0 ? "(" + text + ")" : text;
}

LogicalResult tir::checkBindings(Operation *kernel) {
  constexpr StringLiteral kParts[] = {"minimum", "extent", "step"};
  Polynomials polynomials;
  IndexAnalysis analysis;
  for (auto &[tag, loops] : getBindings(kernel)) {
    ForOp first = loops.front();
    for (ForOp loop : loops) {
      for (auto [part, own, other] :
           llvm::zip(kParts, loop->getOperands(), first->getOperands())) {
        DenseSet<Value> seen;
        if (!isKnownBefore(kernel, own, seen))
          return emitError(loop.getLoc())
                 << "loop `" << loop.getVarName() << "` is bound to " << tag
                 << ", so its " << part
                 << " must be known before the kernel starts";
        if (polynomials.read(own) == polynomials.read(other) ||
            analysis.read(own) == analysis.read(other))
          continue;
        InFlightDiagnostic error =
            emitError(loop.getLoc())
            << "loop `" << loop.getVarName() << "` binds " << tag << " with "
            << part << " " << describe(own) << ", but loop `"
            << first.getVarName() << "` of the same kernel binds it with "
            << part << " " << describe(other);
        error.attachNote(first.getLoc()) << tag << " is first bound here";
        return error;
      }
    }
  }
  return success();
}
