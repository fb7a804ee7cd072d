#include "Analysis/Buffers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::tir;

Value tir::getRootBuffer(Value view) {
  while (true) {
    if (auto op = view.getDefiningOp<ViewLikeOpInterface>())
      view = op.getViewSource();
    else if (auto transpose = view.getDefiningOp<memref::TransposeOp>())
      view = transpose.getIn();
    else
      return view;
  }
}

Value tir::stripCasts(Value buffer) {
  while (auto conversion = buffer.getDefiningOp<memref::CastOp>())
    buffer = conversion.getSource();
  return buffer;
}

Memory tir::getMemory(Value buffer) {
  auto alloc = getRootBuffer(buffer).getDefiningOp<AllocOp>();
  auto scope =
      alloc ? dyn_cast_or_null<ScopeAttr>(alloc.getType().getMemorySpace())
            : nullptr;
  StringRef name = scope ? scope.getValue().split('.').first : "global";
  if (name == "global")
    return Memory::Global;
  return name == "shared" ? Memory::Shared : Memory::Local;
}

bool tir::isWholeBuffer(Value buffer) {
  if (Operation *op = buffer.getDefiningOp())
    return isa<AllocOp, memref::AllocOp, memref::AllocaOp>(op);
  Block *block = buffer.getParentBlock();
  return block->isEntryBlock() &&
         isa<FunctionOpInterface>(block->getParentOp());
}

bool tir::isConstantBuffer(Value buffer) {
  auto read = buffer.getDefiningOp<memref::GetGlobalOp>();
  auto global = read ? SymbolTable::lookupNearestSymbolFrom<memref::GlobalOp>(
                           read, read.getNameAttr())
                     : nullptr;
  return global && global.getConstant();
}

std::optional<ArrayRef<char>> tir::getRawData(Attribute elements) {
  if (auto dense = dyn_cast_or_null<DenseElementsAttr>(elements);
      dense && !isa<DenseStringElementsAttr>(dense))
    return dense.getRawData();
  auto resource = dyn_cast_or_null<DenseResourceElementsAttr>(elements);
  if (resource && resource.getRawHandle().getBlob())
    return resource.getRawHandle().getBlob()->getData();
  return std::nullopt;
}

bool tir::isDistinctBuffer(Value root) {
  auto parameter = dyn_cast<BlockArgument>(root);
  if (!parameter || !isWholeBuffer(root))
    return isWholeBuffer(root) || isConstantBuffer(root);
  // A private function's callers may pass anything, unless it says otherwise.
  auto function =
      cast<FunctionOpInterface>(parameter.getOwner()->getParentOp());
  return function.isPublic() ||
         function.getArgAttr(parameter.getArgNumber(), "llvm.noalias");
}

bool tir::mayBeInPlace(Value root) {
  if (!isParameter(root))
    return false;
  int64_t own = cast<BlockArgument>(root).getArgNumber();
  auto function =
      cast<FunctionOpInterface>(root.getParentBlock()->getParentOp());
  for (int64_t at = 0; at < function.getNumArguments(); ++at)
    if (auto outputs =
            function.getArgAttrOfType<DenseI64ArrayAttr>(at, kInPlaceAttr);
        outputs && (at == own || llvm::is_contained(outputs.asArrayRef(), own)))
      return true;
  return false;
}

std::string tir::getDisplayName(Value value) {
  value = getRootBuffer(value);
  if (auto alloc = value.getDefiningOp<AllocOp>())
    return alloc.getBufferName().str();
  if (auto global = value.getDefiningOp<memref::GetGlobalOp>()) {
    auto name = global->getAttrOfType<StringAttr>(kNameAttr);
    return name ? name.str() : global.getName().rsplit(".local").first.str();
  }
  auto argument = dyn_cast<BlockArgument>(value);
  if (!argument)
    return "buffer";
  unsigned position = argument.getArgNumber();
  if (auto function =
          dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
      function && position < function.getNumArguments())
    if (auto name = function.getArgAttrOfType<StringAttr>(position, kNameAttr))
      return name.str();
  return "arg" + std::to_string(position);
}

MatchShapeOp tir::getMatch(Value parameter) {
  for (Operation *user : parameter.getUsers())
    if (auto match = dyn_cast<MatchShapeOp>(user))
      return match;
  return nullptr;
}

bool tir::mayBeWritten(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    if (isa<MatchShapeOp>(user))
      return false;
    if (!isa<MemoryEffectOpInterface>(user) ||
        user->hasTrait<OpTrait::IsTerminator>() ||
        hasEffect<MemoryEffects::Write>(user, buffer))
      return true;
    return llvm::any_of(user->getResults(), [](Value result) {
      return isa<BaseMemRefType>(result.getType()) && mayBeWritten(result);
    });
  });
}

std::optional<MutableOperandRange> tir::getAccessIndices(Operation *op) {
  return TypeSwitch<Operation *, std::optional<MutableOperandRange>>(op)
      .Case<memref::LoadOp, memref::StoreOp, memref::AtomicRMWOp, AtomicCasOp,
            TileOp, TensorMapOp, TensorLoadOp, TensorStoreOp>(
          [](auto access) { return access.getIndicesMutable(); })
      .Default(std::nullopt);
}

Value tir::getAccessedView(Operation *access) {
  return *llvm::find_if(access->getOperands(), [](Value operand) {
    return isa<MemRefType>(operand.getType());
  });
}

int64_t tir::getAccessExtent(Operation *access, unsigned axis) {
  auto tile = dyn_cast<TileOp>(access);
  if (!tile)
    return 1;
  SmallVector<int64_t, 2> shape = tile.getStoredShape();
  size_t after = tile.getIndices().size() - axis;
  return after > shape.size() ? 1 : shape[shape.size() - after];
}

bool tir::isOnlyAccessed(Value buffer) {
  return llvm::all_of(buffer.getUsers(), [](Operation *user) {
    return getAccessIndices(user).has_value();
  });
}

SmallVector<Value> tir::locateLane(OpBuilder &builder, Location loc,
                                   MemRefType type, ValueRange first,
                                   VectorType vector, int64_t lane) {
  auto number = [&](int64_t value) -> Value {
    return arith::ConstantIndexOp::create(builder, loc, value);
  };
  SmallVector<Value> indices(first);
  Value carry = number(lane);
  int64_t span = vector.getNumElements();
  for (size_t axis = indices.size(); axis-- > 0;) {
    Value sum = builder.createOrFold<arith::AddIOp>(loc, indices[axis], carry);
    int64_t size = type.getDimSize(axis);
    if (axis == 0 || size < 1 || span <= size) {
      indices[axis] = sum;
      break;
    }
    indices[axis] = builder.createOrFold<FloorModOp>(loc, sum, number(size));
    carry = builder.createOrFold<FloorDivOp>(loc, sum, number(size));
    span = llvm::divideCeil(span, size);
  }
  return indices;
}

SmallVector<Operation *> tir::splitIntoLoads(TileOp row) {
  OpBuilder builder(row);
  Location loc = row.getLoc();
  SmallVector<Operation *> loads;
  SmallVector<Value> indices(row.getIndices()), elements;
  for (int64_t lane = 0; lane < row.getType().getNumElements(); ++lane) {
    indices.back() = builder.createOrFold<arith::AddIOp>(
        loc, row.getIndices().back(),
        arith::ConstantIndexOp::create(builder, loc, lane));
    loads.push_back(
        memref::LoadOp::create(builder, loc, row.getMemref(), indices));
    elements.push_back(loads.back()->getResult(0));
  }
  row->replaceAllUsesWith(
      vector::FromElementsOp::create(builder, loc, row.getType(), elements));
  row.erase();
  return loads;
}

/// An index, and the op whose enclosing conditions may bound it.
using Index = std::pair<IndexExpr, Operation *>;

/// The bounds that hold for all of `indices`, where lower means a `sign` of -1.
static SmallVector<IndexExpr> getCommonBounds(IndexAnalysis &analysis,
                                              ArrayRef<Index> indices,
                                              int64_t sign,
                                              IndexAnalysis::ValueTest keep) {
  SmallVector<SmallVector<IndexExpr>> own;
  SmallVector<IndexExpr> candidates, common;
  for (const auto &[index, context] : indices) {
    if (context)
      analysis.setContext(context);
    for (IndexExpr &bound :
         own.emplace_back(analysis.upperBounds(index * sign, keep)))
      if (!llvm::is_contained(candidates, bound))
        candidates.push_back(bound);
    if (context)
      analysis.setContext(nullptr);
  }

  for (const IndexExpr &candidate : candidates) {
    auto isCovered = [&](ArrayRef<IndexExpr> bounds) {
      return llvm::any_of(bounds, [&](const IndexExpr &bound) {
        return analysis.isNonNegative(candidate - bound);
      });
    };
    if (llvm::all_of(own, isCovered))
      common.push_back(candidate * sign);
  }
  return common;
}

std::optional<Span> tir::getAccessedSpan(IndexAnalysis &analysis, Value buffer,
                                         unsigned axis,
                                         IndexAnalysis::ValueTest keep) {
  // Conditions take time to read, which only a GPU's small memories repay.
  bool isScarce = getMemory(buffer) != Memory::Global;
  SmallVector<Index> indices;
  for (Operation *user : buffer.getUsers()) {
    bool isGuarded = isScarce && user->getParentOfType<scf::IfOp>();
    Index index(analysis.read((*getAccessIndices(user))[axis].get()),
                isGuarded ? &user->getBlock()->front() : nullptr);
    for (int64_t step : {int64_t(0), getAccessExtent(user, axis) - 1})
      if (Index end(index.first + step, index.second);
          !llvm::is_contained(indices, end))
        indices.push_back(end);
  }

  std::optional<Span> best;
  SmallVector<IndexExpr> lasts = getCommonBounds(analysis, indices, 1, keep);
  for (const IndexExpr &first : getCommonBounds(analysis, indices, -1, keep)) {
    for (const IndexExpr &last : lasts) {
      IndexExpr count = last - first + 1;
      // x / c - y / c is at most (x - y) / c, rounded up.
      if (count.terms.size() == 2) {
        auto [low, high] = std::pair(count.terms[0], count.terms[1]);
        if (low.factor > 0)
          std::swap(low, high);
        if (low.factor == -high.factor && low.atom->kind == Atom::Div &&
            high.atom->kind == Atom::Div && low.atom->rhs == high.atom->rhs)
          count =
              analysis.div(high.atom->lhs - low.atom->lhs + low.atom->rhs - 1,
                           low.atom->rhs.constant) *
                  high.factor +
              count.constant;
      }
      if (std::optional<int64_t> most = analysis.maximum(count))
        count = std::max<int64_t>(*most, 1);
      auto cost = [](const IndexExpr &expr) {
        return expr.getConstant().value_or(INT64_MAX);
      };
      if (!count.overflowed && (!best || cost(count) < cost(best->count)))
        best = Span{first, count};
    }
  }
  return best;
}
