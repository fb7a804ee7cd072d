#include "Conversion/GPUToLLVM/KernelChecks.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::tir {
namespace {

/// A thread's first failure. It stays in registers until the thread ends, so a
/// check is a few selects, and does not keep the loads around it apart.
class FirstFailure {
public:
  explicit FirstFailure(gpu::GPUFuncOp kernel)
      : builder(OpBuilder::atBlockBegin(&kernel.front())), loc(kernel.getLoc()),
        word(builder.getI64Type()) {
    Type pointer = builder.getType<LLVM::LLVMPointerType>();
    (void)kernel.insertArgument(0, pointer, {}, loc);
    report = kernel.getArgument(0);
    for (Value &field : fields) {
      field = LLVM::AllocaOp::create(builder, loc, pointer, word, constant(1));
      LLVM::StoreOp::create(builder, loc, constant(0), field);
    }
  }

  /// Returns whether it is a bounds check.
  bool note(cf::AssertOp check, int64_t number) {
    builder.setInsertionPoint(check);
    SmallVector<Value> values =
        describeBounds(builder, check.getLoc(), check.getArg());
    bool isBounds = !values.empty();
    values.insert(values.begin(), constant(isBounds ? number : -number));
    Value keeps = arith::OrIOp::create(builder, loc, check.getArg(),
                                       isSet(load(fields[kCheck])));
    for (auto [field, value] : llvm::zip(fields, values))
      LLVM::StoreOp::create(
          builder, loc,
          arith::SelectOp::create(builder, loc, keeps, load(field), value),
          field);
    return isBounds;
  }

  /// The first thread that comes with a failure fills the `KernelFailure`.
  void publishBefore(Operation *end) {
    builder.setInsertionPoint(end);
    enter(isSet(load(fields[kCheck])));
    // An atomic on host memory is slow, and every thread may have failed.
    enterUnless(isSet(loadClaim()));
    Value swapped = LLVM::AtomicCmpXchgOp::create(
        builder, loc, getReported(kClaim), constant(0), constant(1),
        LLVM::AtomicOrdering::monotonic, LLVM::AtomicOrdering::monotonic);
    enter(LLVM::ExtractValueOp::create(builder, loc, swapped, 1));
    for (Field field : {kIndex, kExtent, kCheck}) {
      if (field == kCheck)
        LLVM::FenceOp::create(builder, loc, LLVM::AtomicOrdering::seq_cst);
      LLVM::StoreOp::create(builder, loc, load(fields[field]),
                            getReported(field), /*alignment=*/8,
                            /*isVolatile=*/true);
    }
  }

  /// Upstream's trap would leave the CUDA context unusable.
  void exitUnless(cf::AssertOp check) {
    builder.setInsertionPoint(check);
    enterUnless(check.getArg());
    exit();
  }

  /// A skipped load gives 0, on which a `while` may never end, even in another
  /// thread or a later kernel. So now and then a long one looks for a failure,
  /// and gives up if there is one.
  void watch(scf::WhileOp loop) {
    builder.setInsertionPointAfterValue(fields[kCheck]);
    Value trips = LLVM::AllocaOp::create(builder, loc, report.getType(), word,
                                         constant(1));
    LLVM::StoreOp::create(builder, loc, constant(0), trips);
    builder.setInsertionPointToStart(loop.getAfterBody());
    Value count = arith::AddIOp::create(builder, loc, load(trips), constant(1));
    LLVM::StoreOp::create(builder, loc, count, trips);
    enterUnless(isSet(arith::AndIOp::create(builder, loc, count,
                                            constant(kTripsBetweenLooks - 1))));
    enter(isSet(
        arith::OrIOp::create(builder, loc, load(fields[kCheck]), loadClaim())));
    exit();
  }

private:
  /// Each look is a read of host memory.
  static constexpr int64_t kTripsBetweenLooks = 1 << 14;

  /// The words of a `KernelFailure`.
  enum Field { kCheck, kIndex, kExtent, kClaim };

  Value constant(int64_t value) {
    return arith::ConstantIntOp::create(builder, loc, word, value);
  }
  Value load(Value field) {
    return LLVM::LoadOp::create(builder, loc, word, field);
  }
  Value isSet(Value value) {
    return arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne, value,
                                 constant(0));
  }
  Value getReported(Field field) {
    return LLVM::GEPOp::create(builder, loc, report.getType(), word, report,
                               ArrayRef<LLVM::GEPArg>{int32_t(field)});
  }
  Value loadClaim() {
    return LLVM::LoadOp::create(builder, loc, word, getReported(kClaim),
                                /*alignment=*/8, /*isVolatile=*/true);
  }
  void exit() {
    publishBefore(LLVM::CallIntrinsicOp::create(
        builder, loc, builder.getStringAttr("llvm.nvvm.exit"), ValueRange()));
  }
  void enterUnless(Value condition) {
    builder.setInsertionPoint(
        scf::IfOp::create(builder, loc, condition, /*withElseRegion=*/true)
            .elseYield());
  }
  void enter(Value condition) {
    builder.setInsertionPoint(
        scf::IfOp::create(builder, loc, condition).thenYield());
  }

  OpBuilder builder;
  Location loc;
  Type word;
  Value report;
  std::array<Value, 3> fields;
};

/// A thread that fails a check exits. Those that would exchange data with it
/// must too, or they would go on with what it never wrote.
void exitTogether(Operation *op) {
  OpBuilder builder(op);
  Location loc = op->getLoc();
  Type i32 = builder.getI32Type();
  auto constant = [&](int64_t value) -> Value {
    return arith::ConstantIntOp::create(builder, loc, i32, value);
  };
  Value yes = arith::ConstantIntOp::create(builder, loc, 1, 1);
  Value present, expected;
  if (isa<gpu::BarrierOp>(op)) {
    present = NVVM::BarrierOp::create(
                  builder, loc, i32, Value(), Value(),
                  NVVM::BarrierReductionAttr::get(op->getContext(),
                                                  NVVM::BarrierReduction::POPC),
                  constant(1))
                  .getRes();
    expected = constant(1);
    for (gpu::Dimension axis :
         {gpu::Dimension::x, gpu::Dimension::y, gpu::Dimension::z})
      expected = arith::MulIOp::create(
          builder, loc, expected,
          arith::IndexCastOp::create(
              builder, loc, i32, gpu::BlockDimOp::create(builder, loc, axis)));
  } else {
    expected = constant(-1);
    if (auto shuffle = dyn_cast<gpu::ShuffleOp>(op))
      expected = arith::ShRUIOp::create(
          builder, loc, expected,
          arith::SubIOp::create(builder, loc, constant(32),
                                shuffle.getWidth()));
    present = NVVM::VoteSyncOp::create(builder, loc, i32, expected, yes,
                                       NVVM::VoteSyncKind::ballot);
  }
  auto branch = scf::IfOp::create(
      builder, loc,
      arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne, present,
                            expected));
  builder.setInsertionPoint(branch.thenYield());
  LLVM::CallIntrinsicOp::create(
      builder, loc, builder.getStringAttr("llvm.nvvm.exit"), ValueRange());
  if (isa<gpu::BarrierOp>(op))
    op->erase();
}

} // namespace

KernelChecks lowerKernelChecks(gpu::GPUModuleOp module, bool isDebugging) {
  KernelChecks lowered;
  // Unrolled code repeats its checks.
  llvm::StringMap<int64_t> numbers;
  auto getNumber = [&](cf::AssertOp check) {
    std::string message = check.getMsg().str();
    llvm::erase(message, '\0');
    if (message.empty())
      message = "an assertion failed";
    auto [entry, isNew] = numbers.try_emplace(message, numbers.size() + 1);
    if (isNew)
      lowered.messages += message + '\0';
    return entry->second;
  };
  bool hasChecks =
      module.walk([](cf::AssertOp) { return WalkResult::interrupt(); })
          .wasInterrupted();
  for (auto kernel : module.getOps<gpu::GPUFuncOp>()) {
    SmallVector<cf::AssertOp> checks;
    kernel.walk([&](cf::AssertOp check) { checks.push_back(check); });
    SmallVector<scf::WhileOp> loops;
    if (hasChecks && !isDebugging)
      kernel.walk([&](scf::WhileOp loop) { loops.push_back(loop); });
    if (!kernel.isKernel() || (checks.empty() && loops.empty() && !isDebugging))
      continue;
    FirstFailure failure(kernel);
    bool mayExit = false;
    for (cf::AssertOp check : checks) {
      // The access after a bounds check has a guard of its own.
      if (!failure.note(check, getNumber(check)) || isDebugging) {
        failure.exitUnless(check);
        mayExit = true;
      }
      check.erase();
    }
    for (scf::WhileOp loop : loops)
      failure.watch(loop);
    kernel.walk([&](Operation *op) {
      if (isa<gpu::ReturnOp>(op))
        failure.publishBefore(op);
      else if (mayExit && isa<gpu::BarrierOp, gpu::ShuffleOp, nvgpu::MmaSyncOp,
                              nvgpu::LdMatrixOp>(op))
        exitTogether(op);
      else if (OpBuilder builder(op);
               mayExit && isa<NVVM::WgmmaFenceAlignedOp>(op))
        exitTogether(gpu::BarrierOp::create(builder, op->getLoc()));
    });
    lowered.kernels[kernel.getName()] =
        mayExit || isDebugging ? Reporting::AtOnce : Reporting::Later;
  }
  return lowered;
}

} // namespace mlir::tir
