// Index arithmetic that folds as it is built.

#ifndef TIR_TRANSFORMS_COMMON_INDEXBUILDER_H
#define TIR_TRANSFORMS_COMMON_INDEXBUILDER_H

#include "IR/Tir.h"

namespace mlir::tir {

/// So one formula serves constant and symbolic sizes.
class IndexBuilder {
public:
  IndexBuilder(OpBuilder &builder, Location loc) : builder(builder), loc(loc) {}

protected:
  Value number(int64_t value) {
    return arith::ConstantIndexOp::create(builder, loc, value);
  }
  template <typename Op>
  Value fold(Value lhs, Value rhs) {
    return builder.createOrFold<Op>(loc, lhs, rhs);
  }
  Value add(Value lhs, Value rhs) { return fold<arith::AddIOp>(lhs, rhs); }
  Value sub(Value lhs, Value rhs) { return fold<arith::SubIOp>(lhs, rhs); }
  Value mul(Value lhs, Value rhs) { return fold<arith::MulIOp>(lhs, rhs); }
  Value min(Value lhs, Value rhs) { return fold<arith::MinSIOp>(lhs, rhs); }
  Value less(Value lhs, Value rhs) {
    return builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::slt,
                                               lhs, rhs);
  }
  Value atMost(Value lhs, Value rhs) {
    return builder.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::sle,
                                               lhs, rhs);
  }

  OpBuilder &builder;
  Location loc;
};

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_COMMON_INDEXBUILDER_H
