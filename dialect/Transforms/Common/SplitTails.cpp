// Separates the iterations that need no guard from the rest.

#include "Analysis/IndexAnalysis.h"
#include "Analysis/Threads.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SPLITTAILSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// The bounds of a cut loop become part of the bounds inside it, so they would
/// grow exponentially with the depth.
constexpr size_t kMostAtomsInBounds = 24;

constexpr int64_t kLargeKernel = 2000, kCostlyBranch = 64;
constexpr double kLeastGuardedShare = 0.2;

/// A comparison that has a known value in the iterations where `margin >= 0`.
struct Guard {
  arith::CmpIOp cmp;
  bool value;
  IndexExpr margin;
};

/// The value that `cmp` has in most iterations, judging by how it is used.
bool getUsualValue(arith::CmpIOp cmp) {
  if (cmp.getPredicate() == arith::CmpIPredicate::eq)
    return false;
  return !llvm::all_of(cmp->getUsers(), llvm::IsaPred<arith::OrIOp>) ||
         cmp.getPredicate() == arith::CmpIPredicate::ne;
}

SmallVector<Guard> findGuards(IndexAnalysis &analysis, ForOp loop) {
  Value variable = loop.getInductionVar();
  VarianceAnalysis perThread = getThreadVariance(loop);
  // What the body computes first is as fixed for an iteration as the variable.
  auto isFixed = [&](Value value) {
    if (perThread.contains(value))
      return false;
    return value == variable || isDefinedOutside(value, loop) ||
           (value.getParentBlock() == loop.getBody() &&
            isa<arith::MulIOp, FloorDivOp, FloorModOp>(value.getDefiningOp()));
  };
  Operation *nest = loop.getThread() ? getKernel(loop) : loop;
  auto isOutside = [&](Value value) { return isDefinedOutside(value, nest); };

  SmallVector<Guard> guards;
  loop.walk([&](arith::CmpIOp cmp) {
    std::optional<IndexExpr> holds = analysis.readInequality(cmp);
    if (cmp->use_empty() || !holds || analysis.decide(cmp))
      return;
    bool value = getUsualValue(cmp);
    for (const IndexExpr &margin :
         analysis.lowerBounds(value ? *holds : -*holds - 1, isFixed)) {
      if (margin.allValues(isOutside) || analysis.isNonNegative(-margin - 1))
        continue;
      guards.push_back({cmp, value, margin});
      return;
    }
  });
  return guards;
}

/// What part of the ops in `op`, once unrolled, is in a branch on `guards`.
double getGuardedShare(Operation *op, ArrayRef<Guard> guards) {
  if (auto branch = dyn_cast<scf::IfOp>(op))
    for (Value test : getConjuncts(branch.getCondition()))
      if (llvm::any_of(guards, [&](Guard guard) {
            return guard.cmp == test.getDefiningOp();
          }))
        return 1;
  double all = 1, guarded = 0;
  for (Region &region : op->getRegions()) {
    for (Operation &nested : region.getOps()) {
      auto size = static_cast<double>(getUnrolledSize(&nested));
      all += size;
      guarded += size * getGuardedShare(&nested, guards);
    }
  }
  return guarded / all;
}

/// Whether `loop` only takes several large parallel nests in turn, as the steps
/// of a blocked factorization do. A copy of it would use up their budgets.
bool alternatesNests(ForOp loop) {
  constexpr int64_t kLargeNest = 300;
  int count = 0;
  loop.getBody()->walk<WalkOrder::PreOrder>([&](ForOp inner) {
    count += inner.getKind() == ForKind::Parallel &&
             getUnrolledSize(inner) >= kLargeNest;
    return WalkResult::skip();
  });
  return loop.getKind() == ForKind::Serial && count > 1;
}

/// Splitting is a search with a budget, so this drives the rewrites itself.
class Splitter {
public:
  Splitter(MLIRContext *context, int64_t budget)
      : rewriter(context), budget(budget) {}

  /// The common case comes first, so that it is the tails that go without.
  void visit(Operation *op) {
    auto loop = dyn_cast<ForOp>(op);
    if (loop && loop.isNormalized() && isSplittable(loop) && split(loop))
      return;
    for (Region &region : op->getRegions())
      for (Block &block : region)
        visitChildren(block);
  }

private:
  /// A kernel splits as a whole, if it has loops to gain from that.
  static bool isSplittable(ForOp loop) {
    if (!loop.getThread())
      return !holdsBinding(loop);
    ForOp innermost = getLaunchLoops(getKernel(loop)).back();
    return loop == innermost && loop->hasAttr(kLaunchAttr) &&
           loop.getBody()
               ->walk([](ForOp) { return WalkResult::interrupt(); })
               .wasInterrupted();
  }

  void visitChildren(Block &block) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block)))
      if (op->getNumRegions() > 0)
        visit(op);
  }

  bool split(ForOp loop) {
    // Lanes are masked, and unrolled copies fold their own guards.
    if (loop.getKind() == ForKind::Vectorized ||
        loop.getKind() == ForKind::Unrolled)
      return false;
    if (unswitch(loop))
      return true;
    IndexAnalysis analysis;
    SmallVector<Guard> guards = findGuards(analysis, loop);
    if (guards.empty())
      return false;

    Value variable = loop.getInductionVar();
    auto isLinear = [&](const Guard &guard) {
      return guard.margin.getStride(variable) &&
             guard.margin.allValues([&](Value value) {
               return value == variable || isDefinedOutside(value, loop);
             });
    };
    if (loop.getKind() == ForKind::Serial && llvm::all_of(guards, isLinear))
      return cutRange(analysis, loop, guards);
    branchInside(analysis, loop, guards);
    return false;
  }

  /// Copies an innermost loop of a CPU for each way of a costly branch that is
  /// the same in all iterations. LLVM gives up on that in a long function.
  bool unswitch(ForOp loop) {
    if (loop.getKind() != ForKind::Serial || getKernel(loop))
      return false;
    Value condition;
    for (Operation &op : *loop.getBody()) {
      if (holdsOp(&op, llvm::IsaPred<LoopLikeOpInterface>))
        return false;
      if (auto branch = dyn_cast<scf::IfOp>(op);
          branch && branch.elseBlock() &&
          isDefinedOutside(branch.getCondition(), loop) &&
          !getConstantIntValue(branch.getCondition()) &&
          getUnrolledSize(branch) >= kCostlyBranch)
        condition = branch.getCondition();
    }
    if (!condition || !spend(getUnrolledSize(loop)))
      return false;
    rewriter.setInsertionPoint(loop);
    auto choice = scf::IfOp::create(rewriter, loop.getLoc(), condition,
                                    /*withElseRegion=*/true);
    for (bool value : {true, false}) {
      rewriter.setInsertionPoint(value ? choice.thenYield()
                                       : choice.elseYield());
      IRMapping mapping;
      mapping.map(condition, arith::ConstantIntOp::create(
                                 rewriter, loop.getLoc(), value, 1));
      rewriter.clone(*loop, mapping);
    }
    rewriter.eraseOp(loop);
    visit(choice);
    return true;
  }

  bool spend(int64_t ops) {
    if (ops > budget)
      return false;
    budget -= ops;
    return true;
  }

  void settle(Operation *cmp, bool value) {
    rewriter.setInsertionPoint(cmp);
    rewriter.replaceAllUsesWith(
        cmp->getResult(0),
        arith::ConstantIntOp::create(rewriter, cmp->getLoc(), value, 1));
  }

  /// Cuts the loop into a head, the iterations with no guards, and a tail.
  bool cutRange(IndexAnalysis &analysis, ForOp loop, ArrayRef<Guard> guards) {
    IndexExpr variable = analysis.read(loop.getInductionVar());
    IndexExpr extent = analysis.max(analysis.read(loop.getExtent()), 0);
    IndexExpr begin = 0, end = extent;
    SmallVector<Guard> decided;
    for (const Guard &guard : guards) {
      int64_t stride = *guard.margin.getStride(loop.getInductionVar());
      IndexExpr room =
          analysis.div(guard.margin - variable * stride, std::abs(stride));
      IndexExpr first = stride > 0 ? analysis.max(begin, -room) : begin;
      IndexExpr last = stride > 0 ? end : analysis.min(end, room + 1);
      if (first.getSize() + last.getSize() > kMostAtomsInBounds)
        continue;
      begin = first;
      end = last;
      decided.push_back(guard);
    }
    begin = analysis.min(begin, extent);
    end = analysis.max(end, begin);
    IndexExpr middle = end - begin, rest = extent - end;
    if (decided.empty() || middle.overflowed || rest.overflowed || middle == 0)
      return false;
    int64_t copies = !(begin == 0) + !(rest == 0);
    if (!spend(copies * getUnrolledSize(loop)))
      return false;

    Location loc = loop.getLoc();
    auto narrow = [&](ForOp part, const IndexExpr &first,
                      const IndexExpr &count) {
      rewriter.setInsertionPoint(part);
      Value firstValue = analysis.emit(rewriter, loc, first);
      Value countValue = analysis.emit(rewriter, loc, count);
      setLoopRange(rewriter, part, firstValue, countValue);
    };
    SmallVector<ForOp> parts{loop};
    if (!(rest == 0)) {
      rewriter.setInsertionPointAfter(loop);
      parts.push_back(cast<ForOp>(rewriter.clone(*loop)));
      narrow(parts.back(), end, rest);
    }
    if (!(begin == 0)) {
      rewriter.setInsertionPoint(loop);
      parts.push_back(cast<ForOp>(rewriter.clone(*loop)));
      narrow(parts.back(), 0, begin);
    }
    narrow(loop, begin, middle);
    for (const Guard &guard : decided)
      settle(guard.cmp, guard.value);
    for (ForOp part : parts)
      visitChildren(*part.getBody());
    return true;
  }

  /// Keeps one loop, whose iterations each choose a copy of the body.
  void branchInside(IndexAnalysis &analysis, ForOp loop,
                    ArrayRef<Guard> guards) {
    Block *body = loop.getBody();
    // A kernel compares at its top what it tests deep inside.
    auto start = llvm::find_if(*body, [&](Operation &op) {
      return op.getNumRegions() > 0 || !isPure(&op) ||
             (loop.getThread() && isa<arith::CmpIOp>(op));
    });
    auto isEarly = [&](Value value) {
      Operation *op = value.getDefiningOp();
      return !op || op->getBlock() != body || op->isBeforeInBlock(&*start);
    };
    // A comparison in the body itself runs once an iteration either way.
    SmallVector<Guard> usable;
    for (const Guard &guard : guards)
      if ((guard.cmp->getBlock() != body || loop.getThread()) &&
          guard.margin.allValues(isEarly))
        usable.push_back(guard);
    // A large kernel is not worth doubling for a few tests around its loads.
    bool isWasteful = loop.getThread() &&
                      getUnrolledSize(loop) > kLargeKernel &&
                      getGuardedShare(loop, usable) < kLeastGuardedShare;
    if (usable.empty() || isWasteful || !spend(getUnrolledSize(loop)))
      return;

    Location loc = loop.getLoc();
    rewriter.setInsertionPoint(&*start);
    Value zero = arith::ConstantIndexOp::create(rewriter, loc, 0);
    SmallVector<IndexExpr> margins;
    SmallVector<Value> tests;
    for (const Guard &guard : usable) {
      if (llvm::is_contained(margins, guard.margin))
        continue;
      margins.push_back(guard.margin);
      tests.push_back(arith::CmpIOp::create(
          rewriter, loc, arith::CmpIPredicate::sge,
          analysis.emit(rewriter, loc, guard.margin), zero));
    }
    auto branch =
        scf::IfOp::create(rewriter, loc, conjoin(rewriter, loc, tests),
                          /*withElseRegion=*/true);

    IRMapping mapping;
    rewriter.setInsertionPoint(branch.elseYield());
    if (std::optional<int64_t> only = getOnlyTail(analysis, loop, margins)) {
      mapping.map(loop.getInductionVar(),
                  arith::ConstantIndexOp::create(rewriter, loc, *only));
      for (Operation &op :
           llvm::make_range(body->begin(), branch->getIterator()))
        rewriter.clone(op, mapping);
    }
    while (Operation *op = branch->getNextNode()) {
      rewriter.clone(*op, mapping);
      rewriter.moveOpBefore(op, branch.thenYield());
    }
    for (const Guard &guard : usable)
      settle(guard.cmp, guard.value);
  }

  /// The last iteration, if it alone fails the tests. Its masks are constants.
  static std::optional<int64_t> getOnlyTail(IndexAnalysis &analysis, ForOp loop,
                                            ArrayRef<IndexExpr> margins) {
    std::optional<int64_t> extent = getConstantIntValue(loop.getExtent());
    IndexExpr variable = analysis.read(loop.getInductionVar());
    auto holdsUntilLast = [&](const IndexExpr &margin) {
      int64_t stride = margin.getStride(loop.getInductionVar()).value_or(0);
      IndexExpr beforeLast = margin + (-variable + (*extent - 2)) * stride;
      return stride < 0 && analysis.isNonNegative(beforeLast);
    };
    if (!extent || !llvm::all_of(margins, holdsUntilLast))
      return std::nullopt;
    return *extent - 1;
  }

  IRRewriter rewriter;
  int64_t budget;
};

struct SplitTails : impl::SplitTailsPassBase<SplitTails> {
  using SplitTailsPassBase::SplitTailsPassBase;

  void runOnOperation() override {
    SmallVector<ForOp> nests;
    getOperation()->walk<WalkOrder::PreOrder>([&](ForOp loop) {
      if (alternatesNests(loop))
        return WalkResult::advance();
      nests.push_back(loop);
      return WalkResult::skip();
    });
    for (ForOp nest : nests)
      Splitter(&getContext(), budget).visit(nest);
  }
};

} // namespace
} // namespace mlir::tir
