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
/// On a module: the width of the vectors that the rules planned for.
constexpr StringLiteral kVectorBitsAttr = "tir.vector_bits";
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
/// On a shared `tir.alloc`: its rows are stored in panels of 32, 64 or 128
/// bytes. In each, the units of 16 bytes are permuted as NVIDIA's swizzle of
/// that width says, so that 8 rows start in different banks.
constexpr StringLiteral kSwizzleAttr = "tir.swizzle";
/// On a flattened buffer: the shape that it had before flattening, which error
/// messages show.
constexpr StringLiteral kShapeAttr = "tir.shape";
/// On a block: the description and the implementation that replaces its body.
constexpr StringLiteral kTensorizedAttr = "tir.tensorized";
/// On a bound loop: the loop is an axis of a kernel launch, so its body has
/// SIMT semantics instead of serial ones.
constexpr StringLiteral kLaunchAttr = "tir.launch";
/// On an `scf.if` or an `scf.while`: the user vouches that all the threads of a
/// block agree on its condition, as with `T.tvm_thread_invariant`.
constexpr StringLiteral kUniformAttr = "tir.uniform";
/// On a module: its `#tir.virtual_device`s. The first is the default.
constexpr StringLiteral kDevicesAttr = "tir.devices";
/// On a block, buffer or function: the `#tir.virtual_device` on which it runs
/// or is stored.
constexpr StringLiteral kDeviceAttr = "tir.device";
/// On a store: its stage writes all of the buffer before it reads any.
constexpr StringLiteral kOverwritesAttr = "tir.overwrites";
/// On a function: the function is a stage of a multi-device plan, which only
/// the executor calls.
constexpr StringLiteral kStageAttr = "tir.stage";

// Public annotations

/// On a loop: the user vouches that its iterations do not conflict.
constexpr StringLiteral kIndependentKey = "independent";
/// On a function: its kernels are written for threads. One whose serial meaning
/// threads cannot keep is SIMT, and is not refused.
constexpr StringLiteral kScheduledKey = "tirx.is_scheduled";
/// On a function: the spelling of `tirx.is_scheduled` before TVM 0.27.
constexpr StringLiteral kOldScheduledKey = "tir.is_scheduled";
/// On a function: as in TVM, a kernel is SIMT if it binds a tag inside itself,
/// if its threads update one `local` buffer, or if it needs its barriers.
constexpr StringLiteral kFromTvmKey = "tvm_threads";
/// On a block: LLVM may reorder its sums and products, on a CPU.
constexpr StringLiteral kReassociateKey = "reassociate";
/// On a serial loop: the pipeline stage of each of its statements.
constexpr StringLiteral kStagesKey = "software_pipeline_stage";
/// On a statement that a pass put into such a loop: it has the next one's
/// stage.
constexpr StringLiteral kPreambleAttr = "tir.preamble";
/// On a serial loop: an order of its statements, which is only checked.
constexpr StringLiteral kOrderKey = "software_pipeline_order";
/// On a serial loop: the pipeline stages that may use `cp.async`.
constexpr StringLiteral kAsyncStagesKey = "software_pipeline_async_stages";
/// On a block that copies a tile to or from shared memory: on sm_90a, the copy
/// engine (TMA) does it if it can.
constexpr StringLiteral kTensorCopyKey = "tensor_copy";
/// On a loop bound to `blockIdx`: its kernel gets this many thread blocks for
/// each multiprocessor, which take turns at the whole grid's work.
constexpr StringLiteral kPersistentKey = "persistent";
/// On a loop bound to `blockIdx`: on sm_90a, this many neighbours along x form
/// a cluster, and load the tiles that they have in common once.
constexpr StringLiteral kClusterKey = "cluster";

// Internal attributes

/// On a loop or block: its handle, inside a schedule only.
constexpr StringLiteral kIdAttr = "tir.id";
/// On a module: the step that a transform op asks Python to take.
constexpr StringLiteral kRequestAttr = "tir.request";
/// On a module: the handles that the step has given, or why it was refused.
constexpr StringLiteral kAnswerAttr = "tir.answer";
/// On a function: some kernel of it has no serial meaning.
constexpr StringLiteral kSimtAttr = "tir.simt";
/// On a function or a kernel: as TVM's kernels do, several threads may store
/// the same bits to one element.
constexpr StringLiteral kEqualStoresAttr = "tir.equal_stores";
/// On a parameter that is only read: the positions of the outputs that may be
/// the same array.
constexpr StringLiteral kInPlaceAttr = "tir.in_place";
/// On a function: the positions of its `noalias` pointers, once each buffer has
/// been expanded into the fields of its descriptor.
constexpr StringLiteral kDistinctAttr = "tir.distinct";
/// On a module: a caller may pass an array with a negative stride.
constexpr StringLiteral kBackwardAttr = "tir.backward";
/// On a function: all of its code runs on the host. On a variable: only
/// the host uses it.
constexpr StringLiteral kHostAttr = "tir.host";
/// On a planned function or its buffer: what `tirbridge_execute` takes as
/// `devices`, or the flags to add to the buffer's layout.
constexpr StringLiteral kExecutorAttr = "tir.executor";
/// On a barrier or launch loop: the user wrote it explicitly, so the passes
/// keep it.
constexpr StringLiteral kExplicitAttr = "tir.explicit";
/// On a `tir.alloc`: the buffer holds each thread's partial result of a
/// reduction.
constexpr StringLiteral kPartialAttr = "tir.partial";
/// On the store of a reduction across threads: other thread blocks update the
/// same element, so the store must be atomic.
constexpr StringLiteral kAtomicAttr = "tir.atomic";
/// On a `tir.alloc`: its accesses already have their barriers.
constexpr StringLiteral kSynchronizedAttr = "tir.synchronized";
/// On a `tir.alloc`: how many iterations' tiles it holds once it is pipelined.
constexpr StringLiteral kSlotsAttr = "tir.slots";
/// On a pipelined `tir.alloc`: its stores may become asynchronous copies.
constexpr StringLiteral kAsyncAttr = "tir.async";
/// On a `tir.alloc`: a block with the annotation `tensor_copy` fills it.
constexpr StringLiteral kTensorLoadAttr = "tir.tensor_load";
/// On a `tir.alloc`: a block with the annotation `tensor_copy` empties it.
constexpr StringLiteral kTensorStoreAttr = "tir.tensor_store";
/// On a kernel that moves registers between its warps: those that each thread
/// must start with.
constexpr StringLiteral kRegistersAttr = "tir.registers";
/// On a kernel: the thread blocks in each of its clusters.
constexpr StringLiteral kClusterAttr = "tir.cluster";
/// On an `nvgpu.device_async_create_group`: a placeholder with no meaning.
/// Upstream prints the op in a form that cannot be parsed back unless it has an
/// attribute.
constexpr StringLiteral kPipelinedAttr = "pipelined";
/// On a bounds check: the name of the buffer whose access it protects.
constexpr StringLiteral kCheckedBufferAttr = "checked_buffer";
/// On a loop that checks the bounds of another ahead of time: true if it is
/// outermost and depends only on the call's sizes and scalars, so that the
/// runtime can cache its verdict.
constexpr StringLiteral kInspectorAttr = "inspector";
/// On a `gpu.memcpy`: it copies a global to memory that nothing else writes.
constexpr StringLiteral kConstantCopyAttr = "is_constant";

// Internal annotations

/// On a unit loop that stands for a bound loop: the thread tag of that loop,
/// whose threads do not communicate through global memory.
constexpr StringLiteral kIndependentTagKey = "tir.independent";
/// On a serial loop: it fills the buffers that have `tir.slots` early.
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
