// Gives a kernel's tensor loads to a producer warp, which runs ahead.

#include "Conversion/Passes.h"
#include "Conversion/TirToNVGPU/Lowerings.h"
#include "Conversion/TirToNVGPU/Rings.h"
#include "Transforms/Gpu/LoopNests.h"
#include "Transforms/Gpu/Passes.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_SPECIALIZEWARPSPASS
#include "Conversion/Passes.h.inc"

namespace {

constexpr int64_t kGroupThreads = kGroupWarps * kWarpSize;
/// Registers: of a multiprocessor, the most that a thread can be given later,
/// and the step in which they are counted.
constexpr int64_t kRegisterFile = 1 << 16, kMostGivenRegisters = 240,
                  kRegisterStep = 8;
/// The consumers' barrier. That of the whole block is number 0.
constexpr int kConsumerBarrier = 1;

bool waitsForLoads(Operation *op) {
  auto wait = dyn_cast<WaitOp>(op);
  return wait && !wait.getPending();
}

class WarpSpecializer {
public:
  explicit WarpSpecializer(Operation *kernel)
      : kernel(kernel), loc(kernel->getLoc()),
        body(getLaunchLoops(kernel).back().getBody()),
        rewriter(kernel->getContext()) {
    if (auto size = kernel->getAttrOfType<IntegerAttr>(kClusterAttr))
      cluster = size.getValue().getSExtValue();
    for (ForOp loop : getThreadLoops(kernel))
      if (loop && NestLoop(loop).getCount() != 1) {
        outermost = loop;
        layer = consumers;
        consumers *= NestLoop(loop).getCount().value_or(0);
      }
  }

  LogicalResult run() {
    if (!outermost || consumers < 1 || consumers % kWarpSize != 0)
      return emitError(loc) << "a kernel with tensor loads needs whole warps";
    auto work = llvm::to_vector(llvm::make_pointer_range(*body));
    SmallVector<WaitOp> waits;
    kernel->walk([&](WaitOp wait) {
      if (waitsForLoads(wait))
        waits.push_back(wait);
    });
    findProducerOps(waits);
    addProducers();

    rewriter.setInsertionPointToStart(body);
    Value thread = emitThreadNumber(rewriter, loc, kernel);
    Rings rings(rewriter, kernel, waits, thread, consumers / kWarpSize,
                cluster);
    synchronizeAll();
    auto roles = scf::IfOp::create(rewriter, loc,
                                   compare(arith::CmpIPredicate::slt,
                                           outermost.getInductionVar(),
                                           consumers / layer),
                                   /*withElseRegion=*/true);
    // Its neighbours may still signal a block's barriers, so it must not end.
    if (cluster > 1)
      synchronizeAll();
    for (Operation *op : work)
      rewriter.moveOpBefore(op, roles.thenYield());
    shareOutRegisters(roles);

    rewriter.setInsertionPoint(roles.elseYield());
    enterBranch(rewriter, loc,
                compare(arith::CmpIPredicate::eq, thread, consumers));
    IRMapping mapping;
    emitProducer(*roles.thenBlock(), mapping, rings);
    for (WaitOp wait : waits)
      rings.consume(wait);
    roles.getThenRegion().walk([&](gpu::BarrierOp barrier) {
      rewriter.setInsertionPoint(barrier);
      Value id = word(kConsumerBarrier), count = word(consumers);
      rewriter.replaceOpWithNewOp<NVVM::BarrierOp>(barrier, TypeRange(), id,
                                                   count, nullptr, Value());
    });
    return success();
  }

private:
  Value word(int64_t value) {
    return arith::ConstantIntOp::create(rewriter, loc, value, 32);
  }

  Value compare(arith::CmpIPredicate predicate, Value value, int64_t other) {
    return arith::CmpIOp::create(
        rewriter, loc, predicate, value,
        arith::ConstantIndexOp::create(rewriter, loc, other));
  }

  void synchronizeAll() {
    if (cluster == 1) {
      gpu::BarrierOp::create(rewriter, loc);
      return;
    }
    NVVM::ClusterArriveOp::create(rewriter, loc, UnitAttr());
    NVVM::ClusterWaitOp::create(rewriter, loc, UnitAttr());
  }

  /// The control flow around the loads, and what computes its operands and
  /// theirs.
  void findProducerOps(ArrayRef<WaitOp> waits) {
    SetVector<Value> values;
    for (WaitOp wait : waits) {
      for (Value token : wait.getTokens())
        values.insert_range(token.getDefiningOp()->getOperands());
      for (Operation *up = wait->getParentOp(); getTag(up).empty();
           up = up->getParentOp())
        if (controls.insert(up).second)
          values.insert_range(up->getOperands());
    }
    for (size_t at = 0; at < values.size(); ++at)
      if (Operation *op = values[at].getDefiningOp();
          op && kernel->isAncestor(op) && arithmetic.insert(op).second)
        values.insert_range(getInputs(op));
  }

  /// Registers move between whole warpgroups, so there the producers are one.
  void addProducers() {
    movesRegisters = consumers > kGroupThreads && kGroupThreads % layer == 0 &&
                     holdsOp(kernel, [](Operation *op) {
                       auto product = dyn_cast<MmaOp>(op);
                       return product && product.needsWarpgroup();
                     });
    int64_t layers = llvm::divideCeilSigned(
        consumers + (movesRegisters ? kGroupThreads : kWarpSize), layer);
    rewriter.setInsertionPoint(kernel);
    outermost.getExtentMutable().set(
        arith::ConstantIndexOp::create(rewriter, loc, layers));
  }

  void shareOutRegisters(scf::IfOp roles) {
    if (!movesRegisters)
      return;
    int64_t groups = consumers / kGroupThreads;
    auto roundDown = [](int64_t count) {
      return count - count % kRegisterStep;
    };
    int64_t atStart = roundDown(kRegisterFile / (consumers + kGroupThreads));
    int64_t kept = groups == 2 ? 40 : 24;
    int64_t given =
        std::min(roundDown((atStart * (groups + 1) - kept) / groups),
                 kMostGivenRegisters);
    kernel->setAttr(kRegistersAttr, rewriter.getI64IntegerAttr(atStart));
    rewriter.setInsertionPointToStart(roles.thenBlock());
    NVVM::SetMaxRegisterOp::create(rewriter, loc, given,
                                   NVVM::SetMaxRegisterAction::increase);
    rewriter.setInsertionPointToStart(roles.elseBlock());
    NVVM::SetMaxRegisterOp::create(rewriter, loc, kept,
                                   NVVM::SetMaxRegisterAction::decrease);
  }

  void emitProducer(Block &block, IRMapping &mapping, Rings &rings) {
    for (Operation &op : block) {
      if (waitsForLoads(&op)) {
        rings.produce(cast<WaitOp>(op), mapping);
      } else if (arithmetic.contains(&op)) {
        rewriter.clone(op, mapping);
      } else if (controls.contains(&op)) {
        OpBuilder::InsertionGuard guard(rewriter);
        auto branch = dyn_cast<scf::IfOp>(op);
        if (!branch) {
          NestLoop(&op).enterCopy(rewriter, mapping);
          emitProducer(op.getRegion(0).front(), mapping, rings);
          continue;
        }
        auto copy =
            scf::IfOp::create(rewriter, op.getLoc(),
                              mapping.lookupOrDefault(branch.getCondition()),
                              /*withElseRegion=*/branch.elseBlock() != nullptr);
        for (auto [from, to] : llvm::zip(op.getRegions(), copy->getRegions()))
          if (!from.empty()) {
            rewriter.setInsertionPointToStart(&to.front());
            emitProducer(from.front(), mapping, rings);
          }
      }
    }
  }

  Operation *kernel;
  Location loc;
  Block *body;
  IRRewriter rewriter;
  /// The producers extend this loop, each of whose steps has `layer` threads.
  ForOp outermost;
  int64_t layer = 1, consumers = 1, cluster = 1;
  bool movesRegisters = false;
  DenseSet<Operation *> controls, arithmetic;
};

struct SpecializeWarps : impl::SpecializeWarpsPassBase<SpecializeWarps> {
  void runOnOperation() override {
    for (Operation *kernel : getKernels(getOperation()))
      if (holdsOp(kernel, waitsForLoads) &&
          failed(WarpSpecializer(kernel).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mlir::tir
