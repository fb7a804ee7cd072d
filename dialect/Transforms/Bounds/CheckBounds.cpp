// Proves each access safe, or checks it as early as it can be checked.

#include "Analysis/Buffers.h"
#include "Analysis/Threads.h"
#include "Transforms/Bounds/Callees.h"
#include "Transforms/Bounds/Inspector.h"
#include "Transforms/Bounds/Ranges.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::tir {
#define GEN_PASS_DEF_CHECKBOUNDSPASS
#include "Transforms/Bounds/Passes.h.inc"

namespace {

/// Whether the ranges of types and of constant loops are enough.
bool followsFromConstants(const Requirement &need) {
  Block scratch;
  OpBuilder builder(need.op->getContext());
  builder.setInsertionPointToEnd(&scratch);
  Value test = emitRangeTest(
      builder, need,
      [](Value value) { return matchPattern(value, m_Constant()); },
      [](Value value) { return value; });
  return matchPattern(test, m_One());
}

/// Requirements in one block whose indices differ by constants, as those of a
/// stencil or of a vector's lanes do. The two at the ends stand for the rest.
struct CheckGroup {
  /// Both have the op and the index of the first member.
  Requirement least, most;
  SmallVector<Operation *> ops;

  SmallVector<const Requirement *> getEnds() const {
    if (least.offset == most.offset)
      return {&least};
    return {&least, &most};
  }
};

/// The groups of a function that are not proved, in order.
class Groups {
public:
  void add(const Requirement &need) {
    std::unique_ptr<Scope> &scope = scopes[need.op->getBlock()];
    if (!scope)
      scope = std::make_unique<Scope>(need.op);
    IndexAnalysis &analysis = scope->analysis;
    IndexExpr index = analysis.read(need.index);
    if (analysis.isNonNegative(index) &&
        analysis.isNonNegative(analysis.read(need.extent) - index - 1) &&
        analysis.isSafeFromOverflow(index, need.op))
      return;

    for (size_t at : scope->members) {
      CheckGroup &group = groups[at];
      const Requirement &first = group.least;
      std::optional<int64_t> gap =
          (index - analysis.read(first.index)).getConstant();
      if (!gap || first.buffer != need.buffer || first.when != need.when ||
          !isEqualConstantIntOrValue(first.extent, need.extent))
        continue;
      group.ops.push_back(need.op);
      if (*gap >= group.least.offset && *gap <= group.most.offset)
        return;
      Requirement &end = *gap < 0 ? group.least : group.most;
      end.offset = *gap;
      end.message = need.message;
      return;
    }
    if (followsFromConstants(need))
      return;
    scope->members.push_back(groups.size());
    groups.push_back({need, need, {need.op}});
  }

  /// Later accesses are not checked ahead of `op`, which may end the call.
  void separateAt(Operation *op) {
    for (; op; op = op->getParentOp())
      if (auto found = scopes.find(op->getBlock()); found != scopes.end())
        found->second->members.clear();
  }

  SmallVector<CheckGroup, 0> take() { return std::move(groups); }

private:
  struct Scope {
    explicit Scope(Operation *op) { analysis.setContext(op); }
    IndexAnalysis analysis;
    SmallVector<size_t> members;
  };

  DenseMap<Block *, std::unique_ptr<Scope>> scopes;
  SmallVector<CheckGroup, 0> groups;
};

/// Runs `op` only if `condition` holds. Otherwise its results are 0.
void skipUnless(Operation *op, Value condition) {
  if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<BaseMemRefType>)) {
    for (Operation *user : llvm::to_vector(op->getUsers()))
      if (!user->hasTrait<OpTrait::IsTerminator>())
        skipUnless(user, condition);
    return;
  }
  ImplicitLocOpBuilder builder(op->getLoc(), op);
  auto branch = scf::IfOp::create(builder, op->getResultTypes(), condition,
                                  /*withElseRegion=*/op->getNumResults() > 0);
  op->replaceAllUsesWith(branch);
  op->moveBefore(branch.thenBlock(), branch.thenBlock()->begin());
  if (op->getNumResults() == 0)
    return;
  builder.setInsertionPointAfter(op);
  scf::YieldOp::create(builder, op->getResults());
  builder.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(
      builder, llvm::map_to_vector(op->getResultTypes(), [&](Type type) {
        return Value(
            arith::ConstantOp::create(builder, builder.getZeroAttr(type)));
      }));
}

class Checker {
public:
  Checker(func::FuncOp function, Callees &callees)
      : function(function), callees(callees) {}

  LogicalResult run() {
    start = &*llvm::find_if(function.front(), [](Operation &op) {
      return op.hasTrait<OpTrait::IsTerminator>() ||
             !(isPure(&op) || isa<MatchShapeOp, memref::DimOp>(op)) ||
             op.getNumRegions() > 0 || isa<ViewLikeOpInterface>(op);
    });
    hoistAssertions();
    for (const CheckGroup &group :
         findGroups(function.getOperation(), callees.contains(function)))
      if (!checkAhead(group))
        checkInPlace(group);
    callees.expand(function, [&](ArrayRef<Operation *> body) {
      checkCallee(body);
      dominance.invalidate();
    });
    // Only now, so that no guard is taken for a condition of the program.
    DenseMap<Operation *, SmallVector<Operation *>> rows;
    for (auto [op, condition] : guards) {
      auto tile = rows.contains(op) ? nullptr : dyn_cast<TileOp>(op);
      if (tile && tile.getType().getRank() > 1)
        return emitError(tile.getLoc())
               << "this tile of `" << getDisplayName(tile.getMemref())
               << "` may lie outside it, and an instruction cannot skip that";
      if (tile)
        rows[op] = splitIntoLoads(tile);
      for (Operation *access : rows.lookup_or(op, SmallVector<Operation *>{op}))
        skipUnless(access, condition);
    }
    return success();
  }

  void eraseAllButCallChecks() {
    if (!function.getBody().hasOneBlock())
      return;
    Operation *end = function.front().getTerminator(),
              *last = start->getPrevNode();
    while (end->getNumOperands() == 0 && end->getPrevNode() != last)
      end->getPrevNode()->erase();
  }

private:
  /// What the program itself asserts of a call comes first, with its message.
  void hoistAssertions() {
    for (auto check :
         llvm::to_vector(function.front().getOps<cf::AssertOp>())) {
      Inspector inspector(check, start, dominance);
      if (!inspector.canCompute(check.getArg()))
        continue;
      if (check == start) {
        start = start->getNextNode();
        continue;
      }
      OpBuilder builder(start);
      check.getArgMutable().set(inspector.compute(builder, check.getArg()));
      check->moveBefore(start);
    }
  }

  /// The callee itself checks all this again, and what depends on data.
  void checkCallee(ArrayRef<Operation *> body) {
    if (body.empty() || getKernel(body.front()) ||
        !function.front().findAncestorOpInBlock(*body.front()))
      return;
    for (Operation *op : body)
      if (auto check = dyn_cast<cf::AssertOp>(op))
        if (op->getBlock() == start->getBlock())
          if (Inspector inspector(op, start, dominance);
              inspector.canCompute(check.getArg())) {
            OpBuilder builder(start);
            Value holds = inspector.compute(builder, check.getArg());
            builder.clone(*op)->setOperand(0, holds);
          }
    for (const CheckGroup &group :
         findGroups(body, /*hasUncheckedCallers=*/true))
      checkAt(group, start);
  }

  SmallVector<CheckGroup, 0> findGroups(ArrayRef<Operation *> roots,
                                        bool hasUncheckedCallers) {
    SmallVector<Operation *> ops;
    for (Operation *root : roots)
      root->walk<WalkOrder::PreOrder>([&](Operation *op) {
        if (isa<MatchShapeOp>(op)
                ? hasUncheckedCallers
                : isa<cf::AssertOp>(op) ||
                      llvm::any_of(op->getOperandTypes(),
                                   llvm::IsaPred<BaseMemRefType>))
          ops.push_back(op);
      });
    Groups groups;
    for (Operation *op : ops) {
      if (isa<cf::AssertOp>(op))
        groups.separateAt(op);
      for (const Requirement &need : getRequirements(op, dominance))
        groups.add(need);
    }
    return groups.take();
  }

  /// Where a check could stand, the earliest place first.
  SmallVector<Operation *> getPoints(Operation *op) {
    SmallVector<Operation *> points;
    bool isInKernel = getKernel(op) != nullptr;
    for (Operation *up = op->getParentOp(); up != function && !isInKernel;
         up = up->getParentOp()) {
      auto loop = dyn_cast<ForOp>(up);
      // An inspector has no vector form.
      if (loop && loop.getKind() == ForKind::Vectorized)
        points.clear();
      if (isa<LoopLikeOpInterface>(up))
        points.push_back(up);
    }
    Operation *top = function.front().findAncestorOpInBlock(*op);
    if (top && !top->isBeforeInBlock(start))
      points.push_back(start);
    std::reverse(points.begin(), points.end());
    return points;
  }

  bool checkAt(const CheckGroup &group, Operation *point) {
    Inspector inspector(group.least.op, point, dominance);
    if (!inspector.canCheck(group.least))
      return false;
    for (const Requirement *need : group.getEnds())
      inspector.emit(*need, /*isAtCall=*/point == start);
    return true;
  }

  bool checkAhead(const CheckGroup &group) {
    return llvm::any_of(getPoints(group.least.op), [&](Operation *point) {
      return checkAt(group, point);
    });
  }

  void checkInPlace(const CheckGroup &group) {
    Operation *first = group.least.op;
    ImplicitLocOpBuilder builder(first->getLoc(), first);
    for (const Requirement *need : group.getEnds()) {
      Value inside =
          emitIsInside(builder, *need, [](Value value) { return value; });
      OpBuilder inner = builder;
      if (need->when)
        inner.setInsertionPoint(
            scf::IfOp::create(builder, need->when).thenYield());
      emitCheck(inner, *need, inside);
      if (!getKernel(first))
        continue;
      if (need->when)
        inside = arith::SelectOp::create(
            builder, need->when, inside,
            arith::ConstantIntOp::create(builder, 1, 1));
      for (Operation *op : group.ops)
        guards.emplace_back(op, inside);
    }
  }

  func::FuncOp function;
  Callees &callees;
  DominanceInfo dominance;
  /// The checks of a call stand before this op.
  Operation *start = nullptr;
  SmallVector<std::pair<Operation *, Value>> guards;
};

struct CheckBounds : impl::CheckBoundsPassBase<CheckBounds> {
  using CheckBoundsPassBase::CheckBoundsPassBase;

  void runOnOperation() override {
    Callees callees(getOperation());
    getOperation()->walk([&](func::FuncOp function) {
      if (function.isExternal())
        return;
      Checker checker(function, callees);
      if (failed(checker.run()))
        return signalPassFailure();
      if (onlyAtCall)
        checker.eraseAllButCallChecks();
    });
  }
};

} // namespace
} // namespace mlir::tir
