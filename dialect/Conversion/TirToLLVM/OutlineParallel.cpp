// Runs each scf.parallel on the runtime's threads.

#include "Analysis/Buffers.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Conversion/TirToLLVM/WorkEstimate.h"

#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::tir {
#define GEN_PASS_DEF_OUTLINEPARALLELPASS
#include "Conversion/Passes.h.inc"

namespace {

/// Constants and vectors are computed again in the outlined body. LLVM can then
/// fold them, and it aborts on some functions that take masks as arguments.
void capture(Value value, SetVector<Value> &captured,
             SetVector<Operation *> &rebuilt) {
  Operation *op = value.getDefiningOp();
  bool isVector = op && isa<VectorType>(value.getType()) && isPure(op) &&
                  op->getNumRegions() == 0;
  if (!isVector && !matchPattern(value, m_Constant())) {
    captured.insert(value);
  } else if (!rebuilt.contains(op)) {
    for (Value operand : op->getOperands())
      capture(operand, captured, rebuilt);
    rebuilt.insert(op);
  }
}

struct OutlineLoop : OpRewritePattern<scf::ParallelOp> {
  OutlineLoop(MLIRContext *context, SymbolTable &symbols, int64_t leastWork)
      : OpRewritePattern(context), symbols(symbols), leastWork(leastWork) {}

  LogicalResult matchAndRewrite(scf::ParallelOp loop,
                                PatternRewriter &rewriter) const override {
    auto parent = loop->getParentOfType<func::FuncOp>();
    if (!parent || loop.getNumLoops() != 1 || loop.getNumReductions() > 0 ||
        !isZeroInteger(loop.getLowerBound()[0]) ||
        !isOneInteger(loop.getStep()[0]))
      return rewriter.notifyMatchFailure(loop, "not a plain count from 0");

    SetVector<Value> used;
    getUsedValuesDefinedAbove(loop.getRegion(), used);
    LLVMTypeConverter converter(getContext());
    SetVector<Value> captured;
    SetVector<Operation *> rebuilt;
    for (Value value : used)
      capture(value, captured, rebuilt);
    SmallVector<Type> fields;
    for (Value value : captured) {
      fields.push_back(converter.convertType(value.getType()));
      if (!fields.back())
        return rewriter.notifyMatchFailure(loop, "a value has no LLVM type");
    }

    Location loc = loop.getLoc();
    auto closureType = LLVM::LLVMStructType::getLiteral(getContext(), fields);
    func::FuncOp range =
        outlineBody(loop, parent.getSymName(), captured.getArrayRef(),
                    rebuilt.getArrayRef());
    func::FuncOp task = emitTask(range, closureType);

    Type word = rewriter.getI64Type();
    rewriter.setInsertionPointToStart(&parent.front());
    Value closure = LLVM::AllocaOp::create(
        rewriter, loc, rewriter.getType<LLVM::LLVMPointerType>(), closureType,
        LLVM::ConstantOp::create(rewriter, loc, word, 1));
    rewriter.setInsertionPoint(loop);
    Value packed = LLVM::PoisonOp::create(rewriter, loc, closureType);
    for (auto [at, value] : llvm::enumerate(captured))
      packed = LLVM::InsertValueOp::create(
          rewriter, loc, packed, reinterpret(rewriter, value, fields[at]),
          ArrayRef<int64_t>(static_cast<int64_t>(at)));
    LLVM::StoreOp::create(rewriter, loc, packed, closure);
    Value count = arith::IndexCastOp::create(rewriter, loc, word,
                                             loop.getUpperBound()[0]);
    if (Value work = emitWorkEstimate(rewriter, loop)) {
      Value least = arith::ConstantOp::create(
          rewriter, loc,
          rewriter.getFloatAttr(work.getType(),
                                static_cast<double>(leastWork)));
      Value isSmall = arith::CmpFOp::create(
          rewriter, loc, arith::CmpFPredicate::OLT, work, least);
      auto branch =
          scf::IfOp::create(rewriter, loc, isSmall, /*withElseRegion=*/true);
      rewriter.setInsertionPoint(branch.thenYield());
      func::CallOp::create(rewriter, loc, task,
                           ValueRange{closure, loop.getLowerBound()[0],
                                      loop.getUpperBound()[0]});
      rewriter.setInsertionPoint(branch.elseYield());
    }
    callRuntime(rewriter, loc, symbols, "tirbridge_parallel_for",
                {getAddress(rewriter, loc, task), closure, count});
    rewriter.eraseOp(loop);
    return success();
  }

  /// A function of the captured values, a first iteration and an end.
  func::FuncOp outlineBody(scf::ParallelOp loop, StringRef parentName,
                           ValueRange captured,
                           ArrayRef<Operation *> rebuilt) const {
    OpBuilder builder(getContext());
    Location loc = loop.getLoc();
    SmallVector<Type> types(captured.getTypes());
    types.append(2, builder.getIndexType());
    func::FuncOp range =
        addInternalFunction(symbols, loc, parentName + ".range", types);

    DenseSet<Value> roots;
    auto isBuffer = [](Value value) {
      return isa<BaseMemRefType>(value.getType());
    };
    bool areDistinct = llvm::all_of(
        llvm::make_filter_range(captured, isBuffer), [&](Value buffer) {
          Value root = getRootBuffer(buffer);
          return isDistinctBuffer(root) && roots.insert(root).second;
        });
    for (auto [at, value] : llvm::enumerate(captured))
      if (areDistinct && isa<MemRefType>(value.getType()) &&
          !mayBeInPlace(getRootBuffer(value)))
        range.setArgAttr(at, LLVM::LLVMDialect::getNoAliasAttrName(),
                         builder.getUnitAttr());

    builder.setInsertionPointToStart(&range.front());
    IRMapping mapping;
    mapping.map(captured, range.getArguments());
    for (Operation *op : rebuilt)
      builder.clone(*op, mapping);
    auto serial =
        scf::ForOp::create(builder, loc, range.getArgument(captured.size()),
                           range.getArgument(captured.size() + 1),
                           arith::ConstantIndexOp::create(builder, loc, 1));
    func::ReturnOp::create(builder, loc);
    builder.setInsertionPointToStart(serial.getBody());
    mapping.map(loop.getInductionVars()[0], serial.getInductionVar());
    for (Operation &op : loop.getBody()->without_terminator())
      builder.clone(op, mapping);
    return range;
  }

  /// What the runtime calls: unpacks the closure and calls `range`.
  func::FuncOp emitTask(func::FuncOp range,
                        LLVM::LLVMStructType closureType) const {
    OpBuilder builder(getContext());
    Location loc = range.getLoc();
    Type index = builder.getIndexType();
    func::FuncOp task = addInternalFunction(
        symbols, loc, range.getSymName() + ".task",
        {builder.getType<LLVM::LLVMPointerType>(), index, index});
    builder.setInsertionPointToStart(&task.front());
    Value packed =
        LLVM::LoadOp::create(builder, loc, closureType, task.getArgument(0));
    SmallVector<Value> arguments;
    for (auto [at, type] :
         llvm::enumerate(range.getArgumentTypes().drop_back(2)))
      arguments.push_back(
          reinterpret(builder,
                      LLVM::ExtractValueOp::create(
                          builder, loc, packed,
                          ArrayRef<int64_t>(static_cast<int64_t>(at))),
                      type));
    llvm::append_range(arguments, task.getArguments().drop_front());
    func::CallOp::create(builder, loc, range, arguments);
    func::ReturnOp::create(builder, loc);
    return task;
  }

  SymbolTable &symbols;
  int64_t leastWork;
};

struct OutlineParallel : impl::OutlineParallelPassBase<OutlineParallel> {
  using OutlineParallelPassBase::OutlineParallelPassBase;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    if (failed(applyPatterns<OutlineLoop>(getOperation(), symbols, leastWork)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
