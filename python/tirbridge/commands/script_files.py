"""The part of a Python file that its script functions need. The rest is skipped, never executed."""

import ast
from collections.abc import Iterator

from tirbridge.script.diagnostics import fail
from tirbridge.script.hoisting import names_in
from tirbridge.script.macros import decorators_of
from tirbridge.script.source import Source

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
# These reach a global without naming it.
_REFLECTION = {"globals", "locals", "vars", "exec", "eval", "modules", "__dict__", "__globals__"}
# These leave a list of numbers as it is, and keep no hold of it. The later ones follow a dot.
_READERS = {
    *("print", "len", "sum", "min", "max", "sorted", "tuple", "list", "zip", "enumerate", "str"),
    *("array", "asarray", "tensor", "zeros", "ones", "empty", "full", "prod", "reshape"),
}


def _bound_by(node: ast.AST) -> Iterator[str]:
    """The names that a statement binds or deletes in its own scope."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
            return
        case ast.comprehension():
            yield from (name for part in (node.iter, *node.ifs) for name in _bound_by(part))
            return
        case ast.Name(ctx=ast.Store() | ast.Del()):
            yield node.id
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
            yield name
        case ast.MatchStar(name=str(name)) | ast.MatchMapping(rest=str(name)):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from _bound_by(child)


def _needs(node: ast.stmt) -> set[str]:
    """The globals that a statement reads."""
    if isinstance(node, ast.ClassDef):
        return {name for member in node.body for name in _needs(member)}
    if not isinstance(node, ast.FunctionDef):
        return names_in(node, ast.Load)
    local = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
    outer = names_in(node.args, ast.Load)
    # A size that a shape names is the function's own.
    shapes = (
        call.args[0] for call in ast.walk(node.args) if isinstance(call, ast.Call) and call.args
    )
    local |= {
        part.value
        for shape in shapes
        for part in ast.walk(shape)
        if isinstance(part, ast.Constant) and isinstance(part.value, str)
    }
    return names_in(node, ast.Load) - local - names_in(node, ast.Store) | outer


def _is_marked(node: ast.stmt, name: str | None) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(_is_marked(member, name) for member in node.body)
    if not isinstance(node, ast.FunctionDef):
        return False
    return name in (None, node.name) and "prim_func" in decorators_of(node)


def _is_import(node: ast.stmt) -> bool:
    """Alone, or as a choice between modules."""
    if isinstance(node, ast.Try):
        handlers = (each for handler in node.handlers for each in handler.body)
        return all(map(_is_import, [*node.body, *handlers, *node.orelse, *node.finalbody]))
    return isinstance(node, ast.Import | ast.ImportFrom)


def select_statements(source: Source, function: str | None) -> list[ast.stmt]:
    """The script functions of a file, and the statements that they depend on."""
    body = source.body
    roots = [node for node in body if _is_marked(node, function)]
    roots = roots or [node for node in body if _is_marked(node, None)]
    if not roots:
        return body
    earlier = body[: body.index(roots[-1])]
    definers: dict[str, list[ast.stmt]] = {}
    for node in earlier:
        for name in () if _is_import(node) else _bound_by(node):
            definers.setdefault(name, []).append(node)
    kept, needed, waiting = list(roots), set[str](), dict(definers)
    for node in kept:
        needed |= (names := _needs(node) & waiting.keys())
        kept += [each for name in names for each in waiting.pop(name)]
    chosen = set(kept)
    _Constants(source, needed, definers, chosen).check(earlier)
    return [n for n in body if n in chosen or isinstance(n, ast.Import | ast.ImportFrom)]


class _Constants:
    """Refuses a file whose skipped statements might change what its functions use."""

    def __init__(
        self,
        source: Source,
        names: set[str],
        definers: dict[str, list[ast.stmt]],
        chosen: set[ast.stmt],
    ) -> None:
        self._source, self._names, self._definers, self._chosen = source, names, definers, chosen
        self._depths: dict[str, int] = {}
        """How deeply the lists and dicts of each constant so far may be nested."""
        self._visited: set[ast.stmt] = set()

    def check(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            if node in self._chosen:
                depth = self._depth_of(node)
                self._depths.update(dict.fromkeys(set(_bound_by(node)) & self._names, depth))
                if not isinstance(node, _DEFINITIONS | ast.Assign | ast.AnnAssign):
                    self._refuse(min(set(_bound_by(node)) & self._names), node)
                self._visited.clear()
            elif _is_import(node):
                bound = set(_bound_by(node))
                for name in self._depths:
                    if "*" in bound or (name in bound and isinstance(node, ast.Try)):
                        self._refuse(name, node)
            elif not _is_marked(node, None):
                self._check_run(node)

    def _depth_of(self, node: ast.AST) -> int:
        if isinstance(node, _DEFINITIONS):
            return 0
        if isinstance(node, ast.Name):
            return self._depths.get(node.id, 0) if isinstance(node.ctx, ast.Load) else 0
        depth = max(map(self._depth_of, ast.iter_child_nodes(node)), default=0)
        callee = getattr(getattr(node, "func", None), "id", None)
        is_mutable = isinstance(node, ast.List | ast.Dict | ast.ListComp | ast.GeneratorExp)
        if is_mutable or callee in ("list", "zip", "enumerate", "reversed"):
            return depth + 1
        # A function of the file may return either.
        return 2 if callee in self._definers or (depth and isinstance(node, ast.Tuple)) else depth

    def _check_run(self, statement: ast.stmt) -> None:
        """Follows the functions that it names, since it may call them."""
        waiting: list[ast.AST] = [statement]
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
            waiting = [*statement.args.defaults, *filter(None, statement.args.kw_defaults)]
        for code in waiting:
            for name in sorted(self._changed_by(code)):
                self._refuse(name, statement)
            named = (
                each for name in names_in(code, ast.Load) for each in self._definers.get(name, ())
            )
            for each in named:
                is_constant = isinstance(each, ast.Assign | ast.AnnAssign) and each in self._chosen
                if each not in self._visited and not is_constant and not _is_marked(each, None):
                    self._visited.add(each)
                    waiting.append(each)

    def _changed_by(self, code: ast.AST) -> Iterator[str]:
        only_read: set[ast.AST] = set()
        for node in ast.walk(code):
            word = getattr(node, "id", None) or getattr(node, "attr", None)
            if isinstance(node, ast.Global):
                yield from self._names.intersection(node.names)
            elif word in _REFLECTION and (isinstance(node, ast.Name) or word != "eval"):
                yield from self._depths
            elif isinstance(node, ast.Call):
                callee = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
                if callee in _READERS and callee not in self._definers:
                    only_read.update(node.args)
            elif isinstance(node, ast.Subscript | ast.Starred | ast.FormattedValue):
                if not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                    only_read.add(node.value)
            elif isinstance(node, ast.For | ast.comprehension):
                only_read.add(node.iter)
            elif isinstance(node, ast.Name) and self._depths.get(node.id, 0) > (node in only_read):
                yield node.id

    def _refuse(self, name: str, statement: ast.stmt) -> None:
        cause = f"this may change `{name}`, which a script function uses, but the file is never run"
        advice = "make it a tuple" if self._depths.get(name) else "assign it once, plainly"
        fail(
            f"{cause}; {advice}, or move this below the function", self._source.place_of(statement)
        )
