// Gives vectorized loops in kernels loads and stores of up to 16 bytes.

#include "Analysis/Buffers.h"
#include "Transforms/Common/LoopRewrites.h"
#include "Transforms/Gpu/Bindings.h"
#include "Transforms/Gpu/Interleaver.h"
#include "Transforms/Gpu/Passes.h"

#include <numeric>

namespace mlir::tir {
#define GEN_PASS_DEF_VECTORIZEACCESSESPASS
#include "Transforms/Gpu/Passes.h.inc"

namespace {

constexpr int64_t kMostLanes = 16;

/// What the host is to test: the power of two that each size, or the address of
/// each parameter, is a multiple of.
using Assumptions = llvm::MapVector<Value, int64_t>;

/// The lanes of one loop, with adjacent accesses merged.
class Lanes : public Interleaver {
public:
  /// Adds to `assumed`, if it is not null.
  Lanes(OpBuilder &builder, ForOp loop, int64_t count,
        const VarianceAnalysis &varying, Assumptions *assumed)
      : Interleaver(builder, loop, count, varying), kernel(getKernel(loop)),
        variable(loop.getInductionVar()), assumed(assumed) {
    loop.walk([&](Operation *op) {
      if (isa<memref::LoadOp, memref::StoreOp>(op))
        widths[op] = chooseWidth(op);
    });
  }

private:
  /// Splits `expr` into its value in lane 0 and its growth from lane to lane.
  std::optional<std::pair<IndexExpr, int64_t>> split(const IndexExpr &expr) {
    std::optional<int64_t> stride = expr.getStride(variable);
    if (!stride || expr.overflowed || !expr.allValues([&](Value value) {
          return value == variable || !varying.contains(value);
        }))
      return std::nullopt;
    return std::pair(expr - analysis.read(variable) * *stride, *stride);
  }

  /// With `needed`, values from the host count if they are added to it.
  bool isMultiple(const IndexExpr &expr, int64_t of, Assumptions *needed,
                  int depth = 0) {
    auto holds = [&](IndexExpr::Term term) {
      int64_t rest = of / std::gcd(term.factor, of);
      Value value = term.atom->value;
      if (rest == 1 || (value && assumed && assumed->lookup(value) >= rest))
        return true;
      if (!value || depth > 4)
        return false;
      if (auto product = value.getDefiningOp<arith::MulIOp>()) {
        // A flat index has its stride on the right.
        for (Value factor : llvm::reverse(product->getOperands())) {
          Assumptions more = needed ? *needed : Assumptions();
          if (!isMultiple(analysis.read(factor), rest, needed ? &more : nullptr,
                          depth + 1))
            continue;
          if (needed)
            *needed = more;
          return true;
        }
      }
      if (!needed || !isDefinedOutside(value, kernel))
        return false;
      (*needed)[value] = std::max(needed->lookup(value), rest);
      return true;
    };
    return expr.constant % of == 0 && llvm::all_of(expr.terms, holds);
  }

  /// How many lanes one instruction can serve.
  int64_t chooseWidth(Operation *access) {
    Value view = getAccessedView(access), root = getRootBuffer(view);
    auto type = cast<MemRefType>(view.getType());
    Type element = type.getElementType();
    auto flat = view.getDefiningOp<memref::ReinterpretCastOp>();
    bool startsAtRoot = view == root || (flat && flat.getSource() == root);
    bool isParameter = isa<BlockArgument>(root);
    if (type.getRank() != 1 || !type.getLayout().isIdentity() ||
        !element.isIntOrFloat() || !startsAtRoot || !isDistinctBuffer(root) ||
        element.getIntOrFloatBitWidth() != getElementBytes(type) * 8 ||
        getMemory(root) == Memory::Local || (isParameter && !assumed))
      return 1;
    auto index = split(analysis.read((*getAccessIndices(access))[0].get()));
    if (!index || index->second != 1)
      return 1;

    for (int64_t width = kVectorBytes / getElementBytes(type); width > 1;
         width /= 2) {
      Assumptions needed;
      if (lanes.size() % width != 0 ||
          !(isMultiple(index->first, width, nullptr) ||
            (assumed && isMultiple(index->first, width, &needed))))
        continue;
      if (isParameter)
        needed[root] = width * getElementBytes(type);
      for (auto [value, multiple] : needed)
        (*assumed)[value] = std::max(assumed->lookup(value), multiple);
      return width;
    }
    return 1;
  }

  bool emitTogether(Operation &op) override {
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return emitGuarded(branch);
    int64_t width = widths.lookup(&op);
    if (width < 2)
      return false;
    for (size_t first = 0; first < lanes.size(); first += width)
      emitAccess(&op, MutableArrayRef(lanes).slice(first, width));
    return true;
  }

  void emitAccess(Operation *access, MutableArrayRef<IRMapping> group) {
    Location loc = access->getLoc();
    Value view = group.front().lookupOrDefault(getAccessedView(access));
    Value index =
        group.front().lookupOrDefault((*getAccessIndices(access))[0].get());
    auto memory = cast<MemRefType>(view.getType());
    auto type = VectorType::get(group.size(), memory.getElementType());
    uint64_t bytes = group.size() * getElementBytes(memory);
    if (auto store = dyn_cast<memref::StoreOp>(access)) {
      SmallVector<Value> values;
      for (IRMapping &lane : group)
        values.push_back(lane.lookupOrDefault(store.getValue()));
      vector::StoreOp::create(builder, loc, pack(loc, type, values), view,
                              index)
          .setAlignment(bytes);
      return;
    }
    auto load = vector::LoadOp::create(builder, loc, type, view, index);
    load.setAlignment(bytes);
    for (auto [at, lane] : llvm::enumerate(group))
      lane.map(access->getResult(0),
               vector::ExtractOp::create(builder, loc, load, at).getResult());
  }

  /// A copy stores the very vector that it loaded.
  Value pack(Location loc, VectorType type, ArrayRef<Value> values) {
    auto first = values.front().getDefiningOp<vector::ExtractOp>();
    bool isCopy = first && first.getSource().getType() == type;
    for (auto [at, value] : llvm::enumerate(values)) {
      auto part = value.getDefiningOp<vector::ExtractOp>();
      isCopy = isCopy && part && part.getSource() == first.getSource() &&
               part.getStaticPosition().front() == static_cast<int64_t>(at);
    }
    if (isCopy)
      return first.getSource();
    return vector::FromElementsOp::create(builder, loc, type, values);
  }

  /// Merges the accesses under a condition that differs between lanes, for the
  /// case that all lanes pass it.
  bool emitGuarded(scf::IfOp branch) {
    bool gains = false, isExact = true;
    branch.thenBlock()->walk(
        [&](Operation *op) { gains |= widths.lookup(op) > 1; });
    if (!gains)
      return false;
    auto count = static_cast<int64_t>(lanes.size());
    SetVector<Value> tests;
    for (Value conjunct : getConjuncts(branch.getCondition())) {
      auto cmp = conjunct.getDefiningOp<arith::CmpIOp>();
      auto margin = cmp ? analysis.readInequality(cmp) : std::nullopt;
      auto line = margin ? split(*margin) : std::nullopt;
      if (!line) {
        isExact &= !varying.contains(conjunct);
        for (IRMapping &lane : lanes)
          tests.insert(lane.lookupOrDefault(conjunct));
        continue;
      }
      // One end decides for all lanes, and a bound may fall between vectors.
      auto [start, stride] = *line;
      IRMapping &tightest = stride < 0 ? lanes.back() : lanes.front();
      tests.insert(tightest.lookupOrDefault(conjunct));
      isExact &= stride == 0 ||
                 (std::abs(stride) == 1 && llvm::isPowerOf2_64(count) &&
                  isMultiple(start + (stride < 0 ? 1 : 0), count, nullptr));
    }
    emitBranch(branch, conjoin(builder, branch.getLoc(), tests.getArrayRef()),
               isExact);
    return true;
  }

  Operation *kernel;
  Value variable;
  Assumptions *assumed;
  IndexAnalysis analysis;
  DenseMap<Operation *, int64_t> widths;
};

/// Cuts a long or symbolic loop into vectors of its widest element, and gives
/// the loop over one of them.
ForOp cutIntoVectors(PatternRewriter &rewriter, ForOp loop) {
  int64_t widest = 1;
  loop.walk([&](Operation *op) {
    if (getAccessIndices(op))
      widest = std::max(widest, getElementBytes(cast<MemRefType>(
                                    getAccessedView(op).getType())));
  });
  int64_t width = std::max<int64_t>(kVectorBytes / widest, 1);
  Location loc = loop.getLoc();
  IndexAnalysis analysis;
  IndexExpr extent = analysis.read(loop.getExtent());
  IndexExpr count = analysis.div(extent + (width - 1), width);
  ForOp outer =
      createLoop(rewriter, loc, loop.getVarName(), loop.getMin(),
                 analysis.emit(rewriter, loc, count), loop.getStep(), "");
  if (count.getConstant() && count.constant <= kMostLanes)
    outer.setKind(ForKind::Unrolled);
  rewriter.setInsertionPointToStart(outer.getBody());
  ForOp inner =
      createLoop(rewriter, loc, loop.getVarName(), loop.getMin(),
                 analysis.emit(rewriter, loc, width), loop.getStep(), "");
  rewriter.setInsertionPointToStart(inner.getBody());
  IndexExpr position = analysis.read(outer.getInductionVar()) * width +
                       analysis.read(inner.getInductionVar());
  Value variable = analysis.emit(rewriter, loc, position);
  if (!(count * width == extent)) {
    Value inside = arith::CmpIOp::create(
        rewriter, loc, arith::CmpIPredicate::slt, variable, loop.getExtent());
    rewriter.setInsertionPoint(
        scf::IfOp::create(rewriter, loc, inside).thenYield());
  }
  cloneIteration(rewriter, loop, variable);
  rewriter.eraseOp(loop);
  return inner;
}

struct InterleaveLanes : OpRewritePattern<ForOp> {
  InterleaveLanes(MLIRContext *context, Assumptions *assumed)
      : OpRewritePattern(context), assumed(assumed) {}

  LogicalResult matchAndRewrite(ForOp loop,
                                PatternRewriter &rewriter) const override {
    if (loop.getKind() != ForKind::Vectorized || !loop.isNormalized())
      return rewriter.notifyMatchFailure(loop, "not a normalized vector loop");
    rewriter.setInsertionPoint(loop);
    std::optional<int64_t> count = getConstantIntValue(loop.getExtent());
    bool isShort = count && *count >= 1 && *count <= kMostLanes;
    // Of nested vector loops, the innermost has taken the lanes.
    bool isSmall = getUnrolledSize(loop) < 4096;
    bool isPlain = !isConvergent(loop) && !holdsOp(loop, keepsItsOrder) &&
                   isSmall &&
                   !(IndexAnalysis().read(loop.getExtent()) * 4).overflowed;
    loop.walk([&](Operation *op) {
      isPlain &= !isa<vector::LoadOp, vector::StoreOp>(op);
    });
    if (!isPlain) {
      rewriter.modifyOpInPlace(loop, [&] {
        loop.setKind(isShort && isSmall ? ForKind::Unrolled : ForKind::Serial);
      });
      return success();
    }

    if (!isShort)
      loop = cutIntoVectors(rewriter, loop);
    VarianceAnalysis varying = getLaneDependents(
        loop, [&](Value buffer) { return !isDefinedOutside(buffer, loop); });
    rewriter.setInsertionPoint(loop);
    Lanes(rewriter, loop, *getConstantIntValue(loop.getExtent()), varying,
          assumed)
        .emitBlock(*loop.getBody());
    rewriter.eraseOp(loop);
    return success();
  }

  Assumptions *assumed;
};

void vectorize(Operation *kernel, Assumptions *assumed) {
  walkPatterns<InterleaveLanes>(kernel, assumed);
}

Value emitTest(OpBuilder &builder, Location loc, const Assumptions &assumed) {
  SmallVector<Value> tests;
  for (auto [value, multiple] : assumed) {
    Value number = value;
    if (isa<MemRefType>(value.getType()))
      number =
          memref::ExtractAlignedPointerAsIndexOp::create(builder, loc, value);
    Value low = arith::AndIOp::create(
        builder, loc, number,
        arith::ConstantIndexOp::create(builder, loc, multiple - 1));
    tests.push_back(
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq, low,
                              arith::ConstantIndexOp::create(builder, loc, 0)));
  }
  return conjoin(builder, loc, tests);
}

struct VectorizeAccesses : impl::VectorizeAccessesPassBase<VectorizeAccesses> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    for (Operation *kernel : getKernels(getOperation())) {
      rewriter.setInsertionPoint(kernel);
      Operation *unaligned = rewriter.clone(*kernel);
      Assumptions assumed;
      vectorize(kernel, &assumed);
      if (assumed.empty()) {
        rewriter.eraseOp(unaligned);
        continue;
      }
      vectorize(unaligned, nullptr);
      Location loc = kernel->getLoc();
      auto choice =
          scf::IfOp::create(rewriter, loc, emitTest(rewriter, loc, assumed),
                            /*withElseRegion=*/true);
      rewriter.moveOpBefore(kernel, choice.thenYield());
      rewriter.moveOpBefore(unaligned, choice.elseYield());
    }
  }
};

} // namespace
} // namespace mlir::tir
