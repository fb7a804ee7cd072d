"""Loops that are bound to threads, and the kernels that they make."""

from mlir import ir

from tirbridge.analysis.accesses import Site
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.structure import ancestors, collect, name_of, scope_of

TAGS = [f"{family}.{axis}" for family in ("blockIdx", "threadIdx", "vthread") for axis in "xyz"]


def tag_of(op: ir.OpView) -> str:
    """The thread tag of a loop, or else an empty string."""
    is_bound = name_of(op).startswith("tir.") and "thread" in op.attributes
    return str(op.attributes["thread"].value) if is_bound else ""


def bound_loops(root: ir.OpView) -> list[ir.OpView]:
    return list(filter(tag_of, collect(root, "tir.for", "tir.launch_thread")))


def find_kernels(function: ir.OpView) -> list[ir.OpView]:
    """The outermost bound loops."""
    return [loop for loop in bound_loops(function) if not any(map(tag_of, ancestors(loop)))]


def is_launched(kernel: ir.OpView) -> bool:
    """Whether `kernel` means what its threads do together, rather than what its loops do."""
    if collect(kernel, *names_with(Role.COLLECTIVE)):
        return True
    loops = bound_loops(kernel)
    return any(name_of(op) == "tir.launch_thread" or "tir.launch" in op.attributes for op in loops)


def loops_by_tag(site: Site) -> dict[str, ir.OpView]:
    """The loop that decides each index of the thread that runs `site`."""
    return {tag: loop for loop in site.loops if (tag := tag_of(loop))}


def is_shared(buffer: ir.Value) -> bool:
    return scope_of(buffer).startswith("shared")


def team_of(site: Site) -> list[ir.OpView]:
    """The loops around `site` whose iterations have the same shared memory."""
    return [loop for loop in site.loops if tag_of(loop).startswith(("threadIdx", "vthread"))]
