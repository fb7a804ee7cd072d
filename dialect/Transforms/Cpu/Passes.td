include "Transforms/PassBase.td"

def VectorizePass : TirPass<"tir-vectorize"> {
  let summary = "Turn vectorized loops into vector ops";
  let details = [{
    Cuts the loop into strips of one register, and masks the last. Conditions
    that differ between lanes become masks, and a bounds check tests all
    lanes at once. Reversed accesses use shuffles. Other accesses that are not
    contiguous become gathers and scatters, with constant offsets if the lanes
    lie at fixed distances. Scratch allocated in the body gets a copy for each
    lane. A loop that holds an op with no vector form, or an
    inner loop whose bounds differ between lanes, stays a scalar loop.
  }];
  let whyNotUpstream = [{
    Its vectorizers take `affine.for` nests or `linalg` ops, not a body with
    branches and scratch of its own.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "unsigned", "0",
           "The width of a vector register. 0 stands for the module's `tir.vector_bits`, or else 256">];
}

def ClampLoopsPass : TirPass<"tir-clamp-loops"> {
  let summary = "Cut each loop down to the iterations that have an effect";
  let details = [{
    If every effect in a loop, at any depth, stands behind a comparison that
    fails from some iteration on, the extent becomes a minimum. If it fails up
    to some iteration, a serial or parallel loop starts there. The comparisons
    that this decides are dropped. Fused stages may each have their own branch,
    and unrolled loops are clamped too. A serial or parallel loop that runs at
    most once becomes a branch.
  }];
  let options = [
    Option<"onlySymbolic", "only-symbolic", "bool", "false",
           "Leave the nests whose guards compare only loop variables and constants">];
}

def SpecializeTilesPass : TirPass<"tir-specialize-tiles"> {
  let summary = "Give a register tile with a ragged edge a copy for each size of that edge";
  let details = [{
    A tile is a run of loop nests whose unrolled or vectorized loops share an
    extent that varies below a small bound. Full tiles get a copy with constant
    extents. For the others, a branch outside the reduction loop chooses a copy
    by the count of rows and of vectors, so that the accumulators stay in
    registers and only the last vector has a mask. A tile that is short on both
    edges rounds its vectors up to a power of two. These copies do not unroll
    the reduction, and share one rolled copy of a long epilogue. Where the
    reduction loop itself makes an extent vary, its last iteration is peeled.
  }];
  let whyNotUpstream = [{
    `--scf-for-loop-specialization` makes one copy of one loop, for its largest
    extent.
  }];
  let options = [
    Option<"vectorBits", "vector-bits", "unsigned", "0",
           "The width of a vector register. 0 stands for the module's `tir.vector_bits`, or else 256">,
    Option<"budget", "budget", "int64_t", "20000",
           "How many ops, counted after unrolling, the copies of one tile may have">];
}

def TransposeSumsPass : TirPass<"tir-transpose-sums"> {
  let summary = "Add up the lanes of several vectors at once";
  let details = [{
    A tile of dot products ends with one short loop for each result, which adds
    its partial sums and may be reassociated. Consecutive loops of that kind
    share one tree of shuffles, which takes three instructions for each result.
  }];
}

def PrefetchPass : TirPass<"tir-prefetch"> {
  let summary = "Ask early for memory that hardware would fetch too late";
  let details = [{
    Adds `memref.prefetch` in these cases:

    - A vector load skips ahead by a constant of 1 KiB or more in each
      iteration. The loop fetches for a later iteration, since hardware
      prefetchers lose such a pattern at each page boundary.
    - The loop reads several rows of a large parameter side by side. It fetches
      those of a later iteration of the outer loop.
    - An outer loop makes several passes over a row of constant length. The
      longest pass fetches the rows of large parameters that the others need
      next, so that arithmetic and memory traffic overlap.
    - Register tiles read packed weights. If several read one panel, each fetches
      a part of the next panel. A tile that has a panel to itself fetches ahead.
    - A register tile is written back to a large parameter, or added to one.
      Those lines are fetched before its sums start.
  }];
  let options = [
    Option<"distance", "distance", "unsigned", "8",
           "How many iterations ahead to ask">];
}

def MergeVectorAccessesPass : TirPass<"tir-merge-vector-accesses", "ModuleOp"> {
  let summary = "Load and store whole vectors again, where their elements are neighbours";
}

def ReassociatePass : TirPass<"tir-reassociate"> {
  let summary = "Let LLVM reorder the sums and products that a block asks it to";
  let details = [{
    In a block with the annotation `reassociate` and a reduce iterator, an
    update `X[i] = X[i] + term` or `X[i] = X[i] * term` gets the flags `reassoc`
    and `nsz`. LLVM then combines the terms in vector lanes, and a result of zero
    may have either sign.
  }];
}

def ApproximateInDoublePass : TirPass<"tir-approximate-in-double"> {
  let summary = "Expand `sin`, `pow` and their like on `f32` into arithmetic on `f64`";
  let details = [{
    It takes `sin`, `cos`, `tan`, `expm1`, `log2`, `log10`, `log1p` and
    `powf`, which would otherwise call the C library for each lane. The formulas
    have no branch and no table, and hold for every argument. Scalars and vectors
    use the same ones. `fpowi` becomes `powf` on `f64`.
  }];
}

def ExpandMathPass : TirPass<"tir-expand-math"> {
  let summary = "Expand the math functions that would still call the C library";
  let details = [{
    It takes the inverse and the hyperbolic functions, `exp2`, `erfc`, `cbrt` and
    `arith.remf` on `f32` and `f64`, and on `f64` what
    `--tir-approximate-in-double` takes on `f32`. Scalars and vectors use the
    same formulas. The pass runs after `--tir-vectorize`, so that one branch can
    spare a whole vector the work for a huge argument.
  }];
  let whyNotUpstream = [{
    Its approximations cover only `f32`, and not every argument.
  }];
}

def TransposeGathersPass : TirPass<"tir-transpose-gathers"> {
  let summary = "Replace the gathers of neighbouring columns by a transpose in registers";
  let details = [{
    Gathers with one constant stride that start at consecutive elements read a
    rectangle. Its rows are loaded whole and shuffled, which takes a quarter of
    the time. An unrolled loop around a vectorized one makes such gathers. A
    column may be several narrow elements wide, up to 64 bits.
  }];
}

def ShuffleAccessesPass : TirPass<"tir-shuffle-accesses"> {
  let summary = "Replace gathers and scatters with constant offsets by plain accesses and shuffles";
  let details = [{
    A gather becomes a few contiguous loads if each serves two lanes or more,
    as for `X[3 * i]` or `W[i // 8]`. No load passes the first or the last
    element that a lane reads. Scatters that together fill consecutive elements
    become one interleaved store. Any other access goes element by element if it
    has at most 4 lanes, or elements of under 32 bits.
  }];
}

def PrivatizeAtomicsPass : TirPass<"tir-privatize-atomics"> {
  let summary = "Give each task of a parallel loop its own copy of a histogram";
  let details = [{
    If a parallel loop only updates a buffer, by atomics of one reducer whose
    results are unused, it is divided into tasks. Each updates a private copy
    with plain stores, and then merges it. That happens where the copies have at
    most 2^20 elements, and the loop makes 8 updates for each. For symbolic
    sizes, the call decides.
  }];
}

def ReportSlowCodePass : TirPass<"tir-report-slow-code"> {
  let summary = "Remark on what the lowering could not make fast";
  let details = [{
    Before `--tir-vectorize`, it finds the vectorized loops that will stay scalar,
    the parallel loops that will run in order, and the scalar loops that stride
    through memory or add one term at a time. After `--tir-lower-loops`, it
    finds gathers, scatters, sums that stay in memory, and bounds checks in
    innermost loops. The pipelines run it at both points if they are given
    `remarks`. It changes nothing.
  }];
  let whyNotUpstream = [{
    These are decisions of our own passes.
  }];
}
