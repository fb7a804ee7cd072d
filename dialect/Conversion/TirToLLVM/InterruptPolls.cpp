#include "Conversion/TirToLLVM/InterruptPolls.h"
#include "Conversion/TirToLLVM/RuntimeCalls.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::tir {
namespace {

/// The iterations that are left before a function's next poll.
class PollCountdown {
public:
  explicit PollCountdown(func::FuncOp function)
      : builder(function.getLoc(), function.getBody()) {
    Value one = getNumber(1);
    slot = LLVM::AllocaOp::create(
        builder, builder.getType<LLVM::LLVMPointerType>(), one.getType(), one);
    set(getNumber(kIterations));
  }

  void countIterations(scf::ForOp loop) {
    builder.setInsertionPoint(loop);
    Value span = arith::SubIOp::create(builder, loop.getUpperBound(),
                                       loop.getLowerBound());
    Type word = builder.getI64Type();
    if (span.getType().isIndex())
      span = arith::IndexCastOp::create(builder, word, span);
    else
      span = convertScalarToDtype(builder, builder.getLoc(), span, word,
                                  /*isUnsignedCast=*/false);
    subtract(arith::MaxSIOp::create(builder, span, getNumber(0)));
  }

  /// A callee may take any time.
  void countCall(Operation *call) {
    builder.setInsertionPoint(call);
    set(getNumber(0));
  }

  void poll(scf::WhileOp loop, SymbolTable &symbols) {
    builder.setInsertionPoint(loop.getYieldOp());
    Value left = subtract(getNumber(1));
    Value isDue = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt,
                                        left, getNumber(0));
    builder.setInsertionPoint(scf::IfOp::create(builder, isDue).thenYield());
    callRuntime(builder, loop.getLoc(), symbols, "tirbridge_poll", {});
    set(getNumber(kIterations));
  }

private:
  static constexpr int64_t kIterations = 1 << 14;

  Value getNumber(int64_t number) {
    return arith::ConstantIntOp::create(builder, number, 64);
  }

  void set(Value left) { LLVM::StoreOp::create(builder, left, slot); }

  Value subtract(Value done) {
    Value left = arith::SubIOp::create(
        builder, LLVM::LoadOp::create(builder, done.getType(), slot), done);
    set(left);
    return left;
  }

  ImplicitLocOpBuilder builder;
  Value slot;
};

} // namespace

void addPolls(func::FuncOp function, SymbolTable &symbols) {
  SmallVector<Operation *> work;
  function.walk([&](Operation *op) {
    if (isa<scf::WhileOp>(op) || (isa<scf::ForOp, CallOpInterface>(op) &&
                                  op->getParentOfType<scf::WhileOp>()))
      work.push_back(op);
  });
  if (work.empty())
    return;
  PollCountdown countdown(function);
  for (Operation *op : work) {
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      countdown.poll(loop, symbols);
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      countdown.countIterations(loop);
    else
      countdown.countCall(op);
  }
}

} // namespace mlir::tir
