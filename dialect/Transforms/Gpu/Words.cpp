// Takes scalars apart into the words that a shuffle moves.

#include "Transforms/Gpu/Words.h"

#include "Transforms/Common/Constants.h"
#include "Transforms/Common/IndexBuilder.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"

namespace mlir::tir {

Value emitBits(OpBuilder &builder, Location loc, Value value) {
  Type bits = builder.getIntegerType(getElementBits(value.getType()));
  if (value.getType().isIndex())
    return arith::IndexCastOp::create(builder, loc, bits, value);
  return value.getType() == bits
             ? value
             : arith::BitcastOp::create(builder, loc, bits, value);
}

Value moveInWords(OpBuilder &builder, Location loc, Value value,
                  function_ref<Value(Value)> move) {
  Type type = value.getType(), word = builder.getI32Type();
  if (type.isF32())
    return move(value);
  auto resize = [&](Value from, Type to) {
    return convertScalarToDtype(builder, loc, from, to, true);
  };
  Value bits = emitBits(builder, loc, value);
  Type whole = bits.getType();
  Value moved = resize(move(resize(bits, word)), whole);
  for (unsigned done = 32; done < getElementBits(type); done += 32) {
    Value shift = createInteger(builder, loc, whole, done);
    Value part = move(
        resize(builder.createOrFold<arith::ShRUIOp>(loc, bits, shift), word));
    moved = builder.createOrFold<arith::OrIOp>(
        loc, moved,
        builder.createOrFold<arith::ShLIOp>(loc, resize(part, whole), shift));
  }
  if (type.isIndex())
    return arith::IndexCastOp::create(builder, loc, type, moved);
  return builder.createOrFold<arith::BitcastOp>(loc, type, moved);
}

} // namespace mlir::tir
