// Replaces the gathers of neighbouring columns by loads of rows, and shuffles.

#include "Analysis/Buffers.h"
#include "Transforms/Cpu/Passes.h"

#include "mlir/IR/Matchers.h"

namespace mlir::tir {
#define GEN_PASS_DEF_TRANSPOSEGATHERSPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// Fewer columns are gathered as quickly as their rows are put together.
constexpr size_t kFewestColumns = 4;
/// More rows than this would not stay in registers.
constexpr size_t kMostColumns = 16;

/// A gather of `rows` elements, `stride` apart. Any further lanes are zero.
struct Column {
  vector::GatherOp op;
  int64_t stride, rows;
};

/// How many of the first lanes are on, if that is constant and no other is.
std::optional<int64_t> countLanes(Value mask, int64_t lanes) {
  if (matchPattern(mask, m_One()))
    return lanes;
  if (auto prefix = mask.getDefiningOp<vector::ConstantMaskOp>())
    return prefix.getMaskDimSizes().front();
  auto prefix = mask.getDefiningOp<vector::CreateMaskOp>();
  return prefix ? getConstantIntValue(prefix.getOperand(0)) : std::nullopt;
}

std::optional<Column> readColumn(vector::GatherOp op) {
  VectorType type = op.getVectorType();
  auto buffer = dyn_cast<MemRefType>(op.getBaseType());
  DenseIntElementsAttr offsets;
  if (type.getRank() != 1 || type.isScalable() ||
      !llvm::isPowerOf2_64(type.getNumElements()) ||
      type.getNumElements() < 2 || !buffer || buffer.getRank() != 1 ||
      !buffer.getLayout().isIdentity() ||
      !isDistinctBuffer(getRootBuffer(op.getBase())) ||
      !matchPattern(op.getIndices(), m_Constant(&offsets)) ||
      !(matchPattern(op.getPassThru(), m_Zero()) ||
        matchPattern(op.getPassThru(), m_PosZeroFloat())))
    return std::nullopt;
  int64_t stride = offsets.getValues<APInt>()[1].getSExtValue();
  for (auto [lane, offset] : llvm::enumerate(offsets))
    if (offset.getSExtValue() != static_cast<int64_t>(lane) * stride)
      return std::nullopt;
  int64_t rows = countLanes(op.getMask(), type.getNumElements()).value_or(0);
  if (rows < 1 || rows > type.getNumElements())
    return std::nullopt;
  return Column{op, stride, rows};
}

/// The even or the odd elements of `low` and then of `high`.
Value takeAlternate(OpBuilder &builder, Value low, Value high, int64_t parity) {
  int64_t lanes = cast<VectorType>(low.getType()).getNumElements();
  return vector::ShuffleOp::create(
      builder, low.getLoc(), low, high,
      llvm::map_to_vector(llvm::seq(lanes),
                          [&](int64_t lane) { return 2 * lane + parity; }));
}

/// `columns` start at consecutive elements, and are a power of two in number.
void transpose(RewriterBase &rewriter, ArrayRef<Column> columns) {
  auto [first, stride, rows] = columns.front();
  Location loc = first.getLoc();
  VectorType type = first.getVectorType();
  auto rowType = VectorType::get(columns.size(), type.getElementType());
  rewriter.setInsertionPoint(first);
  SmallVector<Value> parts;
  for (int64_t row = 0; row < type.getNumElements(); ++row) {
    if (row >= rows) {
      parts.push_back(arith::ConstantOp::create(rewriter, loc,
                                                rewriter.getZeroAttr(rowType)));
      continue;
    }
    Value start = arith::AddIOp::create(
        rewriter, loc, first.getOffsets().front(),
        arith::ConstantIndexOp::create(rewriter, loc, row * stride));
    parts.push_back(
        vector::LoadOp::create(rewriter, loc, rowType, first.getBase(), start));
  }
  // Join the rows into whole vectors, which then hold the rectangle in order.
  for (int64_t width = columns.size(); parts.size() > columns.size();) {
    width *= 2;
    for (size_t at = 0; 2 * at < parts.size(); ++at)
      parts[at] = vector::ShuffleOp::create(rewriter, loc, parts[2 * at],
                                            parts[2 * at + 1],
                                            llvm::to_vector(llvm::seq(width)));
    parts.truncate(parts.size() / 2);
  }
  // Each round moves one bit of the column from the bottom of an element's
  // position to the top.
  for (size_t sorted = 1; sorted < columns.size(); sorted *= 2) {
    SmallVector<Value> next;
    for (int64_t parity : {0, 1})
      for (size_t at = 0; at < parts.size(); at += 2)
        next.push_back(
            takeAlternate(rewriter, parts[at], parts[at + 1], parity));
    parts = next;
  }
  for (auto [column, part] : llvm::zip(columns, parts))
    rewriter.replaceOp(column.op, part);
}

/// The gathers of one block that could all happen where the first does.
class Runs {
public:
  explicit Runs(Block &block) {
    for (Operation &op : block) {
      auto gather = dyn_cast<vector::GatherOp>(op);
      if (std::optional<Column> column =
              gather ? readColumn(gather) : std::nullopt)
        add(*column);
      else if (!open.empty() && !isMemoryEffectFree(&op))
        closeBefore(op);
    }
    llvm::append_range(closed, open);
  }

  SmallVector<SmallVector<Column>, 0> closed;

private:
  void add(Column column) {
    IndexExpr start = analysis.read(column.op.getOffsets().front());
    for (SmallVector<Column> &run : open) {
      Column &last = run.back();
      if (last.op.getBase() == column.op.getBase() &&
          last.op.getType() == column.op.getType() &&
          last.stride == column.stride && last.rows == column.rows &&
          analysis.read(last.op.getOffsets().front()) + 1 == start)
        return run.push_back(column);
    }
    open.push_back({column});
  }

  void closeBefore(Operation &op) {
    std::optional<SmallVector<MemoryEffects::EffectInstance>> effects =
        getEffectsRecursively(&op);
    llvm::erase_if(open, [&](SmallVector<Column> &run) {
      auto mayChange = [&](const MemoryEffects::EffectInstance &effect) {
        Value root =
            effect.getValue() ? getRootBuffer(effect.getValue()) : nullptr;
        return isa<MemoryEffects::Write>(effect.getEffect()) &&
               (!root || !isDistinctBuffer(root) ||
                root == getRootBuffer(run.front().op.getBase()));
      };
      bool ends = !effects || llvm::any_of(*effects, mayChange);
      if (ends)
        closed.push_back(run);
      return ends;
    });
  }

  IndexAnalysis analysis;
  SmallVector<SmallVector<Column>, 0> open;
};

struct TransposeGathers : impl::TransposeGathersPassBase<TransposeGathers> {
  void runOnOperation() override {
    SmallVector<SmallVector<Column>, 0> runs;
    getOperation()->walk([&](Block *block) {
      if (!block->getOps<vector::GatherOp>().empty())
        llvm::append_range(runs, Runs(*block).closed);
    });
    IRRewriter rewriter(&getContext());
    for (ArrayRef<Column> run : runs) {
      size_t lanes =
          vector::GatherOp(run.front().op).getVectorType().getNumElements();
      auto next = [&] {
        return llvm::bit_floor(std::min({run.size(), lanes, kMostColumns}));
      };
      for (; next() >= kFewestColumns; run = run.drop_front(next()))
        transpose(rewriter, run.take_front(next()));
    }
  }
};

} // namespace
} // namespace mlir::tir
