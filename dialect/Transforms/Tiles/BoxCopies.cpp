#include "Transforms/Tiles/BoxCopies.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/TileLayout.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/BitVector.h"

namespace mlir::tir {
namespace {

/// A copy of more steps is not traced.
constexpr int64_t kMostTracedSteps = 1 << 20;

class BoxMatcher {
public:
  BoxMatcher(IndexAnalysis &analysis, BoxCopy &copy)
      : analysis(analysis), copy(copy), kernel(getKernel(copy.tile)),
        accessed(kernel), shape(copy.tile.getType().getShape()) {}

  const char *match() {
    MemRefType type = copy.tile.getType();
    if (type.getRank() < 2 || !type.hasStaticShape() ||
        !type.getLayout().isIdentity() || copy.tile.getAlign() ||
        !isOnlyAccessed(copy.tile) || getElementBits(type) % 8 != 0 ||
        type.getNumElements() != shape.end()[-2] * shape.back() ||
        shape.back() * getElementBytes(type) % kVectorBytes != 0 ||
        (shape.end()[-2] > kMostBoxExtent &&
         shape.end()[-2] % kSwizzleRows != 0) ||
        (!chooseSwizzle(copy.tile) && shape.back() > kMostBoxExtent))
      return "it is not one dense matrix whose rows have a multiple of 16 "
             "bytes";
    if (!findAccesses())
      return "it is not one plain copy of an array, with zeros for padding";
    findStatement();
    if (!findOrigin())
      return "it is not a box whose rows run along the array's last axis";
    int64_t unit = kVectorBytes / getElementBytes(type);
    if (!(analysis.mod(copy.origin.back(), unit) == 0))
      return "its rows may not start at a multiple of 16 bytes";
    if (!llvm::all_of(padding, [&](Value test) { return addLimit(test); }))
      return "its padding is not just beyond the ends of the array";
    if (!findOtherUsers())
      return "its other uses are not all in one loop with it, on one side";
    if (llvm::any_of(getPath(kernel, copy.statement), [&](Operation *up) {
          return getTag(up).empty() &&
                 (!isa<ForOp, scf::IfOp>(up) || up->getNumResults() > 0 ||
                  !llvm::all_of(up->getOperands(),
                                [&](Value v) { return isKnownAhead(v); }));
        }))
      return "whether it runs depends on the threads or on their results";
    return copy.isLoad ? checkLoad() : checkStore();
  }

private:
  bool findAccesses() {
    auto own = llvm::filter_to_vector(copy.tile->getUsers(), [&](auto *user) {
      return hasSingleEffect<MemoryEffects::Read>(user) != copy.isLoad;
    });
    if (own.size() != 1)
      return false;
    if (copy.isLoad) {
      store = dyn_cast<memref::StoreOp>(own[0]);
      Value value = store ? store.getValue() : nullptr;
      while (auto choice = value ? value.getDefiningOp<scf::IfOp>() : nullptr) {
        if (choice.getNumResults() != 1 ||
            !(matchPattern(choice.elseYield().getOperand(0), m_Zero()) ||
              matchPattern(choice.elseYield().getOperand(0), m_PosZeroFloat())))
          return false;
        padding.append(getConjuncts(choice.getCondition()));
        value = choice.thenYield().getOperand(0);
      }
      load = value ? value.getDefiningOp<memref::LoadOp>() : nullptr;
    } else {
      load = dyn_cast<memref::LoadOp>(own[0]);
      if (load && load->hasOneUse())
        store = dyn_cast<memref::StoreOp>(*load->user_begin());
      if (store && store.getValue() != load)
        return false;
    }
    if (!load || !store)
      return false;
    copy.array = copy.isLoad ? load.getMemRef() : store.getMemRef();
    inTile = copy.isLoad ? store.getIndices() : load.getIndices();
    auto type = cast<MemRefType>(copy.array.getType());
    auto view = copy.array.getDefiningOp<memref::ReinterpretCastOp>();
    auto alloc = copy.array.getDefiningOp<AllocOp>();
    Value whole = view ? view.getSource() : copy.array;
    return getMemory(copy.array) == Memory::Global &&
           isDefinedOutside(copy.array, kernel) && isDistinctBuffer(whole) &&
           type.getRank() >= 1 && !(alloc && alloc.getAlign()) &&
           (type.getLayout().isIdentity() ||
            (isParameter(copy.array) && type.isStrided()));
  }

  /// The outermost op that does nothing but the copy.
  void findStatement() {
    auto isForeign = [&](Operation *op) {
      if (op == store || op == load || isa<ForOp, scf::IfOp>(op))
        return false;
      return isa<memref::LoadOp>(op) ? getAccessedView(op) == copy.tile
                                     : !isMemoryEffectFree(op);
    };
    copy.statement = store;
    for (Operation *up = store->getParentOp();
         getTag(up).empty() && up->getNumResults() == 0 &&
         !holdsOp(up, isForeign);
         up = up->getParentOp())
      copy.statement = up;
  }

  /// Whether the producer warp can compute `value` by itself.
  bool isKnownAhead(Value value) {
    return !differsByThread(value) && !isComputedFrom(value, [&](Value source) {
      Operation *op = source.getDefiningOp();
      return op && kernel->isAncestor(op) && holdsOp(op, [&](Operation *part) {
               if (auto read = dyn_cast<memref::LoadOp>(part))
                 return getMemory(read.getMemRef()) != Memory::Global ||
                        accessed.mayWrite(read.getMemRef());
               return !isa<scf::IfOp>(part) && !isMemoryEffectFree(part);
             });
    });
  }

  bool isFixed(const IndexExpr &expr) {
    return !expr.overflowed && expr.allValues([&](Value value) {
      return isDefinedOutside(value, copy.statement) && isKnownAhead(value);
    });
  }

  /// Neighbouring axes that one fused loop runs through become one.
  void mergeAxes() {
    auto type = cast<MemRefType>(copy.array.getType());
    ValueRange indices = copy.isLoad ? load.getIndices() : store.getIndices();
    for (auto [axis, value] : llvm::enumerate(indices)) {
      IndexExpr index = analysis.read(value);
      auto follows = [&](Value place) {
        return isFixed(analysis.recombine(index - analysis.read(place)));
      };
      if (axis > 0 && type.getLayout().isIdentity() &&
          !type.isDynamicDim(axis)) {
        IndexExpr sum = inArray.back() * type.getDimSize(axis) + index;
        IndexExpr merged = analysis.recombine(sum);
        if (type.getDimSize(axis) == 1 ||
            (merged.getSize() < sum.getSize() &&
             llvm::none_of(inTile.take_back(2), follows))) {
          inArray.back() = merged;
          copy.lastAxes.back() = axis;
          continue;
        }
      }
      inArray.push_back(index);
      copy.lastAxes.push_back(axis);
    }
  }

  bool findOrigin() {
    mergeAxes();
    IndexExpr row = analysis.read(inTile[inTile.size() - 2]);
    for (auto [axis, index] : llvm::enumerate(inArray)) {
      IndexExpr start = index;
      if (axis + 1 == inArray.size()) {
        start = start - analysis.read(inTile.back());
      } else if (!isFixed(start) && !copy.rowAxis) {
        start = start - row;
        copy.rowAxis = axis;
      }
      if (!isFixed(copy.origin.emplace_back(analysis.recombine(start))))
        return false;
    }
    copy.limits.resize(inArray.size());
    return inArray.size() <= kMostMapAxes &&
           (copy.rowAxis || shape.end()[-2] == 1);
  }

  /// Whether `test` says that an index of the array is inside one of its ends.
  bool addLimit(Value test) {
    auto cmp = test.getDefiningOp<arith::CmpIOp>();
    std::optional<IndexExpr> margin =
        cmp ? analysis.readInequality(cmp) : std::nullopt;
    for (auto [index, limits] : llvm::zip(inArray, copy.limits)) {
      if (!margin)
        break;
      if (copy.isLoad && *margin == index)
        return true;
      IndexExpr end = analysis.recombine(*margin + index + 1);
      if (!end.overflowed && end.allValues([&](Value value) {
            return isDefinedOutside(value, kernel);
          })) {
        limits.push_back(end);
        return true;
      }
    }
    return false;
  }

  bool findOtherUsers() {
    Block *block = copy.statement->getBlock();
    SmallVector<Operation *> users(copy.tile->getUsers());
    for (Operation *user : copy.tile->getUsers())
      if (isa<TileOp>(user))
        llvm::append_range(users, user->getUsers());
    for (Operation *user : users) {
      if (user == load || user == store)
        continue;
      Operation *top = block->findAncestorOpInBlock(*user);
      if (!top || top == copy.statement ||
          copy.statement->isBeforeInBlock(top) != copy.isLoad)
        return false;
      // The instruction that takes a tile is what reads it.
      if (auto tile = dyn_cast<TileOp>(user); tile && !mayBeStale(tile))
        continue;
      if (!copy.first || top->isBeforeInBlock(copy.first))
        copy.first = top;
      if (!copy.last || copy.last->isBeforeInBlock(top))
        copy.last = top;
    }
    return copy.first;
  }

  static bool repeats(Operation *op) {
    NestLoop loop(op);
    return loop && loop.getTag().empty() && loop.getCount() != 1;
  }

  const char *checkLoad() {
    if (accessed.mayWrite(copy.array))
      return "its kernel may write the array";
    // What the threads would leave out must not be in use from an earlier copy.
    bool isFresh = copy.tile->hasAttr(kSlotsAttr) ||
                   llvm::none_of(getPath(kernel, store), [&](Operation *up) {
                     return repeats(up) && !up->isAncestor(copy.tile) &&
                            !copy.statement->isAncestor(up);
                   });
    return isFresh || covers() ? nullptr
                               : "it may carry values between iterations";
  }

  const char *checkStore() {
    AccessedBuffers others(kernel, [&](Operation *op) { return op == store; });
    if (others.mayTouch(copy.array))
      return "its kernel also uses the array elsewhere";
    if (llvm::any_of(getPath(kernel, copy.statement), [&](Operation *up) {
          return repeats(up) &&
                 !separatesIterations(NestLoop(up), store.getIndices(), up);
        }))
      return "it may write an element twice";
    if (!llvm::all_of(copy.origin, [&](const IndexExpr &start) {
          return analysis.isNonNegative(start);
        }))
      return "it may start before the array";
    return covers() ? nullptr : "it does not copy the whole buffer";
  }

  /// Whether every element is copied, but for a store's beyond the limits. It
  /// runs through the iterations of the threads.
  bool covers() {
    SmallVector<std::pair<Value, int64_t>> counters;
    SmallVector<IndexExpr> margins;
    int64_t steps = 1;
    for (Operation *up : getPath(kernel, store)) {
      if (!bindsThreads(up) && !copy.statement->isAncestor(up))
        continue;
      if (auto loop = dyn_cast<ForOp>(up)) {
        int64_t count = NestLoop(loop).getCount().value_or(0);
        if (!loop.isNormalized() || count < 1 ||
            count > kMostTracedSteps / steps)
          return false;
        steps *= counters.emplace_back(loop.getInductionVar(), count).second;
        continue;
      }
      auto branch = dyn_cast<scf::IfOp>(up);
      if (!branch ||
          !branch.getThenRegion().isAncestor(store->getParentRegion()))
        return false;
      for (Value test : getConjuncts(branch.getCondition())) {
        if (!copy.isLoad && addLimit(test))
          continue;
        auto cmp = test.getDefiningOp<arith::CmpIOp>();
        auto margin = cmp ? analysis.readInequality(cmp) : std::nullopt;
        if (!margin)
          return false;
        margins.push_back(*margin);
      }
    }

    IndexExpr place = analysis.read(inTile[inTile.size() - 2]) * shape.back() +
                      analysis.read(inTile.back());
    llvm::BitVector seen(copy.tile.getType().getNumElements());
    for (int64_t step = 0; step < steps; ++step) {
      auto evaluate = [&](const IndexExpr &expr) {
        auto valueOf = [&](Value value) -> std::optional<IndexExpr> {
          int64_t rest = step;
          for (auto [variable, count] : counters) {
            if (variable == value)
              return rest % count;
            rest /= count;
          }
          return std::nullopt;
        };
        return analysis.substitute(expr, valueOf).getConstant().value_or(-1);
      };
      if (int64_t at = evaluate(place);
          at >= 0 && at < seen.size() &&
          llvm::all_of(
              margins, [&](auto &each) { return evaluate(each) >= 0; }))
        seen.set(at);
    }
    return seen.all();
  }

  IndexAnalysis &analysis;
  BoxCopy &copy;
  Operation *kernel;
  AccessedBuffers accessed;
  ArrayRef<int64_t> shape;
  memref::LoadOp load;
  memref::StoreOp store;
  SmallVector<IndexExpr, 0> inArray;
  ValueRange inTile;
  /// Where one of these fails, a load gives zero.
  SmallVector<Value> padding;
};

} // namespace

const char *matchBoxCopy(IndexAnalysis &analysis, BoxCopy &copy) {
  return BoxMatcher(analysis, copy).match();
}

} // namespace mlir::tir
