#include "Analysis/Dependence/StatementInstance.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::tir;

/// Past these, a value is opaque.
constexpr unsigned kDeepestValue = 128;
constexpr size_t kLargestCondition = 128;
/// Times a size or a counter, which stay below 2^44, it fits 64 bits.
constexpr int64_t kLargestFactor = 1 << 18;
/// A larger power of two does not fit a `Linear`.
constexpr int64_t kWidestShift = 60;

static const void *asKey(uintptr_t number) {
  return reinterpret_cast<const void *>(number); // NOLINT(performance-*)
}

static unsigned getWidth(Type type) {
  return type.isInteger() ? type.getIntOrFloatBitWidth() : 64;
}

static Interval getRangeOf(Type type) {
  unsigned width = getWidth(type);
  return width > 0 && width <= 32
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

Linear Instance::getCounter(Operation *loop) {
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

Linear Instance::vary(Unknown unknown, Operation *op) {
  for (Operation *loop : getLoopsAround(op))
    unknown.operands.push_back(getCounter(loop));
  return unknowns.get(unknown);
}

Linear Instance::read(OpFoldResult value) {
  auto number = dyn_cast<Attribute>(value);
  return number ? Linear(cast<IntegerAttr>(number).getInt()) * 1
                : read(cast<Value>(value));
}

Linear Instance::read(Value value) {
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
std::optional<Linear> Instance::readNestedRemainder(FloorModOp op) {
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

std::optional<Linear> Instance::readArithmetic(Operation *op) {
  auto isSimple = [](Type type) {
    return type.isIntOrIndex() && getWidth(type) > 0 &&
           (getWidth(type) <= 32 || getWidth(type) == 64);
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
    unsigned width = getWidth(op->getOperand(0).getType());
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
  unsigned width = getWidth(op->getResult(0).getType());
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
    if (getWidth(cast.getType()) != 64 ||
        getWidth(cast.getIn().getType()) != 64)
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
std::optional<Linear> Instance::readInduction(memref::LoadOp load,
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

Linear Instance::readOperation(Value value) {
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
  if (APInt number; type.isIntOrIndex() && getWidth(type) > 0 &&
                    getWidth(type) <= 64 &&
                    matchPattern(value, m_ConstantInt(&number)))
    return Linear(number.getSExtValue()) * 1;
  if (auto size = dyn_cast<memref::DimOp>(op))
    if (auto ranked = dyn_cast<MemRefType>(size.getSource().getType()))
      if (uint64_t axis = size.getConstantIndex().value_or(-1);
          axis < ranked.getShape().size())
        return readSize(size.getSource(), axis);
  if (isa<arith::CmpIOp>(op) && type.isInteger(1) &&
      getWidth(op->getOperand(0).getType()) <= 64)
    return unknowns.choose(readComparison(cast<arith::CmpIOp>(op)), -1, 0);
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return unknowns.choose(readCondition(branch.getCondition()),
                           read(branch.thenYield().getOperand(at)),
                           read(branch.elseYield().getOperand(at)));
  if (isa<arith::SelectOp>(op) && op->getOperand(0).getType().isInteger(1))
    return unknowns.choose(readCondition(op->getOperand(0)),
                           read(op->getOperand(1)), read(op->getOperand(2)));
  if (auto load = dyn_cast<memref::LoadOp>(op)) {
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
      isa<IntrinsicOp>(op) || op->getName().getDialectNamespace() == "gpu")
    return vary(opaque, op);

  std::optional<Linear> sum = readArithmetic(op);
  if (sum && getWidth(type) < 64) {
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
    opaque.operands.emplace_back(getWidth(operand.getType()));
  }
  return unknowns.get(opaque);
}

Linear Instance::readSize(Value buffer, unsigned axis) {
  auto type = cast<MemRefType>(buffer.getType());
  if (!type.isDynamicDim(axis))
    return Linear(type.getDimSize(axis)) * 1;
  unsigned at = type.getDynamicDimIndex(axis);
  if (auto alloc = buffer.getDefiningOp<AllocOp>())
    return read(alloc.getSizes()[at]);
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

Formula Instance::readComparison(arith::CmpIOp cmp) {
  using Predicate = arith::CmpIPredicate;
  Linear lhs = read(Value(cmp.getLhs())), rhs = read(Value(cmp.getRhs()));
  auto isBelow = [](const Linear &a, const Linear &b) {
    return (atMost(0, a) & (less(a, b) | less(b, 0))) |
           (less(a, b) & less(b, 0));
  };
  switch (cmp.getPredicate()) {
  case Predicate::eq:
    return equal(lhs, rhs);
  case Predicate::ne:
    return !equal(lhs, rhs);
  case Predicate::slt:
    return less(lhs, rhs);
  case Predicate::sle:
    return atMost(lhs, rhs);
  case Predicate::sgt:
    return less(rhs, lhs);
  case Predicate::sge:
    return atMost(rhs, lhs);
  case Predicate::ult:
    return isBelow(lhs, rhs);
  case Predicate::ule:
    return !isBelow(rhs, lhs);
  case Predicate::ugt:
    return isBelow(rhs, lhs);
  case Predicate::uge:
    return !isBelow(lhs, rhs);
  }
  llvm_unreachable("unknown predicate");
}

Formula Instance::readCondition(Value value) {
  if (auto found = conditions.find(value); found != conditions.end())
    return found->second;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  Operation *op = depth > kDeepestValue ? nullptr : value.getDefiningOp();
  std::optional<Formula> test;
  if (isa_and_nonnull<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op)) {
    Formula lhs = readCondition(op->getOperand(0));
    Formula rhs = readCondition(op->getOperand(1));
    test = isa<arith::AndIOp>(op)  ? lhs & rhs
           : isa<arith::OrIOp>(op) ? lhs | rhs
                                   : (lhs & !rhs) | (rhs & !lhs);
  } else if (auto branch = dyn_cast_or_null<scf::IfOp>(op)) {
    unsigned at = cast<OpResult>(value).getResultNumber();
    Formula guard = readCondition(branch.getCondition());
    test = (guard & readCondition(branch.thenYield().getOperand(at))) |
           ((!guard) & readCondition(branch.elseYield().getOperand(at)));
  } else if (auto cmp = dyn_cast_or_null<arith::CmpIOp>(op);
             cmp && getWidth(cmp.getLhs().getType()) <= 64) {
    test = readComparison(cmp);
  }
  if (!test || test->getSize() > kLargestCondition)
    test = less(read(value), 0);
  return conditions[value] = *test;
}

Formula Instance::readEntry(Block *block) {
  Operation *op = block->getParentOp();
  if (auto branch = dyn_cast<scf::IfOp>(op)) {
    Formula test = readCondition(branch.getCondition());
    return block == branch.thenBlock() ? test : !test;
  }
  if (auto owner = dyn_cast<BlockOp>(op))
    return owner.getPredicate() ? readCondition(owner.getPredicate())
                                : Formula();
  if (auto init = dyn_cast<InitOp>(op)) {
    BlockOp owner = init.getParentOp();
    Formula isFirst;
    for (auto [at, binding] : llvm::enumerate(owner.getBindings()))
      if (owner.getIterKind(at) == IterKind::Reduce)
        isFirst = isFirst & equal(read(binding), read(owner.getMins()[at]));
    return isFirst;
  }

  Formula counts = atMost(0, getCounter(op));
  auto isBefore = [&](const Linear &end, Value step) {
    return counts & less(0, read(step)) &
           less(read(Value(block->getArgument(0))), end);
  };
  if (auto loop = dyn_cast<ForOp>(op))
    return isBefore(read(Value(loop.getMin())) + read(Value(loop.getExtent())),
                    loop.getStep());
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && !loop.getUnsignedCmp())
    return isBefore(read(Value(loop.getUpperBound())), loop.getStep());
  if (auto launch = dyn_cast<LaunchThreadOp>(op))
    return counts & less(getCounter(op), read(Value(launch.getExtent())));
  return counts & less(0, vary({Unknown::Data, {block}, {getCounter(op)}}, op));
}

Formula Instance::reaches(Block *block) {
  if (isa<FunctionOpInterface>(block->getParentOp()))
    return {};
  if (auto found = entries.find(block); found != entries.end())
    return found->second;
  Formula entry = reaches(block->getParentOp()->getBlock()) & readEntry(block);
  return entries[block] = entry;
}

bool Instance::readThroughView(Element &element) {
  Operation *op = element.base.getDefiningOp();
  if (!op || op->getNumOperands() == 0 ||
      !isa<MemRefType>(op->getOperand(0).getType()))
    return false;
  Value source = op->getOperand(0);
  std::vector<Linear> indices(cast<MemRefType>(source.getType()).getRank());
  if (auto window = dyn_cast<memref::SubViewOp>(op)) {
    llvm::SmallBitVector dropped = window.getDroppedDims();
    auto own = element.indices.begin();
    for (auto [axis, offset, stride] :
         llvm::enumerate(window.getMixedOffsets(), window.getMixedStrides()))
      indices[axis] =
          read(offset) +
          (dropped[axis] ? 0 : unknowns.multiply(*own++, read(stride)));
  } else if (auto transpose = dyn_cast<memref::TransposeOp>(op)) {
    for (auto [axis, index] : llvm::enumerate(element.indices))
      indices[transpose.getPermutation().getDimPosition(axis)] = index;
  } else if (auto expand = dyn_cast<memref::ExpandShapeOp>(op)) {
    SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
    for (auto [axis, group] : llvm::enumerate(expand.getReassociationIndices()))
      for (int64_t part : group)
        indices[axis] = unknowns.multiply(indices[axis], read(sizes[part])) +
                        element.indices[part];
  } else if (auto collapse = dyn_cast<memref::CollapseShapeOp>(op)) {
    for (auto [index, group] :
         llvm::zip(element.indices, collapse.getReassociationIndices())) {
      Linear rest = index;
      for (int64_t part : llvm::reverse(llvm::drop_begin(group))) {
        indices[part] = unknowns.remainder(rest, readSize(source, part));
        rest = unknowns.divide(rest, readSize(source, part));
      }
      indices[group.front()] = rest;
    }
  } else if (isa<memref::CastOp, memref::MemorySpaceCastOp,
                 memref::AssumeAlignmentOp>(op)) {
    indices = element.indices;
  } else {
    return false;
  }
  element.base = source;
  element.indices = indices;
  return true;
}

/// Whether `access` is to a run of elements on the last axis. They are a region
/// that holds all that it touches, and perhaps more.
bool Instance::locateLanes(const BufferAccess &access, Element &element) {
  auto place = [&](auto op) {
    VectorType lanes = op.getVectorType();
    if (lanes.getRank() != 1 || lanes.isScalable() || op.getIndices().empty() ||
        isa<VectorType>(op.getMemRefType().getElementType()))
      return false;
    for (Value subscript : op.getIndices())
      element.indices.push_back(read(subscript));
    Linear lane = unknowns.get({Unknown::Counter,
                                {&access, asKey(side)},
                                {},
                                {},
                                {0, lanes.getDimSize(0) - 1}});
    element.indices.back() = element.indices.back() + lane;
    element.isRegion = true;
    if constexpr (llvm::is_one_of<decltype(op), vector::MaskedLoadOp,
                                  vector::MaskedStoreOp>::value) {
      Value operand = op.getMask();
      if (auto mask = operand.getDefiningOp<vector::CreateMaskOp>())
        element.bounds = less(lane, read(mask->getOperand(0)));
      if (auto mask = operand.getDefiningOp<vector::ConstantMaskOp>())
        element.bounds = less(lane, mask.getMaskDimSizes().front());
    }
    return true;
  };
  return llvm::TypeSwitch<Operation *, bool>(access.op)
      .Case<vector::LoadOp, vector::StoreOp, vector::MaskedLoadOp,
            vector::MaskedStoreOp>(place)
      .Default(false);
}

Element Instance::locate(const BufferAccess &access) {
  Element element{access.view, {}, false, {}};
  auto type = dyn_cast<MemRefType>(access.view.getType());
  if (std::optional<ValueRange> subscripts = getSubscripts(access.op)) {
    for (Value subscript : *subscripts)
      element.indices.push_back(read(subscript));
  } else if (type && !locateLanes(access, element)) {
    element.isRegion = true;
    for (unsigned axis = 0; axis < type.getRank(); ++axis) {
      Linear index = unknowns.get(
          {Unknown::Counter, {&access, asKey(side), asKey(axis + 1)}});
      element.indices.push_back(index);
      element.bounds = element.bounds & atMost(0, index) &
                       less(index, readSize(access.view, axis));
    }
  }
  while (type && readThroughView(element))
    ;
  if (element.base.getDefiningOp<memref::GetGlobalOp>())
    element.base = access.buffer;
  for (Linear &index : element.indices)
    index = unknowns.factorize(index);
  return element;
}
