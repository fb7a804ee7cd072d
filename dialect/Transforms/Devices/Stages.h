// The top-level statements of a function, and what they hand each other.

#ifndef TIR_TRANSFORMS_DEVICES_STAGES_H
#define TIR_TRANSFORMS_DEVICES_STAGES_H

#include "Transforms/Devices/Passes.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::tir {

struct BufferUse {
  bool reads = false, writes = false;
  /// It surely writes all of the buffer, and reads only what it wrote.
  bool overwrites = false;
};

struct Stage {
  /// The statement, and stores that keep its results for later stages.
  SmallVector<Operation *> ops;
  /// The parameters and the top-level scratch that it uses.
  llvm::MapVector<Value, BufferUse> buffers;
  VirtualDeviceAttr device;
};

class Stages {
public:
  /// Fails with an error if a value cannot be handed between two stages.
  static FailureOr<Stages> find(func::FuncOp function);

  /// A function with the body of `stage`, and its own scratch. It takes the
  /// other buffers, with the types of what `instances` maps them to, and then
  /// scalars. `operands` gets what a call must pass.
  func::FuncOp outline(const Stage &stage, const IRMapping &instances,
                       SmallVectorImpl<Value> &operands) const;

  /// Whether `buffer` is scratch that only one stage uses.
  bool isPrivate(Value buffer) const;

  /// Whether `value` depends on the contents of a buffer.
  bool isLoaded(Value value) const { return loaded.contains(value); }

  SmallVector<Stage, 0> all;

private:
  LogicalResult findOverwrites();
  /// What `stage` needs from the top level, each after what it needs itself.
  SetVector<Value> getInputs(const Stage &stage) const;

  Block *top = nullptr;
  /// The scratch that holds each result of a stage.
  DenseMap<Value, Value> spills;
  DenseSet<Value> loaded;
  DenseMap<Value, unsigned> userCounts;
};

/// The sizes of the dynamic axes of a parameter or a `tir.alloc`.
SmallVector<Value> getDynamicSizes(OpBuilder &builder, Value buffer);

} // namespace mlir::tir

#endif // TIR_TRANSFORMS_DEVICES_STAGES_H
