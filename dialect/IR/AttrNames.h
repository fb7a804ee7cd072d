// The names of the discardable attributes and of the annotations.
// `make reference` turns each section, and each comment that starts with "On",
// into docs/reference/attributes.md.

#ifndef TIR_IR_ATTRNAMES_H
#define TIR_IR_ATTRNAMES_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::tir {

// Public attributes

/// On a module: the version of the format. Absent means 1.
constexpr StringLiteral kVersionAttr = "tir.version";
/// On a parameter, or an op with a result: its name in the script and errors.
constexpr StringLiteral kNameAttr = "tir.name";
/// On an integer parameter: callers pass an unsigned type.
constexpr StringLiteral kUnsignedAttr = "tir.unsigned";
/// On a function: the dictionary of `T.func_attr`.
constexpr StringLiteral kFuncAttrsAttr = "tir.attrs";
/// On a parameter or a `tir.alloc`: a `#tir.index_map` that is not applied yet.
constexpr StringLiteral kLayoutAttr = "tir.layout";
/// On a parameter: the layouts that were applied to it, for callers.
constexpr StringLiteral kPackedAttr = "tir.packed";
/// On a parameter or a `tir.alloc`: where flattening starts a new axis.
constexpr StringLiteral kSeparatorsAttr = "tir.separators";
/// On a flattened buffer: its shape before, for errors.
constexpr StringLiteral kShapeAttr = "tir.shape";
/// On a block: the description and the implementation that replaces its body.
constexpr StringLiteral kTensorizedAttr = "tir.tensorized";
/// On a bound loop: it is unified, and means what its threads do together.
constexpr StringLiteral kLaunchAttr = "tir.launch";
/// On a module: its `#tir.virtual_device`s. The first is the default.
constexpr StringLiteral kDevicesAttr = "tir.devices";
/// On a block, buffer or function: the `#tir.virtual_device` that has it.
constexpr StringLiteral kDeviceAttr = "tir.device";
/// On a store: its stage writes all of the buffer before it reads any.
constexpr StringLiteral kOverwritesAttr = "tir.overwrites";
/// On a function: it is a stage, which only the executor calls.
constexpr StringLiteral kStageAttr = "tir.stage";

// Public annotations

/// On a loop: the user vouches that its iterations do not conflict.
constexpr StringLiteral kIndependentKey = "independent";
/// On a block: LLVM may reorder its sums and products, on a CPU.
constexpr StringLiteral kReassociateKey = "reassociate";
/// On a serial loop: the pipeline stage of each of its statements.
constexpr StringLiteral kStagesKey = "software_pipeline_stage";
/// On a serial loop: an order of its statements, which is only checked.
constexpr StringLiteral kOrderKey = "software_pipeline_order";
/// On a serial loop: the pipeline stages that may use `cp.async`.
constexpr StringLiteral kAsyncStagesKey = "software_pipeline_async_stages";

// Internal attributes

/// On a loop or block: its handle, inside a schedule only.
constexpr StringLiteral kIdAttr = "tir.id";
/// On a function: none of it goes into a kernel.
constexpr StringLiteral kHostAttr = "tir.host";
/// On a planned function or its buffer: what `tirbridge_execute` takes as
/// `devices`, or the flags to add to the buffer's layout.
constexpr StringLiteral kExecutorAttr = "tir.executor";
/// On a barrier or launch loop: the program spelled it out, so it stays as is.
constexpr StringLiteral kExplicitAttr = "tir.explicit";
/// On a `tir.alloc`: each thread keeps its own part of a total there.
constexpr StringLiteral kPartialAttr = "tir.partial";
/// On the store of a reduction across threads: others update its total too.
constexpr StringLiteral kAtomicAttr = "tir.atomic";
/// On a `tir.alloc`: its accesses already have their barriers.
constexpr StringLiteral kSynchronizedAttr = "tir.synchronized";
/// On a `tir.alloc`: its stores are all committed and waited for.
constexpr StringLiteral kAsyncAttr = "tir.async";
/// On an `nvgpu.device_async_create_group`: nothing. With no text after its
/// name, the printed op would run into the next line.
constexpr StringLiteral kPipelinedAttr = "pipelined";
/// On a bounds check: the name of the buffer whose access it protects.
constexpr StringLiteral kCheckedBufferAttr = "checked_buffer";
/// On each loop of an inspector: true on an outermost one that depends only on
/// the sizes and scalars of a call, and need not see those twice.
constexpr StringLiteral kInspectorAttr = "inspector";
/// On a `gpu.memcpy`: it copies a global to memory that nothing else writes.
constexpr StringLiteral kConstantCopyAttr = "is_constant";

// Internal annotations

/// On a unit loop that stands for a bound loop: that loop's tag. Its threads
/// hand each other nothing through global memory.
constexpr StringLiteral kIndependentTagKey = "tir.independent";
/// On a serial loop: the name of each buffer to fill early, with how far
/// `ahead`, and whether the fill may be `async`.
constexpr StringLiteral kPlanKey = "tir.pipeline";

// Other names by which the passes recognize their own work

/// Comes before the name of a stage in its symbol.
constexpr StringLiteral kStagePrefix = "__tirbridge_stage_";
/// Names the location of each assertion that --tir-check-bounds makes.
constexpr StringLiteral kBoundsCheck = "bounds check";
/// The scope suffix of `global` scratch that the lowering has put in shared or
/// local memory, and may put back if it is too large.
constexpr StringLiteral kPromotedSuffix = ".auto";

} // namespace mlir::tir

#endif // TIR_IR_ATTRNAMES_H
