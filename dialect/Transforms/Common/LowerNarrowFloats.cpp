// Holds each 8-bit float as its bits, and converts it with integer arithmetic.

#include "Transforms/Common/Constants.h"
#include "Transforms/Common/MathBuilder.h"
#include "Transforms/Common/Passes.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::tir {
#define GEN_PASS_DEF_LOWERNARROWFLOATSPASS
#include "Transforms/Common/Passes.h.inc"

namespace {

/// Works on scalars, or on vectors of the shape of `like`.
class BitBuilder {
public:
  BitBuilder(OpBuilder &builder, Location loc, Type like, FloatType real)
      : builder(builder), loc(loc), real(withElements(like, real)),
        word(withElements(like, builder.getIntegerType(real.getWidth()))),
        byte(withElements(like, builder.getI8Type())) {}

  /// Both formats are an `f16` with a shorter fraction, but for the bias.
  Value decode(Value narrow) {
    Value bits =
        make<arith::ExtUIOp>(word, make<arith::BitcastOp>(byte, narrow));
    if (isa<Float8E5M2Type>(getElementTypeOrSelf(narrow)))
      return widen(with<arith::ShLIOp>(bits, 8));
    Value magnitude = with<arith::AndIOp>(bits, 0x7f);
    Value moved = make<arith::SelectOp>(
        test(arith::CmpIPredicate::eq, magnitude, 0x7f), number(0x7e00),
        with<arith::ShLIOp>(magnitude, 7));
    Value sign = with<arith::ShLIOp>(with<arith::AndIOp>(bits, 0x80), 8);
    Value scaled = widen(make<arith::OrIOp>(moved, sign));
    return make<arith::MulFOp>(
        scaled, createScalarOrSplatConstant(builder, loc, scaled.getType(),
                                            APFloat(256.0F)));
  }

  /// Rounds to even. What is too large becomes an infinity if the type has one,
  /// and otherwise a NaN.
  Value encode(Value wide, Type type) {
    bool hasInfinity = isa<Float8E5M2Type>(getElementTypeOrSelf(type));
    int64_t width = getElementBits(real), fraction = width == 32 ? 23 : 52;
    int64_t bias = width == 32 ? 127 : 1023, ownBias = hasInfinity ? 15 : 7;
    int64_t dropped = fraction - (hasInfinity ? 2 : 3);
    Value bits = make<arith::BitcastOp>(word, wide);
    Value magnitude = with<arith::AndIOp>(bits, llvm::maxIntN(width));

    Value isOdd =
        with<arith::AndIOp>(with<arith::ShRUIOp>(magnitude, dropped), 1);
    Value normal = with<arith::ShRUIOp>(
        with<arith::AddIOp>(make<arith::AddIOp>(magnitude, isOdd),
                            (int64_t(1) << (dropped - 1)) - 1 -
                                ((bias - ownBias) << fraction)),
        dropped);
    // The last place of this power of two is that of the subnormals.
    Value anchor = number((bias + 1 - ownBias + dropped) << fraction);
    Value sum = make<arith::AddFOp>(make<arith::BitcastOp>(real, magnitude),
                                    make<arith::BitcastOp>(real, anchor));
    Value result = make<arith::SelectOp>(
        test(arith::CmpIPredicate::ult, magnitude,
             (bias + 1 - ownBias) << fraction),
        make<arith::SubIOp>(make<arith::BitcastOp>(word, sum), anchor),
        with<arith::MinUIOp>(normal, hasInfinity ? 0x7c : 0x7f));
    if (hasInfinity)
      result = make<arith::SelectOp>(test(arith::CmpIPredicate::ugt, magnitude,
                                          (2 * bias + 1) << fraction),
                                     number(0x7e), result);
    Value sign =
        with<arith::AndIOp>(with<arith::ShRUIOp>(bits, width - 8), 0x80);
    return make<arith::BitcastOp>(
        type, make<arith::TruncIOp>(byte, make<arith::OrIOp>(result, sign)));
  }

private:
  template <typename Op, typename... Operands>
  Value make(Operands... operands) {
    return Op::create(builder, loc, operands...);
  }
  Value number(int64_t value) {
    return createInteger(builder, loc, word, value);
  }
  template <typename Op>
  Value with(Value value, int64_t constant) {
    return make<Op>(value, number(constant));
  }
  Value test(arith::CmpIPredicate predicate, Value value, int64_t constant) {
    return make<arith::CmpIOp>(predicate, value, number(constant));
  }
  Value widen(Value bits) {
    return make<arith::ExtFOp>(withElements(real, builder.getF32Type()),
                               make<arith::BitcastOp>(real, bits));
  }

  OpBuilder &builder;
  Location loc;
  Type real, word, byte;
};

Value decode(OpBuilder &builder, Location loc, Value narrow) {
  return BitBuilder(builder, loc, narrow.getType(), builder.getF16Type())
      .decode(narrow);
}

LogicalResult expandExtension(arith::ExtFOp op, PatternRewriter &rewriter) {
  if (!isNarrowFloat(op.getIn().getType()))
    return rewriter.notifyMatchFailure(op, "no 8-bit float");
  assert(getElementTypeOrSelf(op).isF32() && "arithmetic is legalized");
  rewriter.replaceOp(op, decode(rewriter, op.getLoc(), op.getIn()));
  return success();
}

LogicalResult expandTruncation(arith::TruncFOp op, PatternRewriter &rewriter) {
  if (!isNarrowFloat(op.getType()))
    return rewriter.notifyMatchFailure(op, "no 8-bit float");
  auto real = cast<FloatType>(getElementTypeOrSelf(op.getIn()));
  rewriter.replaceOp(op, BitBuilder(rewriter, op.getLoc(), op.getType(), real)
                             .encode(op.getIn(), op.getType()));
  return success();
}

LogicalResult widenPrinted(PrintOp op, PatternRewriter &rewriter) {
  for (OpOperand &operand : op->getOpOperands())
    if (isNarrowFloat(operand.get().getType()))
      operand.set(decode(rewriter, op.getLoc(), operand.get()));
  return success();
}

WalkResult checkOnlyMoved(Operation *op) {
  bool computes =
      isa<vector::ReductionOp, vector::FMAOp, vector::ContractionOp>(op);
  if (!computes || llvm::none_of(op->getOperandTypes(), isNarrowFloat))
    return WalkResult::advance();
  return emitError(op->getLoc())
         << "`" << op->getName() << "` cannot compute on 8-bit floats";
}

Attribute toBits(TypedAttr constant) {
  Type byte = IntegerType::get(constant.getContext(), 8);
  if (auto number = dyn_cast<FloatAttr>(constant))
    return IntegerAttr::get(byte, number.getValue().bitcastToAPInt());
  if (auto dense = dyn_cast<DenseElementsAttr>(constant))
    return dense.bitcast(byte);
  auto blob = cast<DenseResourceElementsAttr>(constant);
  return DenseResourceElementsAttr::get(blob.getType().clone(byte),
                                        blob.getRawHandle());
}

struct LowerNarrowFloats : impl::LowerNarrowFloatsPassBase<LowerNarrowFloats> {
  void runOnOperation() override {
    Operation *root = getOperation();
    if (!holdsElements(root, isNarrowFloat))
      return;
    if (root->walk(checkOnlyMoved).wasInterrupted())
      return signalPassFailure();
    walkWith(root, expandExtension, expandTruncation, widenPrinted);

    AttrTypeReplacer replacer;
    replacer.addReplacement([](FloatType type) -> Type {
      return isNarrowFloat(type) ? IntegerType::get(type.getContext(), 8)
                                 : Type(type);
    });
    replacer.addReplacement([](TypedAttr constant) -> std::optional<Attribute> {
      if (!isNarrowFloat(constant.getType()))
        return std::nullopt;
      return toBits(constant);
    });
    replacer.recursivelyReplaceElementsIn(root, /*replaceAttrs=*/true,
                                          /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }
};

} // namespace
} // namespace mlir::tir
