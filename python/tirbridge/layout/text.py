"""Index maps as the text of a Python lambda, for scripts and traces."""

import ast

from tirbridge.errors import LayoutError
from tirbridge.layout.index import Index, describe, parse, read_syntax
from tirbridge.layout.index_map import IndexMap, spell_lambda


def to_text(index_map: IndexMap) -> str:
    return spell_lambda(index_map, "T.AXIS_SEPARATOR")


def from_text(text: str) -> IndexMap:
    """The map that a lambda spells. The text is parsed, never executed."""
    tree = parse(text) if isinstance(text, str) else None
    if not isinstance(tree, ast.Lambda):
        raise LayoutError(f"expected the text of a lambda, but got {describe(text)}")
    given = tree.args
    names = [argument.arg for argument in (*given.posonlyargs, *given.args)]
    is_plain = not (given.vararg or given.kwarg or given.kwonlyargs or given.defaults)
    if not is_plain or len(set(names)) < len(names):
        raise LayoutError("the lambda of a stored index map takes distinct, plain parameters")
    results = [
        IndexMap.AXIS_SEPARATOR
        if isinstance(node, ast.Attribute) and node.attr == "AXIS_SEPARATOR"
        else Index(read_syntax(node))
        for node in (tree.body.elts if isinstance(tree.body, ast.Tuple | ast.List) else [tree.body])
    ]
    return IndexMap(names, results)
