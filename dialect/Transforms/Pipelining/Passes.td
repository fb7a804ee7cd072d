include "Transforms/PassBase.td"

def PlanPipelinesPass : TirPass<"tir-plan-pipelines", "", ["gpu::GPUDialect"]> {
  let summary = "Check pipelining annotations, and choose the buffers to fill early";
  let details = [{
    Reads these annotations of a serial loop, while its statements are still
    those that the user counted:

    | Annotation | Value |
    |---|---|
    | `software_pipeline_stage` | A stage from 0 to 15 for each statement. A pipelined loop among them may count as three, as in TVM. |
    | `software_pipeline_order` | Optional: a permutation of the statements. It is checked, but the fills always come first. |
    | `software_pipeline_async_stages` | Optional: the stages that may use `cp.async`. By default all may. |

    A malformed value is an error. Otherwise the pass gives `tir.slots` to each
    `shared` buffer whose readers are in a later stage than
    its writer. The writer must be one statement that
    writes each element at most once. The buffer must be allocated in the loop,
    or have the same elements written in every iteration. A remark says why a
    buffer is left out.

    The pass also marks the shared buffers of the blocks that have the annotation
    `tensor_copy`.
  }];
}

def PipelineLoopsPass : TirPass<"tir-pipeline-loops", "",
    ["gpu::GPUDialect"]> {
  let summary = "Fill shared buffers some iterations ahead of their readers";
  let details = [{
    Follows the plan of `--tir-plan-pipelines`, on flat buffers. A buffer that is
    filled `d` iterations ahead gets `d + 1` slots, each a multiple of 16 bytes.
    A prologue fills the first `d`. Each iteration then passes one barrier, fills
    the slot that the last one read, and reads its own. No fill runs for an
    iteration that the loop does not have, so any trip count works.

    A fill that cannot be asynchronous loads into registers before the readers
    run and stores after them, if that takes a thread at most 32 values.

    A buffer stays as it is if its fill reads memory that the loop writes, or if
    the threads do not all run the loop equally often. The others are marked
    `tir.synchronized`, since their barriers are now in place.
  }];
  let whyNotUpstream = [{
    `scf::pipelineForLoop` only reorders the ops of an `scf.for`, and these
    loops stay `tir.for` until they are unrolled. Slots, barriers and copy
    groups, which are most of this pass, would still be ours to add.
  }];
  let options = [
    Option<"async", "async", "bool", "true",
           "Commit and wait for groups of asynchronous copies (sm_80 and later)">];
}

def UseAsyncCopiesPass : TirPass<"tir-use-async-copies", "",
    ["gpu::GPUDialect"]> {
  let summary = "Turn the plain copies of a pipelined fill into `tir.async_copy`";
  let details = [{
    Acts on a store of 4, 8 or 16 aligned bytes, loaded from global memory, to a
    buffer that `--tir-pipeline-loops` has marked `tir.async`. A choice between a
    load and padding becomes a choice between a copy and a store. Any other fill
    stays a store, which the pipeline's barrier also covers.
  }];
}
