include "Transforms/PassBase.td"

def KeepHostVariablesPass : TirPass<"tir-keep-host-variables"> {
  let summary = "Keep variables that only sizes and scalars decide on the host";
  let details = [{
    Such a variable may then end a loop around kernels, or give the size of a
    launch. It becomes a `memref.alloca` that is marked `tir.host`, and each
    kernel that reads it gets its value.
  }];
}

def PrepareKernelsPass : TirPass<"tir-prepare-kernels", "ModuleOp", ["gpu::GPUDialect"]> {
  let summary = "Check the thread bindings, before anything can hide a mismatch";
  let details = [{
    Also inlines calls, turns `tir.launch_thread` into a launch loop and
    `memref.alloc` into `tir.alloc`, and makes `parallel` loops serial, as well
    as `vectorized` loops around a binding.
  }];
}

def FormKernelsPass : TirPass<"tir-form-kernels"> {
  let summary = "Put every statement that touches a buffer in a kernel";
  let details = [{
    Consecutive statements outside any binding become a kernel of one thread.
    A value that they load reaches later kernels through device memory. A loop
    or a condition around kernels runs on the host, so it is an error for it
    to depend on a buffer. It is also an error for two kernels to use one shared
    or local buffer. Blocks must have been lowered.

    Where a `threadIdx` loop touches global memory that its kernel writes, a
    unit loop annotated `tir.independent` records its place for
    `--tir-insert-barriers`.
  }];
}

def ExpandVirtualThreadsPass : TirPass<"tir-expand-virtual-threads"> {
  let summary = "Interleave the iterations of each `vthread` loop";
  let details = [{
    Each op that depends on the loop's variable is repeated in place, and the
    others run once. Scratch whose contents depend on the variable gets a copy
    for each virtual thread. A loop that cannot be interleaved, such as one of
    symbolic extent, runs serially.
  }];
}

def UnifyThreadBindingPass : TirPass<"tir-unify-thread-binding"> {
  let isPublic = true;
  let summary = "Make all bindings of one tag in a kernel one loop";
  let details = [{
    A kernel starts at an outermost bound loop or `tir.launch_thread`. Each of
    its tags gets one loop, marked `tir.launch`, at the kernel's root and in
    the order first seen. The first binding gives the variable its name and
    type. Minima, extents and steps must be provably equal, and known before
    the kernel starts.

    A bound loop's annotations move to the loop that takes its place, or to a
    new unit loop if there is none or it has one of the same keys.

    A store outside a tag's loops is guarded to run on that tag's first index.
    So is a store to shared memory that all threads of a tag would repeat.
    Every thread stores to local scratch, and every block to shared scratch.

    `global` scratch inside a kernel gets the scope `shared.auto` if a
    `threadIdx` loop in its region uses it, and `local.auto` otherwise. Shared
    scratch inside a `threadIdx` loop gets an axis for that loop, unless all
    iterations store the same, or they store to different elements.
  }];
}

def DropGuardsPass : TirPass<"tir-drop-guards"> {
  let summary = "Drop the guards that only keep unused elements of local scratch unwritten";
  let details = [{
    At a ragged edge, a thread's register tile reaches past the matrix. Updating
    all of it costs less than testing each element. A test is dropped if its
    branch only computes, reads inside shared or local scratch, and writes local
    elements that no load reads when the test fails.
  }];
}

def CompactScratchPass : TirPass<"tir-compact-scratch"> {
  let summary = "Close the gaps in local scratch that a thread uses with a stride";
  let details = [{
    A thread that touches elements 0, 1, 32 and 33 needs four, not 34.
  }];
}

def InsertBarriersPass
    : TirPass<"tir-insert-barriers", "", ["gpu::GPUDialect"]> {
  let summary = "Add a barrier wherever threads hand each other memory";
  let details = [{
    Two accesses to shared or global memory, one of them a write, are separated
    unless the dependence analysis shows that different threads touch different
    elements. That includes accesses in different iterations of a loop. Each
    barrier goes as late as it can, so that it serves as many pairs as it can,
    and barriers that are already there count. A race on global memory between
    the iterations of one bound loop gets no barrier. Kernels must be unified.
  }];
}

def ConvergeBarriersPass
    : TirPass<"tir-converge-barriers", "", ["gpu::GPUDialect"]> {
  let summary = "Move barriers out of control flow that differs between threads";
  let details = [{
    A condition is pushed inward, around the ops between the barriers. A loop
    runs for as long as any thread might need, with a guard. It is an error if
    no such bound is known. A barrier that the user wrote is moved only if an
    inserted one moves with it.
  }];
  let whyNotUpstream = [{
    The sparse dataflow framework follows SSA values, but what differs between
    threads also flows through their local buffers.
  }];
}

def HoistScratchPass : TirPass<"tir-hoist-scratch"> {
  let summary = "Size each kernel's memory before it starts";
  let details = [{
    Flat shared scratch moves in front of its kernel, with a size that the host
    can compute. Local scratch of symbolic size, and `global` scratch that is
    too large for shared or local memory, becomes a slice of device memory for
    each thread or block.
  }];
}

def PlanUnrollingPass : TirPass<"tir-plan-unrolling"> {
  let summary = "Mark the loops in kernels that should be unrolled";
  let details = [{
    Local scratch can live in registers only if its indices are constants, so
    loops that index a local buffer of up to 256 elements are unrolled. So are
    short loops with short bodies, whose loads can then overlap.
  }];
}

def VectorizeAccessesPass : TirPass<"tir-vectorize-accesses"> {
  let summary = "Give vectorized loops in kernels loads and stores of up to 16 bytes";
  let details = [{
    The iterations are interleaved, and arithmetic stays scalar. Accesses that
    are provably contiguous and aligned merge. Where that depends on a
    parameter's address or on a symbolic size, the host tests it, and launches
    a scalar copy of the kernel if the test fails.
  }];
}

def LowerThreadReductionsPass
    : TirPass<"tir-lower-thread-reductions", "", ["gpu::GPUDialect"]> {
  let summary = "Reduce across threads with shuffles and shared memory";
  let details = [{
    Acts on each update `Y[i] = Y[i] + term` in a block that binds a reduce
    iterator through `threadIdx` loops on which `i` does not depend. The
    reducer may also be `-`, `*`, `min`, `max`, `and`, `or` or `xor`.

    A `tir.all_reduce` takes the second of the following steps alone.

    Each thread first accumulates in `local` memory, over as many of the serial
    reduction loops as nothing else observes. The threads then combine:

    | The threads of one element | Scheme |
    |---|---|
    | A power of two of them, within a warp | `xor` shuffles; no shared memory and no barrier |
    | Whole warps | The same, then a shared slot for each warp and one barrier. Beyond 4 warps, shuffles combine the slots. |
    | Any other number, symbolic too | `down` shuffles that stop at the element's last thread, then shared slots if it spans warps |
    | Each in a different warp | A shared slot for each thread |

    Last, the thread at index 0 runs the init and adds the total to `Y`. If `Y`
    is `local`, every thread does. The init must come before the updates of its
    element, and need not be the identity.

    All threads must reach a shuffle or a barrier, so a condition around the
    reduction that differs between threads is pushed inward, and a loop whose
    extent differs runs as long as any thread needs. A `while` loop or a step
    that differs is an error. The barrier before the slots are reused is left to
    `--tir-insert-barriers`.
  }];
  let whyNotUpstream = [{
    `gpu.all_reduce` spans a whole thread block, and `gpu.subgroup_reduce` a
    power of two of one warp's lanes. Other groups of threads have no op.
  }];
}

def PlaceFragmentsPass : TirPass<"tir-place-fragments", "",
    ["gpu::GPUDialect", "nvgpu::NVGPUDialect"]> {
  let summary = "Put `warp` scratch in the registers of its lanes";
  let details = [{
    Scratch of the scope `warp` becomes `local` if one of its axes is provably
    indexed by `threadIdx.x` in every access. Blocks must have been lowered.
    It also becomes `local` in two cases where lanes hand each other elements:

    - Only loads use another index, and all 32 lanes reach them with the same
      other subscripts. They become `gpu.shuffle` ops.
    - The index is `threadIdx.x // n`, and only the first of those `n` lanes
      stores, in loops that do nothing else. All of them then compute the value.

    Any other `warp` scratch becomes shared.

    It is an error for a `warp.*` intrinsic not to lie in exactly one
    `threadIdx.x` loop of extent 32, or for only some of those threads to reach it.
  }];
}

def MakePersistentPass : TirPass<"tir-make-persistent", "", ["gpu::GPUDialect"]> {
  let summary = "Have a few thread blocks take turns at the work of a whole grid";
  let details = [{
    Acts on a kernel with the annotation `persistent`. The host launches that
    many blocks for each multiprocessor of the call's GPU, or the whole grid if
    it is smaller. The work is dealt out in bands of 16 along x, so that the
    blocks which run at once share rows and columns in the L2 cache.
  }];
}
