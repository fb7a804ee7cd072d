include "Transforms/PassBase.td"

def ResolveRacesPass
    : TirPass<"tir-resolve-races", "ModuleOp", ["cf::ControlFlowDialect"]> {
  let isPublic = true;
  let summary =
      "Make parallel, vectorized and bound loops keep their serial result";
  let details = [{
    Proves that the iterations of each such loop touch different elements.
    Scratch that each iteration writes before it reads is first allocated inside
    the loop, and calls are inlined. What is left unproved is settled as follows,
    unless the loop has the annotation `independent`.

    If the proof needs only a condition on sizes and scalars, as that of
    `A[b * lda + t]` does, the call tests it. Where it fails, a CPU runs a serial
    version of the loop, and a GPU's call is refused.

    Any other parallel or vectorized loop becomes serial, with a warning. In a
    bound loop, an update by a known reducer becomes a `memref.atomic_rmw`, and a
    plain scatter is taken to have distinct indices. Threads may hand each other
    `shared` scratch where barriers keep the result. Anything else is an error.

    Scratch that a GPU would read beyond its scope gets a wider one, with a
    warning. A [SIMT kernel](../gpu.md#simt-kernels) is left alone, and its
    bound loops are marked `tir.launch`.

    It first lowers affine ops, with upstream's patterns. `--lower-affine` would
    also fold math on constants, to other bits than a variable gets.
  }];
  let whyNotUpstream = [{
    The affine dialect's dependence analysis knows neither blocks nor the
    products of a split or fused symbolic loop.
  }];
  let options =
      [Option<"isGpu", "gpu", "bool", "false",
              "Check bound loops, and not parallel ones">,
       Option<
           "isSimulated", "simulated", "bool", "false",
           "Let through the races that the simulator reports as they happen">];
}

def MarkInPlacePass : TirPass<"tir-mark-in-place", "ModuleOp"> {
  let summary = "Find the inputs that a caller may also pass as an output";
  let details = [{
    An input and an output of one type may be one array if each element is read
    for the last time before it is first written, and by the same thread. The
    input then gets `tir.in_place`, which the entry point honours.
  }];
}
