// Lowers atomics to LLVM's, which order no more than they must.

#include "Conversion/Passes.h"
#include "Conversion/TirToLLVM/Pointers.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERATOMICSPASS
#include "Conversion/Passes.h.inc"

namespace {

std::optional<LLVM::AtomicBinOp> findInstruction(arith::AtomicRMWKind kind) {
  using Kind = arith::AtomicRMWKind;
  using Instruction = LLVM::AtomicBinOp;
  constexpr std::pair<Kind, Instruction> kInstructions[] = {
      {Kind::assign, Instruction::xchg}, {Kind::addf, Instruction::fadd},
      {Kind::addi, Instruction::add},    {Kind::mins, Instruction::min},
      {Kind::maxs, Instruction::max},    {Kind::minu, Instruction::umin},
      {Kind::maxu, Instruction::umax},   {Kind::andi, Instruction::_and},
      {Kind::ori, Instruction::_or},     {Kind::xori, Instruction::_xor}};
  for (auto [own, instruction] : kInstructions)
    if (own == kind)
      return instruction;
  return std::nullopt;
}

class AtomicBuilder {
public:
  AtomicBuilder(Operation *op, Value buffer, ValueRange indices)
      : builder(op), loc(op->getLoc()), type(op->getResult(0).getType()),
        bits(builder.getIntegerType(getElementBits(type))),
        address(emitAddress(builder, loc, buffer, indices)),
        scope(op->getParentOfType<gpu::GPUModuleOp>() ? "device" : "") {}

  /// Gives the old element, and whether it was replaced.
  std::pair<Value, Value> swap(Value expected, Value value,
                               LLVM::AtomicOrdering order) {
    auto onFailure = order == LLVM::AtomicOrdering::acq_rel
                         ? LLVM::AtomicOrdering::acquire
                         : order;
    Value pair =
        LLVM::AtomicCmpXchgOp::create(builder, loc, address, as(bits, expected),
                                      as(bits, value), order, onFailure, scope);
    auto part = [&](int64_t at) -> Value {
      return LLVM::ExtractValueOp::create(builder, loc, pair,
                                          ArrayRef<int64_t>(at));
    };
    return {as(type, part(0)), part(1)};
  }

  Value update(arith::AtomicRMWKind kind, Value value,
               LLVM::AtomicOrdering order) {
    std::optional<LLVM::AtomicBinOp> instruction = findInstruction(kind);
    if (instruction) {
      Value operand =
          kind == arith::AtomicRMWKind::addf ? value : as(bits, value);
      return as(type,
                LLVM::AtomicRMWOp::create(builder, loc, *instruction, address,
                                          operand, order, scope));
    }
    auto first = LLVM::LoadOp::create(builder, loc, bits, address,
                                      getElementBits(type) / 8);
    first.setOrdering(LLVM::AtomicOrdering::monotonic);
    if (!scope.empty())
      first.setSyncscope(scope);
    auto attempt = [&](OpBuilder &, Location, ValueRange seen) {
      Value combined =
          arith::getReductionOp(kind, builder, loc, seen[0], value);
      auto [old, isReplaced] = swap(seen[0], combined, order);
      Value again = arith::XOrIOp::create(
          builder, loc, isReplaced,
          arith::ConstantIntOp::create(builder, loc, 1, 1));
      scf::ConditionOp::create(builder, loc, again, old);
    };
    auto retry = [&](OpBuilder &, Location, ValueRange seen) {
      scf::YieldOp::create(builder, loc, seen);
    };
    return scf::WhileOp::create(builder, loc, type, as(type, first), attempt,
                                retry)
        .getResult(0);
  }

private:
  Value as(Type wanted, Value value) {
    if (value.getType() == wanted)
      return value;
    if (wanted.isIndex() || value.getType().isIndex())
      return arith::IndexCastOp::create(builder, loc, wanted, value);
    return arith::BitcastOp::create(builder, loc, wanted, value);
  }

  OpBuilder builder;
  Location loc;
  Type type, bits;
  Value address;
  StringRef scope;
};

LogicalResult lowerSwap(AtomicCasOp op, PatternRewriter &rewriter) {
  AtomicBuilder atomic(op, op.getMemref(), op.getIndices());
  rewriter.replaceOp(op, atomic
                             .swap(op.getExpected(), op.getValue(),
                                   LLVM::AtomicOrdering::acq_rel)
                             .first);
  return success();
}

/// One whose result is used may take a lock, and an exchange may release one.
LogicalResult lowerUpdate(memref::AtomicRMWOp op, PatternRewriter &rewriter) {
  bool isOrdered =
      !op.use_empty() || op.getKind() == arith::AtomicRMWKind::assign;
  AtomicBuilder atomic(op, op.getMemref(), op.getIndices());
  rewriter.replaceOp(op, atomic.update(op.getKind(), op.getValue(),
                                       isOrdered
                                           ? LLVM::AtomicOrdering::acq_rel
                                           : LLVM::AtomicOrdering::monotonic));
  return success();
}

struct LowerAtomics : impl::LowerAtomicsPassBase<LowerAtomics> {
  void runOnOperation() override {
    walkWith(getOperation(), lowerSwap, lowerUpdate);
  }
};

} // namespace
} // namespace mlir::tir
