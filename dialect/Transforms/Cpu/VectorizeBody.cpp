#include "Transforms/Cpu/VectorizeBody.h"
#include "Analysis/Buffers.h"
#include "Transforms/Cpu/VaryingValues.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::tir;

namespace {

class BodyVectorizer {
public:
  BodyVectorizer(OpBuilder &builder, ForOp loop, const DenseSet<Value> &varying,
                 int64_t lanes, Value first)
      : builder(builder), loc(loop.getLoc()), variable(loop.getInductionVar()),
        varying(varying), lanes(lanes) {
    scalars.map(variable, first);
    vectors.map(variable,
                arith::AddIOp::create(builder, loc, splat(first),
                                      steps(builder.getIndexType(), 1)));
  }

  /// A null `mask` stands for all lanes.
  void emitBlock(Block &block, Value mask) {
    for (Operation &op : block) {
      loc = op.getLoc();
      if (auto load = dyn_cast<memref::LoadOp>(op))
        emitLoad(load, mask);
      else if (auto store = dyn_cast<memref::StoreOp>(op))
        emitStore(store, mask);
      else if (auto alloc = dyn_cast<AllocOp>(op))
        emitScratch(alloc);
      else if (auto branch = dyn_cast<scf::IfOp>(op))
        emitBranch(branch, mask);
      else if (auto inner = dyn_cast<ForOp>(op))
        emitLoop(inner, mask);
      else if (auto check = dyn_cast<cf::AssertOp>(op))
        emitBoundsCheck(check, mask);
      else if (!isa<scf::YieldOp>(op))
        emitPure(op);
    }
  }

  Value firstLanes(Value count) {
    // Upstream's lowering would keep only the low 32 bits of the count.
    count = builder.createOrFold<arith::MinSIOp>(loc, count, constant(lanes));
    count = builder.createOrFold<arith::MaxSIOp>(loc, count, constant(0));
    return builder.createOrFold<vector::CreateMaskOp>(
        loc, widen(builder.getI1Type()), count);
  }

private:
  VectorType widen(Type type) { return VectorType::get({lanes}, type); }

  Value constant(int64_t index) {
    return arith::ConstantIndexOp::create(builder, loc, index);
  }

  Value splat(Value scalar) {
    return vector::BroadcastOp::create(builder, loc, widen(scalar.getType()),
                                       scalar);
  }

  /// The vector 0, stride, 2 * stride, ...
  Value steps(Type type, int64_t stride) {
    return constants(
        type, llvm::map_to_vector(llvm::seq(lanes),
                                  [&](int64_t lane) { return lane * stride; }));
  }

  Value constants(Type type, ArrayRef<int64_t> numbers) {
    SmallVector<Attribute> values;
    for (int64_t number : numbers)
      values.push_back(builder.getIntegerAttr(type, number));
    return arith::ConstantOp::create(
        builder, loc, DenseElementsAttr::get(widen(type), values));
  }

  Value getVector(Value value) {
    return varying.contains(value) ? vectors.lookup(value)
                                   : splat(scalars.lookupOrDefault(value));
  }

  Value orAll(Value mask) {
    return mask ? mask
                : splat(arith::ConstantIntOp::create(builder, loc, 1, 1));
  }

  Value reverse(Value vector) {
    if (!vector)
      return vector;
    return vector::ShuffleOp::create(
        builder, loc, vector, vector,
        llvm::to_vector(llvm::reverse(llvm::seq<int64_t>(lanes))));
  }

  /// The constant by which `expr` grows from lane to lane, if there is one.
  std::optional<int64_t> getStride(const IndexExpr &expr) {
    bool isLinear = expr.allValues([&](Value value) {
      return value == variable || !varying.contains(value);
    });
    return isLinear ? expr.getStride(variable) : std::nullopt;
  }

  /// An index in lane 0, and how far each lane's is from that.
  struct Spread {
    IndexExpr first;
    SmallVector<int64_t> offsets;
  };

  /// Fails unless the distances are constant, as they are for `i // 8` when
  /// lane 0 has a multiple of 8.
  std::optional<Spread> getSpread(Value index) {
    IndexExpr expr = analysis.read(index);
    if (expr.overflowed || !expr.allValues([&](Value value) {
          return value == variable || !varying.contains(value);
        }))
      return std::nullopt;
    std::optional<int64_t> stride = expr.getStride(variable);
    IndexExpr start = analysis.read(scalars.lookup(variable));
    Spread spread{stride ? expr : evaluateAt(analysis, expr, variable, start),
                  {}};
    for (int64_t lane = 0; lane < lanes; ++lane) {
      IndexExpr gap = stride
                          ? IndexExpr(*stride) * lane
                          : evaluateAt(analysis, expr, variable, start + lane) -
                                spread.first;
      if (!gap.getConstant() || !llvm::isInt<32>(gap.constant))
        return std::nullopt;
      spread.offsets.push_back(gap.constant);
    }
    return spread;
  }

  /// Where each lane finds its element: at `base + offsets[lane]`, or with no
  /// offsets, in consecutive elements from `base`.
  struct Address {
    Value base, offsets;
    /// Whether the consecutive elements start with the last lane's.
    bool isReversed = false;
  };

  /// Interleaves a copy of the buffer for each lane.
  void emitScratch(AllocOp alloc) {
    Value copies = builder.clone(*alloc, scalars)->getResult(0);
    MemRefType type = alloc.getType();
    copies.setType(type.clone({type.getNumElements() * lanes}));
  }

  Address getAddressInScratch(Value index) {
    if (!varying.contains(index))
      return {arith::MulIOp::create(builder, loc,
                                    scalars.lookupOrDefault(index),
                                    constant(lanes)),
              nullptr};
    Value rows = arith::MulIOp::create(builder, loc, getVector(index),
                                       splat(constant(lanes)));
    return {constant(0), arith::AddIOp::create(builder, loc, rows,
                                               steps(index.getType(), 1))};
  }

  Address getAddress(Value buffer, Value index) {
    if (varying.contains(buffer))
      return getAddressInScratch(index);
    std::optional<Spread> spread = getSpread(index);
    if (!spread)
      return {constant(0), getVector(index)};
    Value base = analysis.emit(builder, loc, spread->first, &scalars);
    auto hasStride = [&](int64_t stride) {
      return llvm::all_of(llvm::seq(lanes), [&](int64_t lane) {
        return spread->offsets[lane] == lane * stride;
      });
    };
    if (hasStride(1))
      return {base, nullptr};
    if (!hasStride(-1))
      return {base, constants(builder.getI32Type(), spread->offsets)};
    Value back = constant(lanes - 1);
    return {arith::SubIOp::create(builder, loc, base, back), nullptr, true};
  }

  /// The one address of all lanes may be invalid if no lane is on.
  void emitLoadIfAny(memref::LoadOp load, Value mask) {
    Value any = vector::ReductionOp::create(builder, loc,
                                            vector::CombiningKind::OR, mask);
    auto branch = scf::IfOp::create(
        builder, loc, any,
        [&](OpBuilder &inside, Location) {
          scf::YieldOp::create(inside, loc,
                               inside.clone(*load, scalars)->getResults());
        },
        [&](OpBuilder &inside, Location) {
          Value zero = arith::ConstantOp::create(
              inside, loc, inside.getZeroAttr(load.getType()));
          scf::YieldOp::create(inside, loc, zero);
        });
    vectors.map(load.getResult(), splat(branch.getResult(0)));
  }

  /// Whether all lanes may load an operand, even those that a branch has turned
  /// off. A tile on the diagonal of a triangle then shares it among its rows.
  bool needsNoMask(memref::LoadOp load) {
    Operation *loop = variable.getParentRegion()->getParentOp();
    MemRefType type = load.getMemRefType();
    if (load->getParentOp() == loop || !isa<FloatType>(load.getType()) ||
        !type.hasStaticShape() || varying.contains(load.getMemRef()) ||
        llvm::any_of(load.getMemRef().getUsers(), [&](Operation *user) {
          return !isa<memref::LoadOp>(user) && loop->isAncestor(user);
        }))
      return false;
    std::optional<Spread> spread = getSpread(load.getIndices()[0]);
    if (!spread || !llvm::is_contained({0, 1}, spread->offsets[lanes > 1]))
      return false;
    IndexExpr first = evaluateAt(analysis, spread->first, variable,
                                 analysis.read(scalars.lookup(variable)));
    auto [least, most] =
        std::minmax_element(spread->offsets.begin(), spread->offsets.end());
    return analysis.isNonNegative(first + *least) &&
           analysis.isNonNegative(-first + (type.getNumElements() - 1 - *most));
  }

  void emitLoad(memref::LoadOp load, Value mask) {
    if (!varying.contains(load)) {
      builder.clone(*load, scalars);
      return;
    }
    if (mask && needsNoMask(load))
      mask = nullptr;
    if (!varying.contains(load.getMemRef()) &&
        !varying.contains(load.getIndices()[0])) {
      if (mask)
        return emitLoadIfAny(load, mask);
      vectors.map(load.getResult(),
                  splat(builder.clone(*load, scalars)->getResult(0)));
      return;
    }
    VectorType type = widen(load.getType());
    Value buffer = scalars.lookupOrDefault(load.getMemRef());
    auto [base, offsets, reversed] =
        getAddress(load.getMemRef(), load.getIndices()[0]);
    Value zero =
        arith::ConstantOp::create(builder, loc, builder.getZeroAttr(type));
    Value loaded;
    if (offsets)
      loaded = vector::GatherOp::create(builder, loc, type, buffer, base,
                                        offsets, orAll(mask), zero);
    else if (mask)
      loaded =
          vector::MaskedLoadOp::create(builder, loc, type, buffer, base,
                                       reversed ? reverse(mask) : mask, zero);
    else
      loaded = vector::LoadOp::create(builder, loc, type, buffer, base);
    vectors.map(load.getResult(), reversed ? reverse(loaded) : loaded);
  }

  void emitStore(memref::StoreOp store, Value mask) {
    Value buffer = scalars.lookupOrDefault(store.getMemRef());
    Value value = getVector(store.getValue());
    auto [base, offsets, reversed] =
        getAddress(store.getMemRef(), store.getIndices()[0]);
    if (reversed) {
      value = reverse(value);
      mask = reverse(mask);
    }
    if (offsets)
      vector::ScatterOp::create(builder, loc, Type(), buffer, base, offsets,
                                orAll(mask), value);
    else if (mask)
      vector::MaskedStoreOp::create(builder, loc, buffer, base, mask, value);
    else
      vector::StoreOp::create(builder, loc, value, buffer, base);
  }

  /// The lanes whose index is out of bounds. Indices that come as `i32` are
  /// compared as such, which takes half the registers.
  Value findStrayLanes(arith::CmpIOp test) {
    Value index = test.getLhs(), extent = getVector(test.getRhs());
    auto source = index.getDefiningOp<arith::IndexCastOp>();
    if (source && source.getIn().getType().isInteger(32)) {
      index = source.getIn();
      extent = arith::IndexCastOp::create(
          builder, loc, widen(index.getType()),
          arith::MinUIOp::create(builder, loc, extent,
                                 splat(constant(int64_t(1) << 31))));
    }
    return arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::uge,
                                 getVector(index), extent);
  }

  /// One branch serves all lanes. Behind it, the first that fails is reported.
  void emitBoundsCheck(cf::AssertOp check, Value mask) {
    OpBuilder::InsertionGuard guard(builder);
    auto enterIfAny = [&](Value lanesOn) {
      Value any = vector::ReductionOp::create(
          builder, loc, vector::CombiningKind::OR, lanesOn);
      builder.setInsertionPoint(
          scf::IfOp::create(builder, loc, any).thenYield());
    };
    if (!varying.contains(check.getArg())) {
      if (mask)
        enterIfAny(mask);
      builder.clone(*check, scalars);
      return;
    }
    arith::CmpIOp test = getBoundsTest(check);
    Value stray = findStrayLanes(test);
    if (mask)
      stray = arith::AndIOp::create(builder, loc, mask, stray);
    enterIfAny(stray);
    Type small = builder.getI32Type();
    Value last = arith::ConstantIntOp::create(builder, loc, small, lanes - 1);
    Value lane = arith::IndexCastOp::create(
        builder, loc, builder.getIndexType(),
        vector::ReductionOp::create(builder, loc, vector::CombiningKind::MINUI,
                                    arith::SelectOp::create(builder, loc, stray,
                                                            steps(small, 1),
                                                            splat(last))));
    IRMapping own;
    for (Value operand : test->getOperands()) {
      // A use of the widened lanes here would cost a gather its narrow indices.
      auto widening = operand.getDefiningOp<arith::IndexCastOp>();
      Value source =
          widening && varying.contains(operand) ? widening.getIn() : operand;
      own.map(source, builder.createOrFold<vector::ExtractOp>(
                          loc, getVector(source), OpFoldResult(lane)));
      if (source != operand)
        builder.clone(*widening, own);
    }
    builder.clone(*test, own);
    builder.clone(*check, own);
    // That always fails. Once LLVM knows, the checked code is one straight
    // line.
    own.map(check.getArg(), Value(arith::ConstantOp::create(
                                builder, loc, builder.getBoolAttr(false))));
    builder.clone(*check, own);
  }

  SmallVector<Value> getYielded(scf::IfOp branch, Block &block) {
    SmallVector<Value> values;
    for (auto [result, value] :
         llvm::zip(branch.getResults(), block.back().getOperands()))
      values.push_back(varying.contains(result)
                           ? getVector(value)
                           : scalars.lookupOrDefault(value));
    return values;
  }

  void emitBranch(scf::IfOp branch, Value mask) {
    if (varying.contains(branch.getCondition()))
      return emitMasked(branch, mask);
    SmallVector<Type> types;
    for (Value result : branch.getResults())
      types.push_back(varying.contains(result) ? widen(result.getType())
                                               : result.getType());
    auto copy = scf::IfOp::create(
        builder, loc, types, scalars.lookupOrDefault(branch.getCondition()),
        /*addThenBlock=*/false, /*addElseBlock=*/false);
    for (auto [from, to] :
         llvm::zip(branch->getRegions(), copy->getRegions())) {
      if (from.empty())
        continue;
      OpBuilder::InsertionGuard guard(builder);
      builder.createBlock(&to);
      emitBlock(from.front(), mask);
      scf::YieldOp::create(builder, loc, getYielded(branch, from.front()));
    }
    for (auto [from, to] : llvm::zip(branch.getResults(), copy.getResults()))
      (varying.contains(from) ? vectors : scalars).map(from, to);
  }

  void emitMasked(scf::IfOp branch, Value mask) {
    Value condition = getVector(branch.getCondition());
    auto within = [&](Value lanesOn) -> Value {
      return mask ? arith::AndIOp::create(builder, loc, mask, lanesOn)
                  : lanesOn;
    };
    emitBlock(*branch.thenBlock(), within(condition));
    if (!branch.elseBlock())
      return;
    emitBlock(
        *branch.elseBlock(),
        within(arith::XOrIOp::create(builder, loc, condition, orAll(nullptr))));
    SmallVector<Value> taken = getYielded(branch, *branch.thenBlock());
    SmallVector<Value> other = getYielded(branch, *branch.elseBlock());
    for (auto [result, lhs, rhs] : llvm::zip(branch.getResults(), taken, other))
      vectors.map(result,
                  arith::SelectOp::create(builder, loc, condition, lhs, rhs));
  }

  void emitLoop(ForOp inner, Value mask) {
    auto copy = cast<ForOp>(builder.cloneWithoutRegions(*inner, scalars));
    if (copy.getKind() != ForKind::Unrolled)
      copy.setKind(ForKind::Serial);
    OpBuilder::InsertionGuard guard(builder);
    Block *body = builder.createBlock(&copy.getRegion(), {},
                                      inner.getMin().getType(), loc);
    scalars.map(inner.getInductionVar(), body->getArgument(0));
    emitBlock(*inner.getBody(), mask);
  }

  void emitPure(Operation &op) {
    if (op.getNumResults() == 0 || !varying.contains(op.getResult(0))) {
      builder.clone(op, scalars);
      return;
    }
    if (emitPrefixMask(op) || emitSpreadDivision(op))
      return;

    OperationState state(loc, op.getName());
    for (Value operand : op.getOperands())
      state.operands.push_back(getVector(operand));
    for (Type type : op.getResultTypes())
      state.types.push_back(widen(type));
    state.addAttributes(op.getAttrDictionary().getValue());
    vectors.map(op.getResults(), builder.create(state)->getResults());
  }

  /// A quotient or a remainder is then a scalar plus a constant vector.
  bool emitSpreadDivision(Operation &op) {
    Value result = op.getResult(0);
    std::optional<Spread> spread =
        isa<FloorDivOp, FloorModOp>(op) ? getSpread(result) : std::nullopt;
    if (!spread)
      return false;
    Value first = analysis.emit(builder, loc, spread->first, &scalars);
    vectors.map(result, arith::AddIOp::create(
                            builder, loc, splat(first),
                            constants(result.getType(), spread->offsets)));
    return true;
  }

  /// A bound on the variable needs no vector of 64-bit indices.
  bool emitPrefixMask(Operation &op) {
    auto cmp = dyn_cast<arith::CmpIOp>(op);
    std::optional<IndexExpr> margin =
        cmp ? analysis.readInequality(cmp) : std::nullopt;
    int64_t stride = margin ? getStride(*margin).value_or(0) : 0;
    if (std::abs(stride) != 1)
      return false;
    IndexExpr count = stride < 0 ? *margin + 1 : -*margin;
    if (count.overflowed)
      return false;
    Value mask = firstLanes(analysis.emit(builder, loc, count, &scalars));
    if (stride > 0)
      mask = arith::XOrIOp::create(builder, loc, mask, orAll(nullptr));
    vectors.map(cmp.getResult(), mask);
    return true;
  }

  OpBuilder &builder;
  Location loc;
  Value variable;
  const DenseSet<Value> &varying;
  int64_t lanes;
  IndexAnalysis analysis;
  /// Each value that does not vary, and the variable in lane 0.
  IRMapping scalars;
  IRMapping vectors;
};

} // namespace

void tir::emitVectorIteration(OpBuilder &builder, ForOp loop,
                              const DenseSet<Value> &varying, int64_t lanes,
                              Value first, Value count) {
  BodyVectorizer body(builder, loop, varying, lanes, first);
  body.emitBlock(*loop.getBody(), count ? body.firstLanes(count) : nullptr);
}
