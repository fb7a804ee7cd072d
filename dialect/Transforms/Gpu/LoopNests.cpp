#include "Transforms/Gpu/LoopNests.h"
#include "Analysis/Buffers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::tir;

OpFoldResult NestLoop::getMin() const {
  if (auto loop = dyn_cast<ForOp>(op))
    return loop.getMin();
  return IntegerAttr::get(getVariable().getType(), 0);
}

Value NestLoop::getExtent() const {
  auto loop = dyn_cast<ForOp>(op);
  return loop ? loop.getExtent() : cast<LaunchThreadOp>(op).getExtent();
}

OpFoldResult NestLoop::getStep() const {
  if (auto loop = dyn_cast<ForOp>(op))
    return loop.getStep();
  return IntegerAttr::get(getVariable().getType(), 1);
}

std::optional<int64_t> NestLoop::getCount() const {
  std::optional<int64_t> extent = getConstantIntValue(getExtent());
  std::optional<int64_t> step = getConstantIntValue(getStep());
  if (!extent || !step)
    return std::nullopt;
  return *extent > 0 ? (*extent - 1) / *step + 1 : 0;
}

std::optional<unsigned> NestLoop::getThreadAxis() const {
  if (!getTag().starts_with("threadIdx"))
    return std::nullopt;
  return getTag().back() - 'x';
}

bool NestLoop::isSequential() const {
  return op && (getTag().empty() || getTag().starts_with("vthread"));
}

Value NestLoop::emitPosition(OpBuilder &builder, Value value) const {
  Location loc = op->getLoc();
  Value offset = builder.createOrFold<arith::SubIOp>(
      loc, asIndex(builder, loc, value), asIndex(builder, loc, getMin()));
  return builder.createOrFold<FloorDivOp>(loc, offset,
                                          asIndex(builder, loc, getStep()));
}

NestLoop NestLoop::enterCopy(OpBuilder &builder, IRMapping &mapping) const {
  NestLoop copy(builder.insert(op->cloneWithoutRegions(mapping)));
  if (auto loop = dyn_cast<ForOp>(copy.op))
    loop.removeAnnotationsAttr();
  builder.createBlock(&copy->getRegion(0), {}, getVariable().getType(),
                      getVariable().getLoc());
  mapping.map(getVariable(), copy.getVariable());
  return copy;
}

SmallVector<Operation *> tir::getPath(Operation *outer, Operation *inner) {
  SmallVector<Operation *> path;
  while (inner != outer)
    path.push_back(inner = inner->getParentOp());
  std::reverse(path.begin(), path.end());
  return path;
}

/// The values that decide how often the regions of `op` run.
static SmallVector<Value> getControls(Operation *op) {
  if (auto block = dyn_cast<BlockOp>(op))
    return llvm::to_vector_of<Value>(
        block.getPredicateMutable().getAsOperandRange());
  if (auto init = dyn_cast<InitOp>(op)) {
    SmallVector<Value> bindings;
    for (auto [at, value] : llvm::enumerate(init.getParentOp().getBindings()))
      if (init.getParentOp().getIterKind(at) == IterKind::Reduce)
        bindings.push_back(value);
    return bindings;
  }
  SmallVector<Value> controls(op->getOperands());
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    controls.push_back(loop.getConditionOp().getCondition());
  return controls;
}

static bool isThreadScratch(Value buffer) {
  Operation *op = buffer.getDefiningOp();
  if (!op || !hasEffect<MemoryEffects::Allocate>(op, buffer))
    return false;
  while (op && !NestLoop(op).getThreadAxis())
    op = op->getParentOp();
  return op || isLocal(buffer);
}

bool tir::isComputedFrom(Value value, IndexAnalysis::ValueTest isSource) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t at = 0; at < sources.size(); ++at) {
    Value next = sources[at];
    if (isSource(next))
      return true;
    auto argument = dyn_cast<BlockArgument>(next);
    Operation *owner =
        argument ? argument.getOwner()->getParentOp() : next.getDefiningOp();
    if (auto block = dyn_cast<BlockOp>(owner)) {
      sources.insert(block.getBindings()[argument.getArgNumber()]);
      continue;
    }
    if (owner->hasTrait<OpTrait::IsIsolatedFromAbove>())
      continue;
    sources.insert_range(owner->getOperands());
    for (Region &region : owner->getRegions())
      for (Block &block : region)
        if (!block.empty() && block.back().hasTrait<OpTrait::IsTerminator>())
          sources.insert_range(block.back().getOperands());
    if (!isThreadScratch(next))
      continue;
    for (Operation *user : next.getUsers()) {
      if (hasSingleEffect<MemoryEffects::Read>(user))
        continue;
      for (Operation *op = user; op != next.getParentBlock()->getParentOp();
           op = op->getParentOp())
        sources.insert_range(getControls(op));
    }
  }
  return false;
}

bool tir::variesWith(Operation *op, NestLoop loop) {
  if (op->isAncestor(loop))
    return !loop.getVariable().use_empty();
  return llvm::any_of(getInputs(op), [&](Value input) {
    return isComputedFrom(
        input, [&](Value source) { return source == loop.getVariable(); });
  });
}

bool tir::differsByThread(Value value) {
  return isComputedFrom(value, [](Value source) {
    if (Operation *op = source.getDefiningOp())
      return op->getName().getDialectNamespace() == "gpu" || isCollective(op);
    NestLoop loop(source.getParentBlock()->getParentOp());
    return loop.getThreadAxis() && loop.getCount() != 1;
  });
}

bool tir::splitsThreads(Operation *op) {
  return !op->hasAttr(kUniformAttr) &&
         llvm::any_of(getControls(op), differsByThread);
}

bool tir::separatesIterations(NestLoop loop, ValueRange indices,
                              Operation *root) {
  if (loop.getCount().value_or(2) < 2)
    return true;
  IndexAnalysis analysis;
  // What the element's indices give away, starting with themselves.
  SmallVector<IndexExpr> known;
  for (Value index : indices)
    known.push_back(analysis.read(index));
  DenseSet<const Atom *> found;
  auto isUnknown = [&](IndexExpr::Term term) {
    return !found.contains(term.atom) &&
           !IndexExpr(term.atom).allValues([&](Value value) {
             return !isComputedFrom(value, [&](Value source) {
               return isa<BlockArgument>(source) &&
                      !isDefinedOutside(source, root);
             });
           });
  };

  // A term is known if its factor exceeds the range of the other unknown ones.
  auto peel = [&](const IndexExpr &expr) {
    IndexExpr open;
    llvm::copy_if(expr.terms, std::back_inserter(open.terms), isUnknown);
    for (auto [atom, factor] : open.terms) {
      IndexExpr rest = open - IndexExpr(atom) * factor;
      std::optional<int64_t> low = analysis.minimum(rest);
      std::optional<int64_t> high = analysis.maximum(rest);
      if (low && high && *high - *low < std::abs(factor))
        return found.insert(atom).second;
    }
    return false;
  };
  for (bool isGrowing = true; isGrowing;) {
    isGrowing = llvm::any_of(known, peel);
    // So is a number whose quotient and remainder are.
    for (const Atom *atom : found) {
      if (atom->kind != Atom::Mod || llvm::is_contained(known, atom->lhs))
        continue;
      IndexExpr quotient = analysis.div(atom->lhs, atom->rhs.constant);
      if (quotient.overflowed || llvm::any_of(quotient.terms, isUnknown))
        continue;
      known.push_back(atom->lhs);
      isGrowing = true;
    }
  }
  return llvm::any_of(found, [&](const Atom *atom) {
    auto cast =
        atom->value ? atom->value.getDefiningOp<arith::IndexCastOp>() : nullptr;
    return (cast ? cast.getIn() : atom->value) == loop.getVariable();
  });
}

AccessedBuffers::AccessedBuffers(Operation *root,
                                 function_ref<bool(Operation *)> skip) {
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (skip && skip(op))
      return WalkResult::skip();
    // These order or check accesses, but change no buffer.
    if (op->hasTrait<OpTrait::HasRecursiveMemoryEffects>() ||
        isa<CommitOp, WaitOp, ReleaseOp, DrainOp>(op) ||
        llvm::is_contained<StringRef>({"cf.assert", "gpu.barrier"},
                                      op->getName().getStringRef()))
      return WalkResult::advance();
    SmallVector<MemoryEffects::EffectInstance> effects;
    if (auto described = dyn_cast<MemoryEffectOpInterface>(op))
      described.getEffects(effects);
    else
      isOpaque = true;
    for (MemoryEffects::EffectInstance &effect : effects) {
      // Nothing else in its kernel touches the array of a tensor store.
      if (isa<MemoryEffects::Allocate>(effect.getEffect()) ||
          (isa<TensorStoreOp>(op) && !effect.getValue()))
        continue;
      Value buffer = effect.getValue();
      if (!buffer || !isDistinctBuffer(buffer = getRootBuffer(buffer)))
        isOpaque = true;
      else if (isa<MemoryEffects::Read>(effect.getEffect()))
        reads.insert(buffer);
      else
        writes.insert(buffer);
    }
    return WalkResult::advance();
  });
}

bool AccessedBuffers::mayWrite(Value buffer) const {
  return isOpaque || writes.contains(getRootBuffer(buffer));
}

bool AccessedBuffers::mayTouch(Value buffer) const {
  return mayWrite(buffer) || reads.contains(getRootBuffer(buffer));
}

void tir::forwardIterators(Operation *root) {
  root->walk([](BlockOp block) {
    for (BlockArgument iterator : block.getBody()->getArguments())
      iterator.replaceAllUsesWith(block.getBindings()[iterator.getArgNumber()]);
  });
}

Value tir::asIndex(OpBuilder &builder, Location loc, OpFoldResult value) {
  if (std::optional<int64_t> constant = getConstantIntValue(value))
    return arith::ConstantIndexOp::create(builder, loc, *constant);
  return getValueOrCreateCastToIndexLike(builder, loc, builder.getIndexType(),
                                         cast<Value>(value));
}

Value tir::emitFlatPosition(OpBuilder &builder, Location loc,
                            ArrayRef<NestLoop> loops,
                            const IRMapping &mapping) {
  Value index = arith::ConstantIndexOp::create(builder, loc, 0);
  for (NestLoop loop : loops) {
    Value count =
        arith::ConstantIndexOp::create(builder, loc, *loop.getCount());
    Value start = builder.createOrFold<arith::MulIOp>(loc, index, count);
    index = builder.createOrFold<arith::AddIOp>(
        loc, start,
        loop.emitPosition(builder,
                          mapping.lookupOrDefault(loop.getVariable())));
  }
  return index;
}

AllocOp tir::createScratch(OpBuilder &builder, Location loc, const Twine &name,
                           StringRef scope, int64_t count, Type element) {
  auto type = MemRefType::get({count}, element, AffineMap(),
                              builder.getAttr<ScopeAttr>(scope));
  return AllocOp::create(builder, loc, type, ValueRange(),
                         builder.getStringAttr(name), nullptr, nullptr);
}

Value tir::enterCountedLoop(OpBuilder &builder, Location loc, Value count,
                            StringRef name, ForKind kind) {
  Value zero = arith::ConstantIndexOp::create(builder, loc, 0);
  if (matchPattern(count, m_One()))
    return zero;
  Value one = arith::ConstantIndexOp::create(builder, loc, 1);
  auto loop = ForOp::create(builder, loc, zero, count, one, kind, name,
                            StringAttr(), DictionaryAttr());
  return builder
      .createBlock(&loop.getRegion(), {}, builder.getIndexType(), loc)
      ->getArgument(0);
}

void tir::enterBranch(OpBuilder &builder, Location loc, Value condition) {
  if (!matchPattern(condition, m_One()))
    builder.setInsertionPoint(
        scf::IfOp::create(builder, loc, condition).thenYield());
}
