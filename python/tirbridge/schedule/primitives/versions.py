"""Copies statements, so that each range of a size can have a schedule of its own."""

from collections.abc import Sequence
from itertools import pairwise

from mlir import ir

from tirbridge.analysis.accesses import block_of, buffers_of
from tirbridge.analysis.expr import TRUE, Expr, at_most
from tirbridge.dialects import tir
from tirbridge.ir.equality import is_pure
from tirbridge.ir.structure import ancestors, body_of, collect, is_buffer, name_of, owner_of
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import is_statement, path_in_version, statements
from tirbridge.schedule.rewrite import before, clone, end_of, move_here, twin
from tirbridge.schedule.scratch import is_scratch
from tirbridge.schedule.step import Step, label

_LARGEST = 1 << 62


def version(
    step: Step, blocks: Sequence[Block | str], size: str, bounds: Sequence[int]
) -> list[Block]:
    """Copy the loop nests of some blocks, and choose a copy by a symbolic size at each call.

        for i in range(n):              if n <= 4:
            block "B"           =>          for i in range(n):
                                                block "B_v0"
                                        else:
                                            for i in range(n):
                                                block "B"

    The nests must be consecutive statements. Each of the rising `bounds` is the largest size of a
    version, and a last version, which keeps the handles and the names, takes the sizes above them.
    Each version has its own copy of the scratch that only these statements use. Returns the copies
    of `blocks`, version by version.
    """
    if not isinstance(blocks, list) or not blocks:
        step.refuse(f"expected a list of blocks, but got {blocks!r:.80}")
    given = list(map(step.block, blocks))
    step.action = f"make versions of {label(given[0])}"
    symbol = _find_size(step, size)
    is_valid = isinstance(bounds, list) and bounds and all(type(each) is int for each in bounds)
    if not is_valid or any(a >= b for a, b in pairwise([-1, *bounds, _LARGEST])):
        step.refuse(f"bounds must be a list of rising sizes, but got {bounds!r:.80}")

    ops = _gather(step, _find_nests(step, given))
    with before(ops[-1]):
        original = _branch(emit.condition(TRUE))
        with end_of(body_of(original)):
            move_here(ops)
    copies, place = [], ir.InsertionPoint(original)
    for at, bound in enumerate(bounds):
        with place, original.location:
            flag = emit.condition(at_most(symbol, bound))
            branch = clone(original)
            branch.operands[0] = flag
        copies += [twin(block, original, branch) for block in given]
        _rename(step, branch, f"_v{at}")
        place = end_of(branch.regions[1].blocks[0])
    with place:
        move_here(ops)
    step.discard(original)
    return list(map(step.block_handle, copies + given))


def _branch(flag: ir.Value) -> ir.OpView:
    """An `if` and its `else`, both empty."""
    branch = ir.Operation.create("scf.if", [], [flag], regions=2)
    for region in branch.regions:
        with ir.InsertionPoint(ir.Block.create_at_start(region)):
            ir.Operation.create("scf.yield")
    return branch.opview


def _find_size(step: Step, name: object) -> Expr:
    """The symbolic size or the integer argument with this name."""
    read, known = step.analysis.reader, []
    for parameter in body_of(step.function).arguments:
        if is_buffer(parameter):
            known += read.shape(parameter)
        elif str(parameter.type) in ("index", "i32", "i64"):
            known.append(read.expr(parameter))
    atoms = (atom for each in known for atom in each.atoms if atom.kind in ("size", "scalar"))
    sizes = {str(atom.expr): atom.expr for atom in atoms}
    if not isinstance(name, str) or name not in sizes:
        names = ", ".join(f"`{each}`" for each in sizes) or "none"
        step.refuse(f"no size is named {name!r:.80}; the function has {names:.200}")
    return sizes[name]


def _find_nests(step: Step, blocks: list[tir.BlockOp]) -> list[ir.OpView]:
    """The statements that hold `blocks`, in their order."""
    wanted = list(dict.fromkeys(path_in_version(block)[0] for block in blocks))
    if strays := [op for op in wanted if block_of(op) != block_of(wanted[0])]:
        step.refuse("the blocks are not in the same block and version", wanted[0], strays[0])
    every = statements(block_of(wanted[0]))
    span = every[min(map(every.index, wanted)) : max(map(every.index, wanted)) + 1]
    if strays := [op for op in span if op not in wanted]:
        step.refuse("another statement stands between the blocks", strays[0])
    return span


def _gather(step: Step, nests: list[ir.OpView]) -> list[ir.OpView]:
    """Line up what each version needs a copy of, and move what they share in front of that."""
    body, analysis = block_of(nests[0]), step.analysis
    buffers = buffers_of([access for nest in nests for access in analysis.accesses_in(nest)])
    every = list(body.operations)
    span = every[every.index(nests[0]) : every.index(nests[-1]) + 1]
    kept = set(span)

    def is_private(op: ir.OpView) -> bool:
        users = (use.owner.opview for result in op.results for use in result.uses)
        return all(not kept.isdisjoint([user, *ancestors(user)]) for user in users)

    for op in reversed(span):
        if not is_private(op):
            if not (isinstance(op, tir.AllocOp) or is_pure(name_of(op))) or is_statement(op):
                step.refuse("a later statement uses a value that is computed between them", op)
            kept.remove(op)
    with before(nests[0]):
        move_here(op for op in span if op not in kept)

    # Scratch from outside a loop may carry values from one iteration to the next.
    loops = analysis.site(body).loops
    early = [owner_of(buffer) for buffer in buffers if is_scratch(buffer)]
    early = [op for op in early if kept.isdisjoint([op, *ancestors(op)]) and is_private(op)]
    early = [op for op in early if analysis.site_of(op).loops == loops]
    return early + [op for op in span if op in kept]


def _rename(step: Step, branch: ir.OpView, suffix: str) -> None:
    for op in collect(branch, "tir.block"):
        name = step.block_name(op.block_name.value + suffix)
        op.attributes["block_name"] = ir.StringAttr.get(name)
    for op in collect(branch, "tir.alloc"):
        name = step.buffer_name(op.attributes["buffer_name"].value + suffix)
        op.attributes["buffer_name"] = ir.StringAttr.get(name)
