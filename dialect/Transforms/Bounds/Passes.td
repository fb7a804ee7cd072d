include "Transforms/PassBase.td"

def CheckBoundsPass
    : TirPass<"tir-check-bounds", "", ["cf::ControlFlowDialect"]> {
  let summary = "Keep every access and every view inside its buffer";
  let details = [{
    Each axis of an access, a view or a copy is settled in the first of these
    ways that applies:

    1. Loop ranges, conditions and integer types prove it, and it costs nothing.
    2. It depends only on sizes and scalars, and is checked before the function
       writes anything. That includes what the functions that it calls require.
    3. It depends on data that is known before some loops around it start, and
       is checked before those.
    4. It is checked where it happens. In a kernel, an `scf.if` also skips the
       access, and a skipped load gives 0.

    A check that is made ahead of its loops first tests the range of the index,
    in constant time. Only if that cannot show the access to be safe does an
    *inspector* run: a copy of the loops and conditions that looks for an
    iteration that fails. So a valid call is never refused.

    A check is a `cf.assert` that names the buffer, the axis and the source
    line. Its location marks it as a bounds check, and `--tir-lower-to-runtime`
    then reports the index and the extent too.
  }];
  let whyNotUpstream = [{
    `--generate-runtime-verification` checks every access where it happens.
    `ValueBounds` could not remove those checks, since it does not see the guard
    of a ragged split.
  }];
  let options = [
    Option<"onlyAtCall", "only-at-call", "bool", "false",
           "Leave nothing in each function but the checks of its call">];
}
