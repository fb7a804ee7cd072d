// Replaces the gathers of neighbouring columns by loads of rows, and shuffles.

#include "Analysis/Buffers.h"
#include "Transforms/Cpu/LaneOffsets.h"
#include "Transforms/Cpu/Passes.h"

namespace mlir::tir {
#define GEN_PASS_DEF_TRANSPOSEGATHERSPASS
#include "Transforms/Cpu/Passes.h.inc"

namespace {

/// Fewer columns are gathered as quickly as their rows are put together.
constexpr int64_t kFewestColumns = 4;
/// More rows than this would not stay in registers.
constexpr int64_t kMostColumns = 16;
/// A shuffle is cheapest when no element leaves its segment of this many bits.
constexpr int64_t kSegmentBits = 128;

/// A gather of `rows` cells, `stride` elements apart, each of which is `cell`
/// consecutive elements. Any further lanes are zero.
struct Column {
  vector::GatherOp op;
  LaneOffsets lanes;
  int64_t cell, stride, rows;

  int64_t getCapacity() const { return lanes.type.getNumElements() / cell; }
};

std::optional<Column> readColumn(vector::GatherOp op) {
  std::optional<LaneOffsets> lanes = readLaneOffsets(op);
  if (!lanes || lanes->type.getElementType().isIndex())
    return std::nullopt;
  ArrayRef<std::optional<int64_t>> offsets = lanes->offsets;
  int64_t count = offsets.size() - llvm::count(offsets, std::nullopt), cell = 1;
  while (cell < count && offsets[cell] == cell)
    ++cell;
  if (cell >= count || !offsets[cell] || count % cell != 0 ||
      !llvm::isPowerOf2_64(cell) ||
      cell * lanes->type.getElementTypeBitWidth() > 64)
    return std::nullopt;
  int64_t stride = *offsets[cell];
  for (int64_t lane = 0; lane < count; ++lane)
    if (offsets[lane] != lane / cell * stride + lane % cell)
      return std::nullopt;
  // Rows this close are better loaded several at once.
  if (stride > 0 && stride <= kFewestColumns * cell)
    return std::nullopt;
  return Column{op, *lanes, cell, stride, count / cell};
}

Value shuffleBy(OpBuilder &builder, Value low, Value high,
                function_ref<int64_t(int64_t lane, int64_t lanes)> pick) {
  int64_t lanes = cast<VectorType>(low.getType()).getNumElements();
  return vector::ShuffleOp::create(
      builder, low.getLoc(), low, high,
      llvm::map_to_vector(llvm::seq(lanes),
                          [&](int64_t lane) { return pick(lane, lanes); }));
}

/// `parts` hold, in order, rows of as many segments as there are parts. Returns
/// the first segment of each row, then the second, and so on.
SmallVector<Value> sortSegments(OpBuilder &builder, SmallVector<Value> parts,
                                int64_t segment) {
  for (size_t sorted = 1; sorted < parts.size(); sorted *= 2) {
    SmallVector<Value> next;
    for (int64_t parity : {0, 1})
      for (size_t at = 0; at < parts.size(); at += 2)
        next.push_back(shuffleBy(
            builder, parts[at], parts[at + 1], [&](int64_t lane, int64_t) {
              return (lane / segment * 2 + parity) * segment + lane % segment;
            }));
    parts = next;
  }
  return parts;
}

/// Transposes the rectangle of `segment` rows that lies, in order, in one
/// segment of all the `parts`, for each segment at once.
SmallVector<Value> transposeSegments(OpBuilder &builder,
                                     SmallVector<Value> parts,
                                     int64_t segment) {
  // Each round moves one bit of the row from the top of a cell's position to
  // the bottom.
  for (int64_t sorted = 1; sorted < segment; sorted *= 2) {
    SmallVector<Value> next;
    for (size_t at = 0, half = parts.size() / 2; at < half; ++at)
      for (int64_t from : {int64_t(0), segment / 2})
        next.push_back(shuffleBy(builder, parts[at], parts[at + half],
                                 [&](int64_t lane, int64_t lanes) {
                                   int64_t within = lane % segment;
                                   return lane % 2 * lanes + lane - within +
                                          from + within / 2;
                                 }));
    parts = next;
  }
  return parts;
}

/// `columns` start at consecutive cells, and are a power of two in number.
void transpose(RewriterBase &rewriter, ArrayRef<Column> columns) {
  const Column &first = columns.front();
  VectorType type = first.lanes.type;
  Location loc = first.op->getLoc();
  rewriter.setInsertionPoint(first.op);
  int64_t bits = first.cell * type.getElementTypeBitWidth();
  auto width = static_cast<int64_t>(columns.size());
  auto rowType = VectorType::get(width, rewriter.getIntegerType(bits));
  auto loadRow = [&](int64_t row) -> Value {
    if (row >= first.rows)
      return arith::ConstantOp::create(rewriter, loc,
                                       rewriter.getZeroAttr(rowType));
    return rewriter.createOrFold<vector::BitCastOp>(
        loc, rowType,
        first.lanes.load(rewriter, row * first.stride, width * first.cell));
  };

  // Each square of `segment` rows goes to one segment of `side` vectors.
  int64_t capacity = first.getCapacity();
  int64_t segment = std::min(capacity, kSegmentBits / bits);
  int64_t side = std::min(width, segment), together = segment / side;
  SmallVector<SmallVector<Value>> squares(width / side);
  for (int64_t line = 0; line < side; ++line) {
    SmallVector<Value> rows, parts;
    for (int64_t top = 0; top < capacity; top += segment)
      for (int64_t row = 0; row < together; ++row)
        rows.push_back(loadRow(top + line * together + row));
    for (ArrayRef<Value> rest = rows; !rest.empty();
         rest = rest.drop_front(capacity / width))
      parts.push_back(concatenate(rewriter, rest.take_front(capacity / width)));
    parts = sortSegments(rewriter, parts, segment);
    for (auto [square, part] : llvm::zip(squares, parts))
      square.push_back(part);
  }
  SmallVector<Value> results;
  for (SmallVector<Value> &square : squares)
    for (Value column : transposeSegments(rewriter, square, segment))
      results.push_back(
          rewriter.createOrFold<vector::BitCastOp>(loc, type, column));
  for (auto [column, result] : llvm::zip(columns, results))
    rewriter.replaceOp(column.op, result);
}

using ColumnRun = SmallVector<Column, 0>;

/// The gathers of one block that could all happen where the first does.
class Runs {
public:
  explicit Runs(Block &block) {
    for (Operation &op : block) {
      auto gather = dyn_cast<vector::GatherOp>(op);
      if (std::optional<Column> column =
              gather ? readColumn(gather) : std::nullopt)
        add(*column);
      else
        closeBefore(op);
    }
    llvm::append_range(closed, open);
  }

  SmallVector<ColumnRun> closed;

private:
  void add(const Column &column) {
    IndexExpr start = analysis.read(column.lanes.start);
    for (ColumnRun &run : open) {
      const LaneOffsets &last = run.back().lanes;
      if (last.buffer == column.lanes.buffer &&
          last.offsets == column.lanes.offsets &&
          analysis.read(last.start) + column.cell == start)
        return run.push_back(column);
    }
    open.push_back({column});
  }

  void closeBefore(Operation &op) {
    llvm::erase_if(open, [&](ColumnRun &run) {
      bool ends = mayTouch(&op, run.front().lanes.buffer, /*orRead=*/false);
      if (ends)
        closed.push_back(run);
      return ends;
    });
  }

  IndexAnalysis analysis;
  SmallVector<ColumnRun> open;
};

struct TransposeGathers : impl::TransposeGathersPassBase<TransposeGathers> {
  void runOnOperation() override {
    SmallVector<ColumnRun> runs;
    getOperation()->walk([&](Block *block) {
      if (!block->getOps<vector::GatherOp>().empty())
        llvm::append_range(runs, Runs(*block).closed);
    });
    IRRewriter rewriter(&getContext());
    for (ArrayRef<Column> run : runs) {
      size_t most = std::min(run.front().getCapacity(), kMostColumns);
      auto next = [&] { return llvm::bit_floor(std::min(run.size(), most)); };
      for (; next() >= kFewestColumns; run = run.drop_front(next()))
        transpose(rewriter, run.take_front(next()));
    }
  }
};

} // namespace
} // namespace mlir::tir
