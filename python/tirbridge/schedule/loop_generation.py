"""Writes the loops that run some blocks in a new order, from isl's syntax tree."""

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import islpy as isl
from mlir import ir

from tirbridge.analysis.expr import (
    Condition,
    Expr,
    all_of,
    any_of,
    at_most,
    equal,
    less,
    lift,
    maximum,
    minimum,
    select,
)
from tirbridge.analysis.polyhedra import Scop, ScopStatement, join
from tirbridge.dialects import tir
from tirbridge.ir.constants import unused_name
from tirbridge.ir.structure import collect, contains, owner_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.nests import captured
from tirbridge.schedule.rewrite import before, clone, rebind, substitute
from tirbridge.schedule.step import ID, Step

_MOST_COPIES = 256
_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": Expr.__add__,
    "sub": Expr.__sub__,
    "mul": Expr.__mul__,
    "minus": Expr.__neg__,
    **dict.fromkeys(["div", "fdiv_q", "pdiv_q"], Expr.__floordiv__),
    **dict.fromkeys(["pdiv_r", "zdiv_r"], Expr.__mod__),
    "min": lambda *parts: reduce(minimum, parts),
    "max": lambda *parts: reduce(maximum, parts),
    **dict.fromkeys(["cond", "select"], lambda test, a, b: select(_to_test(test), a, b)),
    **dict.fromkeys(["and_", "and_then"], lambda *parts: all_of(map(_to_test, parts))),
    **dict.fromkeys(["or_", "or_else"], lambda *parts: any_of(map(_to_test, parts))),
    "eq": equal,
    "le": at_most,
    "lt": less,
    "ge": lambda a, b: at_most(b, a),
    "gt": lambda a, b: less(b, a),
}
_BY_TYPE = {getattr(isl.ast_expr_op_type, name): each for name, each in _OPERATORS.items()}


def _to_test(value: Expr | Condition) -> Condition:
    return value if isinstance(value, Condition) else ~equal(value, 0)


def _calls_in(node: isl.AstNode) -> list[isl.AstExpr]:
    kind = node.get_type()
    if kind == isl.ast_node_type.user:
        return [node.user_get_expr()]
    return [call for child in _children(node) for call in _calls_in(child)]


def _children(node: isl.AstNode) -> list[isl.AstNode]:
    kind = node.get_type()
    if kind == isl.ast_node_type.for_:
        return [node.for_get_body()]
    if kind == isl.ast_node_type.if_:
        return [
            node.if_get_then_node(),
            *([node.if_get_else_node()] if node.if_has_else_node() else []),
        ]
    listed = node.block_get_children()
    return [listed.get_at(at) for at in range(listed.n_ast_node())]


class _LoopWriter:
    def __init__(self, step: Step, scop: Scop, pieces: Mapping[str, ScopStatement]) -> None:
        self._step, self._statements = step, pieces
        self._values = {name: atom.expr for atom, name in scop.space.names.items()}
        self._taken = [
            loop.var_name.value for loop in scop.frame.loops if isinstance(loop, tir.ForOp)
        ]
        self.copies: list[tuple[ScopStatement, tir.BlockOp, list[Expr]]] = []

    def _read(self, expr: isl.AstExpr) -> Any:
        kind = expr.get_type()
        if kind == isl.ast_expr_type.int:
            return lift(expr.get_val().to_python())
        if kind == isl.ast_expr_type.id:
            return self._values[expr.get_id().get_name()]
        parts = (self._read(expr.op_get_arg(at)) for at in range(expr.op_get_n_arg()))
        return _BY_TYPE[expr.op_get_type()](*parts)

    def _statement(self, call: isl.AstExpr) -> ScopStatement:
        return self._statements[call.op_get_arg(0).get_id().get_name()]

    def _choose_name(self, node: isl.AstNode, counter: str) -> str:
        """That of an old loop which it replaces, if there is one."""
        names = (
            loop.var_name.value
            for call in _calls_in(node)
            for at, loop in enumerate(self._statement(call).loops, 1)
            if call.op_get_arg(at).to_C_str() == counter
        )
        return unused_name(next(names, "c"), set(self._taken))

    def _write_loop(self, node: isl.AstNode) -> None:
        counter, test = node.for_get_iterator().get_id().get_name(), node.for_get_cond()
        start, last = self._read(node.for_get_init()), self._read(test.op_get_arg(1))
        extent = last - start + int(test.op_get_type() != isl.ast_expr_op_type.lt)
        bounds = *emit.span(start, extent), emit.index(self._read(node.for_get_inc()))
        loop = tir.ForOp(*bounds, name=self._choose_name(node, counter))
        variable = self._step.analysis.reader.expr(loop.induction_variable)
        self._values[counter] = variable
        self._taken.append(loop.var_name.value)
        with ir.InsertionPoint(loop.body):
            self.write(node.for_get_body())
        self._taken.pop()

    def write(self, node: isl.AstNode) -> None:
        kind = node.get_type()
        if kind == isl.ast_node_type.for_:
            self._write_loop(node)
        elif kind == isl.ast_node_type.if_:
            test = emit.condition(_to_test(self._read(node.if_get_cond())))
            branch = ir.Operation.create("scf.if", [], [test], regions=2)
            for region, child in zip(branch.regions, _children(node)):
                with ir.InsertionPoint(ir.Block.create_at_start(region)):
                    self.write(child)
                    ir.Operation.create("scf.yield")
        elif kind == isl.ast_node_type.user:
            call = node.user_get_expr()
            statement = self._statement(call)
            point = [self._read(call.op_get_arg(at)) for at in range(1, call.op_get_n_arg())]
            self.copies.append((statement, clone(statement.block), point))
        else:
            for child in _children(node):
                self.write(child)


def _put_at(step: Step, block: tir.BlockOp, loops: list[ir.OpView], point: list[Expr]) -> None:
    """Have a copy use `point` for the variables of its old loops, which imply its predicate."""
    read = step.analysis.reader.expr
    renamed = {step.analysis.variable(loop).atom: value for loop, value in zip(loops, point)}
    with before(block):
        for at, operand in enumerate(block.operands):
            if str(operand.type) == "index":
                block.operands[at] = emit.index(read(operand).replace(renamed.get))
        for loop, value in zip(loops, point):
            substitute(loop.induction_variable, emit.index(value), within=block)


def _list_pieces(time: isl.Map) -> list[isl.Set]:
    """The sets of instances whose times have the same constant coordinates."""
    groups: dict[tuple[str, ...], isl.Set] = {}
    for piece in time.coalesce().make_disjoint().get_basic_maps():
        fixed = (
            piece.plain_get_val_if_fixed(isl.dim_type.out, at)
            for at in range(piece.dim(isl.dim_type.out))
        )
        key, domain = tuple(map(str, fixed)), isl.Set.from_basic_set(piece.domain())
        groups[key] = groups.get(key, domain).union(domain)
    return list(groups.values()) or [time.domain()]


def generate_loops(
    step: Step, root: tir.ForOp, scop: Scop, times: Mapping[ScopStatement, isl.Map]
) -> list[tir.BlockOp]:
    """Replace `root` by loops that run the instances by their `times`, and then as before."""
    pieces, maps = {}, list[isl.Map]()
    for each, time in times.items():
        # As statements of their own, pieces whose times differ by a constant become a sequence.
        for domain in _list_pieces(time):
            pieces[name := f"#{each.name}{len(maps)}"] = each
            whole = time.intersect_domain(domain).flat_range_product(each.time).coalesce()
            maps.append(whole.set_tuple_name(isl.dim_type.in_, name))
    order = join(maps)
    context = scop.space.context.align_params(order.get_space())
    counters = isl.IdList.alloc(context.get_ctx(), 0)
    for at in range(maps[0].dim(isl.dim_type.out)):
        counters = counters.add(isl.Id(f"#{at}", context=context.get_ctx()))
    tree = isl.AstBuild.from_context(context).set_iterators(counters).node_from_schedule_map(order)
    if len(_calls_in(tree)) > _MOST_COPIES:
        step.refuse(f"the loops would need more than {_MOST_COPIES} copies of its blocks")
    for statement in scop.statements:
        counted = [loop.induction_variable for loop in statement.loops]
        for value in captured(statement.block):
            if value not in counted and contains(root, owner_of(value)):
                name = value_name(value) or "?"
                step.refuse(f"a block uses `{name}`, which is computed outside it", statement.block)
    writer = _LoopWriter(step, scop, pieces)
    with before(root):
        writer.write(tree)
    heirs: dict[ScopStatement, tir.BlockOp] = {}
    made = []
    for statement, block, point in writer.copies:
        _put_at(step, block, list(statement.loops), point)
        if heirs.setdefault(statement, block) != block:
            for each in collect(block, "tir.block"):
                name = step.block_name(each.block_name.value)
                each.attributes["block_name"] = ir.StringAttr.get(name)
        elif ID in statement.block.attributes:
            block.attributes[ID] = statement.block.attributes[ID]
        with before(block):
            made.append(rebind(step, block, list(block.bindings), None))
    step.discard(root)
    step.tidy()
    return made
