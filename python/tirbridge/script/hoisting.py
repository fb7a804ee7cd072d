"""Some statements take effect before those above them, as an iterator does in its block."""

import ast
from collections.abc import Callable, Sequence

from tirbridge.script.diagnostics import fail
from tirbridge.script.source import Source

_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


def names_in(node: ast.AST, context: type) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def value_of(statement: ast.stmt) -> ast.expr | None:
    return statement.value if isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr) else None


def assigned_in(node: ast.AST) -> set[str]:
    """The names that assignments bind, which leaves out loop variables."""
    statements = (each for each in ast.walk(node) if isinstance(each, _ASSIGNMENTS))
    return {name for each in statements for name in names_in(each, ast.Store)}


def _subscripted(node: ast.AST, context: type) -> set[str]:
    subscripts = (each for each in ast.walk(node) if isinstance(each, ast.Subscript))
    owners = (each.value for each in subscripts if isinstance(each.ctx, context))
    return {each.id for each in owners if isinstance(each, ast.Name)}


def hoist(
    statements: Sequence[ast.stmt], is_early: Callable[[ast.stmt], bool], source: Source
) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """The early statements with the assignments that they need, and then all the others."""
    early: list[ast.stmt] = []
    late: list[ast.stmt] = []
    needed: set[str] = set()
    set_early: set[str] = set()
    loaded_early: set[str] = set()
    for statement in reversed(statements):
        assigns = needed and isinstance(statement, _ASSIGNMENTS)
        if is_early(statement):
            early.append(statement)
        elif assigns and names_in(statement, ast.Store) & needed:
            early.append(statement)
            set_early |= names_in(statement, ast.Store)
            loaded_early |= _subscripted(statement, ast.Load)
        else:
            late.append(statement)
            if set_early:
                reads = names_in(statement, ast.Load) - names_in(statement, ast.Store)
                for name in sorted(
                    reads & set_early | _subscripted(statement, ast.Store) & loaded_early
                ):
                    fail(
                        f"this uses `{name}` before a line that must run first, since an iterator, "
                        "T.init or T.match_buffer needs it; move this below those",
                        source.place_of(statement),
                    )
            continue
        needed |= names_in(statement, ast.Load)
    return early[::-1], late[::-1]
