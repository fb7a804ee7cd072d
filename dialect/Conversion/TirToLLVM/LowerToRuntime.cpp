// Lowers the ops for which upstream's way does not suit a kernel.

#include "Analysis/Buffers.h"
#include "Analysis/IndexAnalysis.h"
#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/InterruptPolls.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"
#include "Runtime/Runtime.h"

#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Transforms/DialectConversion.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERTORUNTIMEPASS
#include "Conversion/Passes.h.inc"

namespace {

struct FailCall : OpRewritePattern<cf::AssertOp> {
  FailCall(MLIRContext *context, SymbolTable &symbols)
      : OpRewritePattern(context), symbols(symbols) {}

  LogicalResult matchAndRewrite(cf::AssertOp check,
                                PatternRewriter &rewriter) const override {
    Location loc = check.getLoc();
    auto branch = scf::IfOp::create(rewriter, loc, check.getArg(),
                                    /*withElseRegion=*/true);
    rewriter.setInsertionPoint(branch.elseYield());
    SmallVector<Value> arguments{
        addString(rewriter, loc, symbols, "failure", check.getMsg())};
    arguments.append(describeBounds(rewriter, loc, check.getArg()));
    StringRef name =
        arguments.size() > 1 ? "tirbridge_fail_bounds" : "tirbridge_fail";
    callRuntime(rewriter, loc, symbols, name, arguments);
    // Or the loop around a check would have to survive the call.
    symbols.lookup<LLVM::LLVMFuncOp>(name).setPassthroughAttr(
        rewriter.getStrArrayAttr({"noreturn", "cold"}));
    rewriter.eraseOp(check);
    return success();
  }

  SymbolTable &symbols;
};

/// An inspector may take as long as the kernel that it checks, and on a host
/// much longer. So it runs once for each set of the numbers that it reads.
void rememberInspection(scf::ForOp loop, SymbolTable &symbols) {
  SetVector<Value> inputs = getInputs(loop);
  inputs.remove_if(
      [](Value input) { return matchPattern(input, m_Constant()); });
  if (!llvm::all_of(inputs, [](Value input) {
        Type type = input.getType();
        return type.isIndex() ||
               (type.isSignlessInteger() && type.getIntOrFloatBitWidth() <= 64);
      }))
    return;
  Location loc = loop.getLoc();
  ImplicitLocOpBuilder builder(loc, loop);
  Type word = builder.getI64Type();
  Type pointer = builder.getType<LLVM::LLVMPointerType>();
  SmallVector<int64_t> zeros(2 + tirbridge::kRemembered * inputs.size());
  auto memory = cast<LLVM::AddressOfOp>(
      addConstant(builder, loc, symbols, "inspected",
                  LLVM::LLVMArrayType::get(word, zeros.size()),
                  builder.getI64TensorAttr(zeros))
          .getDefiningOp());
  symbols.lookup<LLVM::GlobalOp>(memory.getGlobalName()).setConstant(false);
  Value width = arith::ConstantIntOp::create(
      builder, word, static_cast<int64_t>(inputs.size()));
  Value key = LLVM::AllocaOp::create(builder, pointer, word, width);
  for (auto [at, input] : llvm::enumerate(inputs))
    LLVM::StoreOp::create(
        builder, getValueOrCreateCastToIndexLike(builder, loc, word, input),
        LLVM::GEPOp::create(builder, pointer, word, key,
                            ArrayRef<LLVM::GEPArg>{static_cast<int32_t>(at)}));
  SmallVector<Value> arguments{memory, key, width};
  Value hasPassed = callRuntime(builder, loc, symbols, "tirbridge_has_passed",
                                arguments, builder.getI1Type())
                        .getResult();
  scf::YieldOp end =
      scf::IfOp::create(builder, hasPassed, /*withElseRegion=*/true)
          .elseYield();
  loop->moveBefore(end);
  builder.setInsertionPoint(end);
  callRuntime(builder, loc, symbols, "tirbridge_note_passed", arguments);
}

/// Tells LLVM how many copies of the body to make.
void setUnrollCount(scf::ForOp loop, int32_t count) {
  Builder builder(loop.getContext());
  auto unroll = builder.getAttr<LLVM::LoopUnrollAttr>(
      BoolAttr(), builder.getI32IntegerAttr(count), BoolAttr(), BoolAttr(),
      nullptr, nullptr, nullptr);
  loop->setAttr("loop_annotation",
                LLVM::LoopAnnotationAttr::get(loop.getContext(), {}, {}, {},
                                              unroll, {}, {}, {}, {}, {}, {},
                                              {}, {}, {}, {}, {}));
}

/// LLVM would make 8 copies and run all their checks first, which spills.
bool isShortAndChecked(scf::ForOp loop) {
  constexpr unsigned kShort = 32;
  Block &body = *loop.getBody();
  return !loop.getStaticTripCount() && llvm::hasNItemsOrLess(body, kShort) &&
         llvm::all_of(body,
                      [](Operation &op) { return op.getNumRegions() == 0; }) &&
         llvm::any_of(body, [](Operation &op) {
           return op.hasAttr(kCheckedBufferAttr);
         });
}

void requestTiles(func::FuncOp function, SymbolTable &symbols) {
  WalkResult search = function.walk([](LLVM::CallIntrinsicOp call) {
    return llvm::any_of(call.getResultTypes(),
                        llvm::IsaPred<LLVM::LLVMX86AMXType>)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (!search.wasInterrupted())
    return;
  auto builder = OpBuilder::atBlockBegin(&function.front());
  callRuntime(builder, function.getLoc(), symbols, "tirbridge_request_tiles",
              {});
}

/// Unlike the passes, LLVM may move a load past a store to another buffer, or
/// past an atomic that guards it.
void listDistinctPointers(func::FuncOp function) {
  if (holdsOp(function, isAtomic))
    return;
  SmallVector<int64_t> positions;
  int64_t next = 0;
  for (BlockArgument parameter : function.getArguments()) {
    auto type = dyn_cast<MemRefType>(parameter.getType());
    if (type && isDistinctBuffer(parameter) && !mayBeInPlace(parameter))
      positions.push_back(next + 1);
    next += type ? 3 + 2 * type.getRank()
                 : 1 + isa<UnrankedMemRefType>(parameter.getType());
  }
  if (!positions.empty())
    function->setAttr(kDistinctAttr,
                      Builder(function).getDenseI64ArrayAttr(positions));
}

struct FuseWherePossible : OpRewritePattern<math::FmaOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(math::FmaOp fma,
                                PatternRewriter &rewriter) const override {
    if (!bitEnumContainsAll(fma.getFastmath(),
                            arith::FastMathFlags::contract) ||
        !LLVM::isCompatibleType(fma.getType()))
      return rewriter.notifyMatchFailure(fma, "it must round once");
    rewriter.replaceOpWithNewOp<LLVM::FMulAddOp>(fma, fma.getA(), fma.getB(),
                                                 fma.getC());
    return success();
  }
};

struct LowerToRuntime : impl::LowerToRuntimePassBase<LowerToRuntime> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    SymbolTable symbols(getOperation());
    getOperation().walk([&](scf::ForOp loop) {
      auto isAtCall =
          dyn_cast_or_null<BoolAttr>(loop->removeAttr(kInspectorAttr));
      // An inspector seldom runs, and would crowd the code that does.
      if (isAtCall)
        setUnrollCount(loop, 1);
      else if (isShortAndChecked(loop))
        setUnrollCount(loop, 4);
      if (isAtCall && isAtCall.getValue())
        rememberInspection(loop, symbols);
    });
    RewritePatternSet patterns(context);
    patterns.add<FailCall>(context, symbols).add<FuseWherePossible>(context);
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      listDistinctPointers(function);
      addPolls(function, symbols);
      requestTiles(function, symbols);
    }
    if (failed(applyPatterns(getOperation(), std::move(patterns))))
      return signalPassFailure();

    RewritePatternSet calls(context);
    populateMathToLibmConversionPatterns(calls);
    ConversionTarget target(*context);
    target.markUnknownOpDynamicallyLegal([](Operation *) { return true; });
    target
        .addIllegalOp<math::AcoshOp, math::AsinhOp, math::AtanhOp, math::CbrtOp,
                      math::ErfcOp, math::ExpM1Op, math::Log1pOp>();
    if (failed(
            applyPartialConversion(getOperation(), target, std::move(calls))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
