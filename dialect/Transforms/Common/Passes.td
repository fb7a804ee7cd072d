include "Transforms/PassBase.td"

def SinkExpressionsPass : TirPass<"tir-sink-expressions"> {
  let summary = "Give each statement its own index arithmetic";
  let details = [{
    Rebuilds constants and unnamed index arithmetic directly before each op
    that uses them. Schedules keep programs in this form, so that a statement
    can move without regard for what it shared.
  }];
}

def InitEmptyReductionsPass : TirPass<"tir-init-empty-reductions"> {
  let summary = "Run the init of a reduction whose domain is empty";
  let details = [{
    Where the extent of a reduce iterator may be 0, a copy of the init and of
    its spatial loops goes before the loops of the reduction. It runs only if
    that extent is not positive.
  }];
}

def IsolateWrappingPass : TirPass<"tir-isolate-wrapping"> {
  let summary = "Divide and compare in `i64` where an index may have wrapped";
  let details = [{
    The later passes reason about indices as whole numbers, and about `i64` as
    data. This keeps them from a hash of a loop variable, which wraps.
  }];
}

def LowerInitsPass : TirPass<"tir-lower-inits"> {
  let summary = "Turn each init into a test of the reduce iterators";
}

def LowerBlocksPass : TirPass<"tir-lower-blocks"> {
  let summary = "Replace iterators by their bindings, and predicates by `scf.if`";
  let details = [{
    A block that still has an init is left alone.
  }];
}

def NormalizeLoopsPass
    : TirPass<"tir-normalize-loops", "", ["cf::ControlFlowDialect"]> {
  let summary = "Make every loop count an `index` from 0 in steps of 1";
  let details = [{
    A step that may not be positive is checked at run time.
  }];
}

def SimplifyIndicesPass : TirPass<"tir-simplify-indices"> {
  let isPublic = true;
  let summary = "Simplify indices and conditions using loop ranges";
  let details = [{
    Removes divisions, remainders, minima, maxima and comparisons that the
    enclosing loops and conditions decide, joins `x / c * c + x % c` into `x`,
    and removes loops of one iteration or none.
  }];
  let whyNotUpstream = [{
    `ValueBounds` bounds a value wherever it is used, so it cannot use the
    conditions that enclose one op. The dataflow framework's integer ranges are
    constants, so they cannot show that `i < n`.
  }];
}

def PlaceBuffersPass : TirPass<"tir-place-buffers"> {
  let summary = "Move each allocation into the loops that do not share it";
  let details = [{
    An allocation enters a loop that holds all its accesses if different
    iterations provably touch different elements. Scratch that is private for
    a subtler reason has already been moved by the schedule. Shared and local
    scratch always enters its kernel.
  }];
}

def ShrinkBuffersPass : TirPass<"tir-shrink-buffers"> {
  let summary = "Shrink each allocation to the box that its accesses touch";
  let details = [{
    An axis whose accesses cannot be bounded keeps its whole extent. In a
    unified kernel, shared scratch covers what all threads touch, and keeps up
    to 16 spare elements at the end of a row, which avoid bank conflicts.
  }];
  let whyNotUpstream = [{
    `ValueBounds` would bound each index without the guards around its access,
    so a ragged tile would keep elements that it never touches.
  }];
}

def SplitTailsPass : TirPass<"tir-split-tails"> {
  let summary = "Separate the iterations that need no guard from the rest";
  let details = [{
    Finds the iterations of a loop on which a comparison inside it is decided,
    such as the full tiles of a ragged split, the interior of a padded image,
    or all steps of a reduction but the first. Those get a copy of the body
    without the comparison. A serial loop is cut into consecutive loops; any
    other tests once in each iteration. In a unified kernel, the tests are the
    same for all threads of a block.

    On a CPU, an innermost loop is also copied for each way of a long branch
    that no iteration changes.
  }];
  let whyNotUpstream = [{
    `scf` peeling cuts off the last partial step of a loop, and does not look at
    the comparisons inside it.
  }];
  let options = [
    Option<"budget", "budget", "int64_t", "6000",
           "How many ops, counted after unrolling, the copies may add to a nest">];
}

def TightenLoopsPass : TirPass<"tir-tighten-loops"> {
  let summary = "Move a guard around a whole loop body into the loop's bounds";
  let details = [{
    A condition that does not depend on the loop moves outside it. An unrolled
    loop keeps a constant extent.
  }];
}

def FuseMultiplyAddPass : TirPass<"tir-fuse-multiply-add"> {
  let summary = "Let a sum's own multiply and add round once";
  let details = [{
    In `X[i] = X[i] + a * b` on `f32` or `f64`, makes `math.fma` with the
    `contract` flag if `X[i]` is an accumulator: it stays in place along a reduce
    iterator or, outside blocks, along a loop. A value that a loop carries is
    one too. No other pair fuses, so inlining a block cannot change a result.
    A CPU without the instruction multiplies and adds.
  }];
}

def RelaxMathPass : TirPass<"tir-relax-math"> {
  let summary = "Allow contraction, reciprocals and approximate functions";
  let details = [{
    Sets `contract` on sums and products, and `arcp` and `afn` too on divisions,
    roots, `exp`, `exp2`, `log`, `log2`, `log10`, `sin`, `cos` and `tanh`. It
    allows no reassociation, and assumes nothing about NaN or infinities.
  }];
}

def UnrollPass : TirPass<"tir-unroll"> {
  let summary = "Replace unrolled loops by copies of their bodies";
  let details = [{
    A loop whose extent is not constant gets guarded copies if the extent is
    at most 64, and otherwise stays a loop.
  }];
  let whyNotUpstream = [{
    `loopUnrollFull` takes an `scf.for` with a constant trip count, and cannot
    make guarded copies.
  }];
  let options = [
    Option<"limit", "limit", "int64_t", "200000",
           "The most ops that one loop may unroll to">];
}

def PromoteAccumulatorsPass : TirPass<"tir-promote-accumulators"> {
  let summary = "Carry memory that a loop updates in place as loop values";
  let details = [{
    If every access of an `scf.for` to a buffer is unconditional and at a fixed
    address, and any two are the same or disjoint, the loads move before the
    loop and the stores after it. Distinct buffers must not overlap. A buffer
    with a bounds check in the loop stays in memory.

    A masked load of scratch that follows a like store takes that store's value.
  }];
  let whyNotUpstream = [{
    `hoistRedundantVectorTransfers` moves only transfer ops, and `--mem2reg`
    only whole `memref.alloca`s, not an element of a parameter.
  }];
}

def LegalizeArithmeticPass : TirPass<"tir-legalize-arithmetic"> {
  let summary = "Give arithmetic one result on every CPU, scalar or vector";
  let details = [{
    Computes `f16` and `bf16` in `f32`, rounding after each op. Makes casts
    from floats saturate, with NaN giving 0, and makes a shift by the width or
    more shift everything out. Splits `sincos` into `sin` and `cos`, and
    turns `clampf` and the tests for kinds of floats into `arith` ops. An atomic
    on an 8-bit float becomes a loop of compare-and-swap.
  }];
}

def ApproximateMathPass : TirPass<"tir-approximate-math"> {
  let summary = "Expand `exp`, `log`, `tanh` and `erf` into plain arithmetic";
  let details = [{
    Scalars and vectors of `f32` and `f64` use the same polynomials, so a
    schedule cannot change a result. Unlike upstream's approximations, these
    cover `f64` and subnormal numbers. The other functions, which a CPU expands
    later and a GPU leaves to libdevice, are kept from being folded.
  }];
  let options = [
    Option<"isGpu", "gpu", "bool", "false",
           "Leave scalar `f32` ops with the flag `afn` to a GPU's instructions">];
}

def SplitVectorAccessesPass : TirPass<"tir-split-vector-accesses", "ModuleOp"> {
  let summary = "Turn each `vector.load` and `vector.store` into scalar ones";
  let details = [{
    The passes that move, shrink and check buffers then see every element. A
    vector takes consecutive elements of the last axis. If it is longer than
    that axis, it goes on through the following rows.
  }];
}

def SubstituteIntrinsicsPass
    : TirPass<"tir-substitute-intrinsics", "ModuleOp"> {
  let summary = "Replace the body of each tensorized block by its implementation";
  let details = [{
    The block's init stays. `tir.tensorized` has a `name`, the symbols `desc`
    and `impl`, and one of its `windows` for each parameter of those:

    | Field | Meaning |
    |---|---|
    | `access` | A load or store of the buffer, counted through the block's text without its init |
    | `offsets` | Where in the parameter that access lies, in the first iteration |
    | `axes` | The buffer's axis for each axis of the parameter, or -1 for none |

    The pass trusts that the body does what the description does. Vector
    accesses must have been split.
  }];
}

def ExpandExtremaPass : TirPass<"tir-expand-extrema"> {
  let summary = "Expand `minimumf` and `maximumf`, with -0 less than +0";
  let details = [{
    `--arith-expand` gives the right side of two zeros, so its result depends on
    which side was a constant. LLVM's own expansion for x86 is slower, and
    branches in scalar code. An op whose constant makes the tie right is left alone.
    A short loop that takes the extremum of neighbouring elements becomes a tree of vector ops.
  }];
}

def LowerExitsPass : TirPass<"tir-lower-exits"> {
  let isPublic = true;
  let summary = "Turn `break`, `continue` and `return` into conditions";
  let details = [{
    What follows `if c: continue` runs under `not c`, which an analysis can
    read. So does what follows a `break` at the start of its loop, if its
    condition keeps holding as the loop's variable grows. Any other exit clears
    a flag in `local` scratch, which guards what follows and the later
    iterations. `--tir-lower-loops` ends a loop once its guard has failed.
  }];
  let whyNotUpstream = [{
    `scf` has no early exit, and a lift from `cf` would turn every loop into an
    `scf.while`.
  }];
}

def ChooseTargetCodePass : TirPass<"tir-choose-target-code"> {
  let summary = "Drop the branches that are for another target";
  let details = [{
    Answers each `tir.has_ptx`, and folds the conditions on it. Inline PTX that
    is left on a target without it is an error.
  }];
  let options = [Option<"hasPtx", "has-ptx", "bool", "false",
                        "Whether the target is `cuda`">];
}

def LowerNarrowFloatsPass : TirPass<"tir-lower-narrow-floats"> {
  let summary = "Hold each 8-bit float as its bits";
  let details = [{
    `f8E4M3FN` and `f8E5M2` become `i8`, and their conversions become integer
    arithmetic that rounds to even. Arithmetic must have been legalized.
  }];
  let whyNotUpstream = [{
    Upstream converts these only with the instructions of AMD's and NVIDIA's
    newer GPUs, which saturate.
  }];
}
