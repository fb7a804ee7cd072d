// Reads integer values as sums of unknowns.

#include "Analysis/Dependence/StatementInstance.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::tir;

/// Times a size or a counter, which stay below 2^44, it fits 64 bits.
constexpr int64_t kLargestFactor = 1 << 18;
/// A larger power of two does not fit a `Linear`.
constexpr int64_t kWidestShift = 60;

static Interval getRangeOf(Type type) {
  unsigned width = getElementBits(type);
  return type.isInteger() && width > 0 && width <= 32
             ? Interval{llvm::minIntN(width), llvm::maxIntN(width)}
             : Interval();
}

/// Whether an `i64` may have left its range, as a hash does. Of an `index`,
/// --tir-isolate-wrapping has made one wherever that would matter.
static bool mayWrap(const Linear &sum, const Unknowns &unknowns) {
  Interval range = unknowns.getRange(sum);
  return (range.least == INT64_MIN || range.most == INT64_MAX) &&
         llvm::any_of(sum.terms, [](auto term) {
           return std::abs(term.second) > kLargestFactor;
         });
}

SmallVector<Operation *> tir::getLoopsAround(Operation *op) {
  SmallVector<Operation *> loops;
  while (!isa<FunctionOpInterface>(op) && (op = op->getParentOp()))
    if (!isa<BlockOp, InitOp, scf::IfOp, FunctionOpInterface>(op))
      loops.insert(loops.begin(), op);
  return loops;
}

Linear StatementInstance::getCounter(Operation *loop) {
  if (auto found = counters.find(loop); found != counters.end())
    return found->second;
  Unknown counter{Unknown::Counter,
                  {loop, asKey(loop->isProperAncestor(frame) ? 0 : side)}};
  counter.range.least = 0;
  if (auto counted = dyn_cast<ForOp>(loop))
    if (std::optional<int64_t> end = getConstantIntValue(counted.getExtent()))
      counter.range.most = std::max<int64_t>(*end, 1) - 1;
  return counters[loop] = counter.range.most == 0 ? 0 : unknowns.get(counter);
}

Linear StatementInstance::vary(Unknown unknown, Operation *op) {
  for (Operation *loop : getLoopsAround(op))
    unknown.operands.push_back(getCounter(loop));
  return unknowns.get(unknown);
}

Linear StatementInstance::read(OpFoldResult value) {
  auto number = dyn_cast<Attribute>(value);
  return number ? Linear(cast<IntegerAttr>(number).getInt()) * 1
                : read(cast<Value>(value));
}

Linear StatementInstance::read(Value value) {
  if (auto found = values.find(value); found != values.end())
    return found->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  std::optional<Linear> sum;
  if (depth <= kDeepestValue)
    sum = readOperation(value);
  if (!sum || sum->overflowed)
    sum = vary({Unknown::Opaque, {value.getAsOpaquePointer()}},
               &value.getParentBlock()->front());
  return values[value] = *sum;
}

/// TVM undoes a fusion with `f % (m * n) // n` and `f % n`. They are seen to be
/// digits of one number once the second is read as `f % (m * n) % n`.
std::optional<Linear> StatementInstance::readNestedRemainder(FloorModOp op) {
  Linear divisor = read(Value(op.getRhs())), least;
  Value nearest;
  for (Operation *user : op.getLhs().getUsers()) {
    auto other = dyn_cast<FloorModOp>(user);
    if (!other || other.getLhs() != op.getLhs() || other.getIsUnsigned() ||
        other->getBlock() != op->getBlock() ||
        matchPattern(other.getRhs(), m_Constant()))
      continue;
    Linear multiple = read(Value(other.getRhs()));
    if (unknowns.isMultiple(multiple, divisor) &&
        (!nearest || unknowns.isMultiple(least, multiple)))
      std::tie(nearest, least) = std::pair(other.getResult(), multiple);
  }
  if (!nearest)
    return std::nullopt;
  return unknowns.choose(equal(least, 0), vary({Unknown::Opaque, {op}}, op),
                         unknowns.remainder(read(nearest), divisor));
}

std::optional<Linear> StatementInstance::readArithmetic(Operation *op) {
  auto isSimple = [](Type type) {
    return type.isIntOrIndex() && getElementBits(type) > 0 &&
           (getElementBits(type) <= 32 || getElementBits(type) == 64);
  };
  if (op->getNumOperands() == 0 || op->getNumResults() != 1 ||
      !isSimple(op->getResult(0).getType()) ||
      !llvm::all_of(op->getOperandTypes(), isSimple))
    return std::nullopt;
  Linear lhs = read(op->getOperands().front());
  Linear rhs = read(op->getOperands().back());
  auto isNatural = [&](const Linear &sum) {
    return unknowns.getRange(sum).least >= 0;
  };
  if (isa<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return lhs;
  if (isa<arith::IndexCastUIOp, arith::ExtUIOp>(op)) {
    unsigned width = getElementBits(op->getOperand(0).getType());
    return width > 32 ? lhs : unknowns.remainder(lhs, int64_t(1) << width);
  }
  if (isa<arith::AddIOp, arith::SubIOp>(op))
    return isa<arith::AddIOp>(op) ? lhs + rhs : lhs - rhs;
  if (isa<arith::MulIOp>(op))
    return unknowns.multiply(lhs, rhs);
  if (isa<arith::MinSIOp>(op))
    return unknowns.choose(atMost(lhs, rhs), lhs, rhs);
  if (isa<arith::MaxSIOp>(op))
    return unknowns.choose(atMost(rhs, lhs), lhs, rhs);

  bool isFloored = (isa<FloorDivOp, FloorModOp, arith::FloorDivSIOp>(op) &&
                    !op->hasAttr("is_unsigned")) ||
                   (isNatural(lhs) && isNatural(rhs));
  if (isFloored &&
      isa<FloorDivOp, arith::FloorDivSIOp, arith::DivSIOp, arith::DivUIOp>(op))
    return unknowns.divide(lhs, rhs);
  if (auto remainder = dyn_cast<FloorModOp>(op); remainder && isFloored)
    if (std::optional<Linear> nested = readNestedRemainder(remainder))
      return nested;
  if (isFloored && isa<FloorModOp, arith::RemSIOp, arith::RemUIOp>(op)) {
    Linear rest = unknowns.remainder(lhs, rhs);
    return unknowns.getRange(rhs).least > 0
               ? rest
               : unknowns.choose(equal(rhs, 0), 0, rest);
  }
  if (isa<arith::CeilDivSIOp>(op))
    return -unknowns.divide(-lhs, rhs);
  if (isa<arith::DivSIOp, arith::RemSIOp>(op) &&
      unknowns.getRange(rhs).least > 0) {
    Linear whole = unknowns.choose(atMost(0, lhs), unknowns.divide(lhs, rhs),
                                   -unknowns.divide(-lhs, rhs));
    return isa<arith::DivSIOp>(op) ? whole
                                   : lhs - unknowns.multiply(whole, rhs);
  }

  Interval count = unknowns.getRange(rhs);
  unsigned width = getElementBits(op->getResult(0).getType());
  if (isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(op) &&
      count.least >= 0 && count.least < kWidestShift && count.most < width &&
      (count.most < kWidestShift || !isa<arith::ShLIOp>(op))) {
    Interval range{int64_t(1) << count.least, count.most < kWidestShift
                                                  ? int64_t(1) << count.most
                                                  : INT64_MAX};
    Linear power =
        range.least == range.most
            ? range.least
            : unknowns.get({Unknown::Opaque, {asKey(1)}, {rhs}, {}, range});
    if (isa<arith::ShLIOp>(op))
      return unknowns.multiply(lhs, power);
    if (isa<arith::ShRSIOp>(op) || isNatural(lhs))
      return unknowns.divide(lhs, power);
  }
  if (lhs.getConstant())
    std::swap(lhs, rhs);
  // Each run of set bits is a digit of the other operand.
  int64_t mask = rhs.getConstant().value_or(-1);
  if (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op) && mask > 0 &&
      llvm::isShiftedMask_64(mask)) {
    int64_t low = mask & -mask;
    Linear bits =
        unknowns.remainder(lhs, mask + low) - unknowns.remainder(lhs, low);
    if (isa<arith::AndIOp>(op))
      return bits;
    return lhs + mask - bits * (isa<arith::XOrIOp>(op) ? 2 : 1);
  }
  return std::nullopt;
}

/// Looks through the casts between `index` and `i64`.
static Value skipCasts(Value value) {
  while (auto cast = value.getDefiningOp<arith::IndexCastOp>()) {
    if (getElementBits(cast.getType()) != 64 ||
        getElementBits(cast.getIn().getType()) != 64)
      break;
    value = cast.getIn();
  }
  return value;
}

/// What `store` adds to its variable, or null.
static Value findStep(memref::StoreOp store) {
  auto sum = skipCasts(store.getValue()).getDefiningOp<arith::AddIOp>();
  for (unsigned at = 0; sum && at < 2; ++at)
    if (auto load =
            skipCasts(sum->getOperand(at)).getDefiningOp<memref::LoadOp>();
        load && load.getMemRef() == store.getMemRef())
      return sum->getOperand(1 - at);
  return nullptr;
}

/// A variable that is set once and then only grows by one step, as that of a
/// `while` loop does, holds its start plus some number of steps.
std::optional<Linear> StatementInstance::readInduction(memref::LoadOp load,
                                                       Unknown content) {
  auto alloc = load.getMemRef().getDefiningOp<AllocOp>();
  Type type = load.getType();
  if (!alloc || !isLocal(alloc) || !load.getIndices().empty() ||
      !(type.isIndex() || type.isInteger(32) || type.isInteger(64)))
    return std::nullopt;
  memref::StoreOp start, update;
  SmallVector<Value> steps;
  for (Operation *user : alloc->getUsers()) {
    if (isa<memref::LoadOp>(user))
      continue;
    auto store = dyn_cast<memref::StoreOp>(user);
    if (Value step = store ? findStep(store) : nullptr) {
      steps.push_back(step);
      update = store;
    } else if (store && !start && store->getBlock() == alloc->getBlock()) {
      start = store;
    } else {
      return std::nullopt;
    }
  }
  if (!start || steps.empty() ||
      llvm::any_of(alloc->getUsers(), [&](Operation *user) {
        Operation *outer = alloc->getBlock()->findAncestorOpInBlock(*user);
        return !outer || outer->isBeforeInBlock(start);
      }))
    return std::nullopt;

  // A step may read the variable itself.
  Operation *span = accesses.getSpan(load);
  values[load] = vary(content, span);
  Linear step = read(steps.front());
  auto changes = [&](unsigned number) {
    Unknown::Kind kind = unknowns[number].kind;
    return kind != Unknown::Input && kind != Unknown::Product &&
           kind != Unknown::Quotient && kind != Unknown::Choice;
  };
  if (unknowns.mentions(step, changes) ||
      !llvm::all_of(steps, [&](Value each) { return read(each) == step; }))
    return std::nullopt;
  content.identity[2] = asKey(1);
  content.range = {0, INT64_MAX};
  Linear count = vary(content, span);
  // With one step in each iteration of a serial loop, their number is known.
  if (auto loop = dyn_cast<ForOp>(update->getParentOp());
      loop && steps.size() == 1 && !loop.getThread() &&
      loop->getBlock() == alloc->getBlock() && loop->isAncestor(load) &&
      llvm::all_of(alloc->getUsers(), [&](Operation *user) {
        return user == start ||
               accesses.getPosition(user) >= accesses.getPosition(loop);
      }))
    count = getCounter(loop) +
            (accesses.getPosition(update) < accesses.getPosition(load) ? 1 : 0);
  Linear sum = read(Value(start.getValue())) + unknowns.multiply(count, step);
  if (type.isInteger(32))
    return unknowns.remainder(sum - INT32_MIN, int64_t(1) << 32) + INT32_MIN;
  return mayWrap(sum, unknowns) ? std::nullopt : std::optional(sum);
}

Linear StatementInstance::readOperation(Value value) {
  Type type = value.getType();
  Unknown opaque{
      Unknown::Data, {value.getAsOpaquePointer()}, {}, {}, getRangeOf(type)};
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    Operation *owner = argument.getOwner()->getParentOp();
    if (auto block = dyn_cast<BlockOp>(owner))
      return read(block.getBindings()[argument.getArgNumber()]);
    if (isa<LaunchThreadOp>(owner))
      return getCounter(owner);
    if (auto loop = dyn_cast<ForOp>(owner))
      return read(Value(loop.getMin())) +
             unknowns.multiply(getCounter(loop), read(Value(loop.getStep())));
    if (auto loop = dyn_cast<scf::ForOp>(owner);
        loop && value == loop.getInductionVar() && !loop.getUnsignedCmp())
      return read(Value(loop.getLowerBound())) +
             unknowns.multiply(getCounter(loop), read(Value(loop.getStep())));
    if (isa<FunctionOpInterface>(owner))
      opaque.kind = Unknown::Input;
    return vary(opaque, &argument.getOwner()->front());
  }

  Operation *op = value.getDefiningOp();
  unsigned at = cast<OpResult>(value).getResultNumber();
  if (APInt number; type.isIntOrIndex() && getElementBits(type) > 0 &&
                    getElementBits(type) <= 64 &&
                    matchPattern(value, m_ConstantInt(&number)))
    return Linear(number.getSExtValue()) * 1;
  if (auto size = dyn_cast<memref::DimOp>(op))
    if (auto ranked = dyn_cast<MemRefType>(size.getSource().getType()))
      if (uint64_t axis = size.getConstantIndex().value_or(-1);
          axis < ranked.getShape().size())
        return readSize(size.getSource(), axis);
  if (isa<arith::CmpIOp>(op) && type.isInteger(1) &&
      getElementBits(op->getOperand(0).getType()) <= 64)
    return unknowns.choose(readComparison(cast<arith::CmpIOp>(op)), -1, 0);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return unknowns.choose(readCondition(branch.getCondition()),
                           read(branch.thenYield().getOperand(at)),
                           read(branch.elseYield().getOperand(at)));
  if (isa<arith::SelectOp>(op) && op->getOperand(0).getType().isInteger(1))
    return unknowns.choose(readCondition(op->getOperand(0)),
                           read(op->getOperand(1)), read(op->getOperand(2)));
  if (auto load = dyn_cast<memref::LoadOp>(op)) {
    if (twin && isSharedLoad(value))
      return twin->read(value);
    Operation *span = accesses.getSpan(load);
    opaque.identity = {load.getMemRef().getAsOpaquePointer(), span};
    opaque.operands.push_back(read(Value(load.getMemRef())));
    for (Value index : load.getIndices())
      opaque.operands.push_back(read(index));
    if (std::optional<Linear> sum = readInduction(load, opaque))
      return *sum;
    return vary(opaque, span);
  }
  if (op->getNumRegions() > 0 || !isMemoryEffectFree(op) ||
      isa<IntrinsicOp>(op) || isMatrixOp(op) ||
      op->getName().getDialectNamespace() == "gpu")
    return vary(opaque, op);

  std::optional<Linear> sum = readArithmetic(op);
  if (sum && getElementBits(type) < 64) {
    int64_t half = -opaque.range.least;
    return unknowns.remainder(*sum + half, 2 * half) - half;
  }
  if (sum && (type.isIndex() || !mayWrap(*sum, unknowns)))
    return *sum;
  opaque.kind = Unknown::Opaque;
  Attribute properties = op->getPropertiesAsAttribute();
  opaque.identity = {op->getName().getAsOpaquePointer(),
                     properties.getAsOpaquePointer(),
                     type.getAsOpaquePointer()};
  opaque.operands.emplace_back(at);
  for (Value operand : op->getOperands()) {
    opaque.operands.push_back(read(operand));
    opaque.operands.emplace_back(getElementBits(operand.getType()));
  }
  return unknowns.get(opaque);
}

Linear StatementInstance::readSize(Value buffer, unsigned axis) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(axis))
    return Linear(type.getDimSize(axis)) * 1;
  unsigned at = type.getDynamicDimIndex(axis);
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return read(alloc.getSizes()[at]);
  if (auto window = buffer.getDefiningOp<memref::SubViewOp>())
    return read(window.getSizes()[at]);
  Linear own = vary({Unknown::Input,
                     {buffer.getAsOpaquePointer(), asKey(axis + 1)},
                     {},
                     {},
                     {0, INT64_MAX}},
                    &buffer.getParentBlock()->front());
  MatchShapeOp match = getMatch(buffer);
  if (!match)
    return own;
  Value stated = match.getSizes()[at];
  auto size = stated.getDefiningOp<memref::DimOp>();
  bool isOwn =
      size && size.getSource() == buffer && size.getConstantIndex() == axis;
  return isOwn ? own : read(stated);
}
