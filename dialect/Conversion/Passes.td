include "Transforms/PassBase.td"

def ConvertLinalgToTirPass : TirPass<"convert-linalg-to-tir", "ModuleOp"> {
  let isPublic = true;
  let summary = "Turn each structured op into loops around a named block";
  let details = [{
    A block has the op's `tir.name`, or else the name of the op, and an iterator
    for each of its loops. A fill that a reduction then accumulates into becomes
    that block's `tir.init`.

    The pass starts with `--tir-decompose-linalg`, and then tensors go through
    one-shot bufferization. A tensor
    parameter is never written, and each result becomes a parameter at the end
    of the list. Allocations become `tir.alloc`, copies become blocks, and views
    are folded into the loads and stores. Dynamic sizes of parameters that an
    op needs to be equal are tied with `tir.match_shape`.
  }];
}

def DecomposeLinalgPass : TirPass<"tir-decompose-linalg", "ModuleOp",
    ["affine::AffineDialect", "bufferization::BufferizationDialect",
     "cf::ControlFlowDialect", "linalg::LinalgDialect", "tensor::TensorDialect"]> {
  let summary = "Inline calls, and leave only the structured ops of linalg";
  let details = [{
    `linalg.softmax`, `linalg.pack`, `linalg.unpack` and `tensor.gather` become
    structured ops, each with a `tir.name`. A reshape with dynamic sizes gets a
    `cf.assert` that it keeps the number of elements, since upstream's folders
    take that for granted. Types and ops that cannot be imported are errors.
    Tensors stay tensors, so a whole model is read from this form too.
  }];
  let whyNotUpstream = [{
    Upstream decomposes a softmax, a pack and an unpack only from the transform
    dialect, and this pass calls the same functions. It has no lowering of
    `tensor.gather`.
  }];
}

def LowerIntrinsicsPass
    : TirPass<"tir-lower-intrinsics", "ModuleOp", ["LLVM::LLVMDialect"]> {
  let summary = "Turn `tir.intrinsic` into `llvm.call_intrinsic`";
  let details = [{
    Operands and results are reinterpreted as the types that LLVM declares,
    which change between its releases.
  }];
}

def OutlineKernelsPass
    : TirPass<"tir-outline-kernels", "ModuleOp", ["gpu::GPUDialect"]> {
  let summary = "Turn each unified kernel into a `gpu.func` and its launch";
  let details = [{
    Shared scratch becomes workgroup attributions. It becomes dynamic shared
    memory if its scope is `shared.dyn`, its size is symbolic, or the kernel
    needs more than 48 KiB. Local scratch becomes `memref.alloca`, and scratch
    on the host `gpu.alloc`. Constant sizes are checked against the limits of
    the architecture. An empty launch is skipped.
  }];
  let whyNotUpstream = [{
    `--gpu-kernel-outlining` starts from a `gpu.launch`. Building that op is
    most of this pass, and upstream would only add the passing of captured
    values, without their names and shapes.
  }];
  let options = [
    Option<"arch", "arch", "std::string", "\"sm_80\"", "The GPU's architecture">];
}

def SpecializeWarpsPass : TirPass<"tir-specialize-warps", "",
    ["gpu::GPUDialect", "LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Give a kernel's tensor loads to a producer warp, which runs ahead";
  let details = [{
    The thread block grows by a warp, one thread of which runs only the loops
    around the `tir.tensor_load` ops. Each buffer gets `tir.slots` slots. Each
    slot has an mbarrier that counts its bytes, which `tir.wait` waits on, and
    one that counts the warps that have passed `tir.release`, in all the blocks
    of a cluster if it is multicast. The other barriers count only the consumers.

    With several warpgroups that issue `wgmma`, the producers are a warpgroup,
    and give most of their registers to the others.
  }];
}

def ConvertTirToNVGPUPass : TirPass<"convert-tir-to-nvgpu", "",
    ["gpu::GPUDialect", "LLVM::LLVMDialect", "nvgpu::NVGPUDialect", "NVVM::NVVMDialect"]> {
  let summary = "Lower the ops on tiles, and asynchronous copies, to `nvgpu` and `nvvm`";
  let details = [{
    A `tir.mma` of fragments becomes `nvgpu.mma.sync`. One of tiles becomes a
    `tir.wgmma` for each 32 bytes of its depth, between a fence and a wait.
    `tir.load_matrix` becomes `nvgpu.ldmatrix` if its row is a tile, and
    otherwise shuffles, which are far slower. A kernel with tensor stores waits
    for them at its end.
  }];
  let options = [
    Option<"arch", "arch", "std::string", "\"sm_80\"", "The GPU's architecture">];
}

def LowerWgmmaPass : TirPass<"tir-lower-wgmma", "gpu::GPUModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Lower `tir.wgmma` and `tir.pin`";
  let details = [{
    A product of two descriptors becomes `nvvm.wgmma.mma_async`. One of a
    fragment, which that op cannot take, and a pin become inline assembly.
  }];
}

def PassTensorMapsPass : TirPass<"tir-pass-tensor-maps", "gpu::GPUModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Have kernels take their tensor maps by value";
  let details = [{
    The parameters become `byval` and `grid_constant`, which a `gpu.func` would
    lose. Where the hardware swizzles, dynamic shared memory is aligned to 1024
    bytes.
  }];
}

def LowerBFloatProductsPass
    : TirPass<"tir-lower-bfloat-products", "", ["LLVM::LLVMDialect"]> {
  let summary = "Lower `nvgpu.mma.sync` on `bf16`, which upstream does not";
}

def EmitEntryPointsPass : TirPass<"tir-emit-entry-points", "ModuleOp",
    ["func::FuncDialect", "LLVM::LLVMDialect"]> {
  let summary = "Give each public function a packed entry point";
  let details = [{
    Adds `__tvm_ffi_<name>`, in the calling convention of `apache-tvm-ffi`,
    and makes the function itself private. The entry point hands a description
    of the parameters to the runtime, which checks the arguments before the
    function runs.
  }];
  let options = [
    Option<"cuda", "cuda", "bool", "false", "Expect buffers on a CUDA device">];
}

def LowerStoragePass : TirPass<"tir-lower-storage", "", ["func::FuncDialect"]> {
  let summary = "Put every scope in ordinary memory, and each `i1` in a byte";
  let details = [{
    A `memref.copy` of a strided buffer becomes loops.
  }];
}

def LowerLoopsPass : TirPass<"tir-lower-loops", "", ["func::FuncDialect"]> {
  let summary = "Turn loops into `scf.for` and `scf.parallel`";
  let details = [{
    A parallel loop inside another becomes serial. A thread binding is an
    error, since a CPU cannot honour it.
  }];
}

def LowerDivisionsPass
    : TirPass<"tir-lower-divisions", "", ["func::FuncDialect"]> {
  let summary = "Turn `tir.floordiv` and `tir.floormod` into `arith` ops";
  let details = [{
    Corrects for signs and for a zero divisor only where loop ranges do not
    rule them out. The divisions of `arith` and `index` stop trapping too: they
    give 0 for a zero divisor, and the lowest value divided by -1 wraps.
  }];
}

def LowerAllocationsPass
    : TirPass<"tir-lower-allocations", "", ["func::FuncDialect"]> {
  let summary = "Put small scratch on the stack, and the rest on the heap";
  let details = [{
    A heap allocation leaves the serial loops that do not change its size, and
    lives from its first use to its last. A `memref.alloca` on the host counts
    as scratch too. The pass also drops
    `tir.match_shape` and the dialect's attributes, so that nothing of `tir`
    is left.
  }];
  let whyNotUpstream = [{
    `--promote-buffers-to-stack` limits the size of each allocation, not a
    function's total.
  }];
  let options = [
    Option<"stackBytes", "stack-bytes", "int64_t", "65536",
           "The most scratch that one function keeps on the stack">];
}

def OutlineParallelPass : TirPass<"tir-outline-parallel", "ModuleOp",
    ["func::FuncDialect", "LLVM::LLVMDialect"]> {
  let summary = "Run each `scf.parallel` on the runtime's threads";
  let details = [{
    The body becomes a function over a range of iterations, which
    `tirbridge_parallel_for` calls. Where the amount of work depends on symbolic
    sizes, each call first estimates it from the trip counts, and runs a small
    loop on the calling thread. A loop of constant work always goes to the
    threads, as does one whose work depends on data, a `while` or a call.
  }];
  let options = [
    Option<"leastWork", "least-work", "int64_t", "20000",
           "The fewest scalar or vector ops that are worth waking a thread for">];
}

def LowerConstantsPass
    : TirPass<"tir-lower-constants", "ModuleOp", ["func::FuncDialect"]> {
  let summary = "Align constant globals, and turn the large ones into bytes";
  let details = [{
    Each constant starts at a multiple of 64 bytes. One that is large, or is a
    `dense_resource`, becomes a flat array of `i8` that its readers view in the
    old type. LLVM then copies it whole, where it would otherwise build and emit
    each element. It is an error if a resource has no data, or the wrong amount.
  }];
  let options = [
    Option<"leastBytes", "least-bytes", "int64_t", "1024",
           "The size from which a `dense` constant is large">];
}

def LowerToRuntimePass : TirPass<"tir-lower-to-runtime", "ModuleOp",
    ["func::FuncDialect", "LLVM::LLVMDialect"]> {
  let summary = "Lower the ops for which upstream's way does not suit a kernel";
  let details = [{
    A failed `cf.assert` fails the call instead of aborting the process. A
    `math.fma` with `contract` fuses only where the CPU can. Math functions
    that LLVM lacks, or expands with a loss of accuracy, call libm. An inspector
    of `--tir-check-bounds` skips the sizes and scalars that it has lately passed.
    An `scf.while` polls for signals, so that Ctrl-C can end it.
  }];
}

def LowerPlansPass
    : TirPass<"tir-lower-plans", "ModuleOp", ["LLVM::LLVMDialect"]> {
  let isPublic = true;
  let summary = "Hand the steps of a planned function to the executor";
  let details = [{
    Takes the output of `--tir-plan-devices`. Each allocation, copy and call of
    a stage becomes a call of the runtime that records it, and the executor
    runs them all when the function returns. `--tir-to-llvm` lowers the rest.

    The stages are erased, since each device's are compiled apart. A stage that
    is made public, with `tir.stage` in place of its `tir.device`, gets from
    `--tir-to-llvm` the symbol that this pass refers to.
  }];
}

def LowerKernelSignaturesPass : TirPass<"tir-lower-kernel-signatures", "ModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Pass each buffer to a kernel as a pointer and its dynamic sizes";
  let details = [{
    Also gives each kernel a name that PTX allows. A pointer is `noalias` if
    nothing else in a launch can write its memory. One that a kernel with a
    barrier writes is not, since LLVM would move its accesses over the barrier.
  }];
}

def LowerLaunchesPass : TirPass<"tir-lower-launches", "ModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Turn launches and device allocations into calls of the runtime";
  let details = [{
    The host code expects the PTX of each `gpu.module @name` in the constant
    `@name.ptx`, which it only declares. A device copy of a constant is made
    once, and serves every call.

    A thread that fails a bounds check goes on, and records the failure in host
    memory when it ends. The next call reports it. A thread that fails any other
    `cf.assert` records that and exits, and the host waits for such a kernel and
    fails the call. Upstream's trap would leave the CUDA context unusable. In
    such a kernel, each barrier and each exchange within a warp first counts its
    threads, and they all exit if one is missing.
  }];
  let options = [
    Option<"debug", "debug", "bool", "false",
           "Wait for every kernel, and stop a thread at a failed bounds check">];
}

def MarkConvergentPass : TirPass<"tir-mark-convergent", "gpu::GPUModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Keep LLVM from moving tensor-core ops under a branch";
  let details = [{
    All the lanes of a warp must run an `mma.sync` together. LLVM does not
    declare its intrinsics `convergent`, so it would sink one into a branch that
    only some lanes take. This pass calls the same intrinsics with `llvm.call`,
    which can carry that attribute.
  }];
}

def PrepareForNVVMPass : TirPass<"tir-prepare-for-nvvm", "gpu::GPUModuleOp",
    ["LLVM::LLVMDialect", "NVVM::NVVMDialect"]> {
  let summary = "Lower what `--convert-gpu-to-nvvm` lacks, or would ask of libdevice";
  let details = [{
    Shuffles of any scalar type move 32-bit words. Math that the GPU has
    instructions for becomes LLVM's intrinsics, so that few kernels need
    libdevice.
  }];
}

def LowerWarpOpsPass : TirPass<"tir-lower-warp-ops", "", ["NVVM::NVVMDialect"]> {
  let summary = "Lower shuffles and ballots to `nvvm`";
  let details = [{
    Each gets the mask of the lanes that take the same way to it. Where a branch
    or a loop around it may differ between lanes, they first vote on that, so no
    lane waits for one that never comes. Kernels must be unified.
  }];
  let whyNotUpstream = [{
    `gpu.shuffle` has no mask, and no segments within a warp.
  }];
}

def LowerAtomicsPass : TirPass<"tir-lower-atomics", "", ["LLVM::LLVMDialect"]> {
  let summary = "Lower atomics to LLVM's";
  let details = [{
    An update whose result is unused is relaxed. Any other atomic acquires and
    releases, so that locks and counters order the accesses around them. In a
    kernel, the scope is the device. A reducer with no instruction becomes a
    loop that compares and swaps.
  }];
  let whyNotUpstream = [{
    Upstream orders every atomic across the whole system, and has no
    compare-and-swap.
  }];
}

def LowerExternalOpsPass
    : TirPass<"tir-lower-external-ops", "ModuleOp", ["LLVM::LLVMDialect"]> {
  let summary = "Lower external calls, inline PTX and printing";
  let details = [{
    They become `llvm.call`, `llvm.inline_asm`, and `gpu.printf` or a call of
    the runtime.
  }];
}

def AnnotatePointersPass
    : TirPass<"tir-annotate-pointers", "ModuleOp", ["LLVM::LLVMDialect"]> {
  let summary = "Say which pointers are distinct, and which may move backward";
  let details = [{
    The pointer of each buffer that overlaps no other becomes `noalias`. Where a
    caller may pass a negative stride, addresses lose their mark `nuw`.
  }];
  let whyNotUpstream = [{
    Upstream drops a buffer's attributes as it expands its descriptor, and takes
    every address to move forward.
  }];
}

def AddLineTablesPass
    : TirPass<"tir-add-line-tables", "ModuleOp", ["LLVM::LLVMDialect"]> {
  let summary = "Let machine code and PTX carry source lines";
  let details = [{
    Gives each `llvm.func` a debug scope, in a compile unit of line tables only.
  }];
  let whyNotUpstream = [{
    `--ensure-debug-info-scope-on-llvm-func` gives the host and the kernels one
    compile unit, but PTX may have only `.loc` directives, or ptxas takes it for
    a debug build.
  }];
}
