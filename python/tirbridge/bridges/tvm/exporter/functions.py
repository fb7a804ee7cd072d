"""TVM's `PrimFunc` for a function."""

from mlir import ir
from tvm import tirx

from tirbridge.bridges.tvm.exporter.arithmetic import Node
from tirbridge.bridges.tvm.exporter.expressions import dtype_for, index, refuse
from tirbridge.bridges.tvm.exporter.scratch import (
    find_misplaced,
    has_varying_size,
    is_shrunk_wrongly,
)
from tirbridge.bridges.tvm.exporter.statements import StatementExporter, plain
from tirbridge.ir.signature import (
    ParameterAxis,
    axis_read_by,
    declared_numbers,
    find_symbols,
    reads_strides,
    strided_layout,
)
from tirbridge.ir.structure import (
    body_of,
    collect,
    is_buffer,
    is_dense,
    is_unsigned,
    owner_of,
    value_name,
)

_POSITIVE = range(1, 2**63)


def _declare_symbols(
    function: ir.OpView, statements: StatementExporter
) -> dict[ParameterAxis, Node]:
    """A variable for each size and stride that a call decides."""
    expressions, values = statements.expressions, list(body_of(function).arguments)
    metadata = filter(reads_strides, collect(function, "memref.extract_strided_metadata"))
    readers = [op.result for op in collect(function, "memref.dim")]
    readers += [result for op in metadata for result in list(op.results)[1:]]
    firsts, symbols = find_symbols(function), dict[ParameterAxis, Node]()
    names = {
        firsts.get(axis_read_by(v) or (-1, 0)): value_name(v) for v in readers if value_name(v)
    }
    for axis, first in firsts.items():
        parameter, at = values[first[0]], first[1]
        rank = parameter.type.rank
        if first not in symbols and at == 2 * rank:
            symbols[first] = index(0)
        elif first not in symbols:
            part = f"size{at}" if at < rank else f"stride{at - rank}"
            symbols[first] = tirx.Var(
                names.get(first) or f"{value_name(parameter)}_{part}", "int64"
            )
            if at < rank:
                expressions.limit(symbols[first], _POSITIVE)
        symbols[axis] = symbols[first]
    for value in readers:
        if (axis_read := axis_read_by(value)) is None:
            continue
        number = declared_numbers(values[axis_read[0]])[axis_read[1] :][:1]
        if axis_read in symbols:
            expressions.name(value, symbols[axis_read])
        elif number and isinstance(number[0], int):
            expressions.name(value, index(number[0]))
    return symbols


def _declare_parameters(function: ir.OpView, statements: StatementExporter) -> list[Node]:
    expressions, values = statements.expressions, list(body_of(function).arguments)
    for value in values:
        if not is_buffer(value):
            dtype = dtype_for(function, value.type, is_unsigned(value))
            expressions.name(value, tirx.Var(value_name(value), dtype))
    symbols = _declare_symbols(function, statements)
    for position, value in enumerate(values):
        if not is_buffer(value):
            continue
        if not is_dense(value) and strided_layout(value) is None:
            refuse(function, f"the type {value.type}")
        numbers, rank = [], value.type.rank
        for at, number in enumerate(declared_numbers(value)):
            if isinstance(number, int):
                numbers.append(index(number))
            elif (position, at) in symbols:
                numbers.append(symbols[position, at])
            else:
                numbers.append(expressions.get(number, False))
                if at < rank and _is_scalar_parameter(number, values):
                    expressions.limit(expressions.get(owner_of(number).operands[0]), _POSITIVE)
        # A caller passes the address of the first element, so the offset does not show.
        statements.declare(value, numbers[:rank], strides=numbers[rank:-1])
    return [expressions.get(value) for value in values]


def _is_scalar_parameter(size: ir.Value, parameters: list[ir.Value]) -> bool:
    op = owner_of(size)
    return op.operation.name == "arith.index_cast" and op.operands[0] in parameters


def _build(function: ir.OpView, statements: StatementExporter) -> Node:
    parameters = _declare_parameters(function, statements)
    attributes = {
        "tirx.noalias": True,
        **plain(function.attributes.get("tir.attrs")),
        "global_symbol": function.attributes["sym_name"].value,
        "s_tir": True,
    }
    # Here it is a hint, but TVM would need a `Target`, and would prefer it to its caller's.
    attributes.pop("target", None)
    attributes.pop("tvm_threads", None)
    return tirx.PrimFunc(parameters, statements.root(function)).with_attr(attributes)


def export_function(function: ir.OpView) -> Node:
    if len(function.type.results):
        refuse(function, "a function that returns a value")
    pinned = {op.result for op in collect(function, "tir.alloc") if has_varying_size(op)}
    statements = StatementExporter(function, pinned, ())
    exported = _build(function, statements)
    misplaced = find_misplaced(function, exported, statements.expressions.known, statements.origins)
    if not misplaced <= pinned:
        exported = _build(function, StatementExporter(function, pinned | misplaced, ()))
    scratch = {op.result for op in collect(function, "tir.alloc")}
    has_predicates = any(op.predicate is not None for op in collect(function, "tir.block"))
    if scratch and has_predicates and is_shrunk_wrongly(function, exported):
        return _build(function, StatementExporter(function, scratch, scratch))
    return exported
