"""Makes a kernel of an op that is no loop nest, such as a scan or a scatter."""

from dataclasses import replace

from mlir import ir
from mlir.dialects import arith, func, tensor

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import Atom, Expr
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.terms import Storage, Tensor, as_expr
from tirbridge.errors import ScriptError
from tirbridge.graph.builder import DataflowBuilder
from tirbridge.graph.nodes import Opaque
from tirbridge.graph.scalars import ScalarReader, read_element
from tirbridge.graph.sizes import is_size
from tirbridge.ir.context import apply_passes, parse_text
from tirbridge.ir.structure import body_of, is_argument, name_of, ops_in, owner_of


def _captured(op: ir.OpView) -> list[ir.Value]:
    """The values that `op` takes from outside itself."""
    inside = list(ops_in(op))
    blocks = [block for each in [op, *inside] for region in each.regions for block in region.blocks]
    own = {value for each in inside for value in each.results}
    own.update(value for block in blocks for value in block.arguments)
    used = (value for each in [op, *inside] for value in each.operands)
    return list(dict.fromkeys(value for value in used if value not in own))


def _is_constant(value: ir.Value, scalars: ScalarReader) -> bool:
    is_scalar = value not in scalars.tensors and not is_argument(value)
    return is_scalar and name_of(owner_of(value)) == "arith.constant"


def _outline(op: ir.OpView, values: list[ir.Value], given: list[Tensor | Expr | None]) -> ir.Module:
    """A function that runs `op`. What is given as None is a constant, and is no parameter."""
    types = [
        ir.IndexType.get()
        if isinstance(each, Expr)
        else value.type
        if isinstance(value.type, ir.RankedTensorType)
        else ir.RankedTensorType.get([], value.type)
        for value, each in zip(values, given)
        if each is not None
    ]
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        function = func.FuncOp("kernel", (types, [each.type for each in op.results]))
    parameters, inner = iter(function.add_entry_block().arguments), {}
    with ir.InsertionPoint(body_of(function)):
        for value, each in zip(values, given):
            made = owner_of(value).operation.clone().result if each is None else next(parameters)
            if made.type != value.type:
                is_size = isinstance(each, Expr)
                made = arith.index_cast(value.type, made) if is_size else tensor.extract(made, [])
            inner[value] = made
        copy = op.operation.clone()
        func.ReturnOp(list(copy.results))
    for user in [copy, *ops_in(copy)]:
        for at, operand in enumerate(list(user.operands)):
            if operand in inner:
                user.operands[at] = inner[operand]
    return apply_passes(module, "convert-linalg-to-tir", ScriptError)


def read_opaque(op: ir.OpView, builder: DataflowBuilder, scalars: ScalarReader) -> None:
    def pass_on(value: ir.Value) -> Tensor | Expr | None:
        if value in scalars.tensors:
            return scalars.tensors[value]
        if _is_constant(value, scalars):
            return None
        if (term := scalars.terms[value]).op == "index" and is_size(term.detail):
            return as_expr(term)
        return builder.compute((), lambda at: term)

    for kind in (each.type for each in op.results):
        if "<" in str(kind) and not isinstance(kind, ir.RankedTensorType):
            raise builder.refuse(f"a graph holds tensors and scalars, but this op gives {kind}")
    values = _captured(op)
    given = list(map(pass_on, values))
    with op.context, op.location:
        module = _outline(op, values, given)
    arguments = [each for each in given if each is not None]
    parameters, reader = list(body_of(module.body.operations[0]).arguments), Reader()
    pairs: list[tuple[Expr, Expr]] = []
    for parameter, argument in zip(parameters, arguments):
        if isinstance(argument, Expr):
            pairs.append((reader.expr(parameter), argument))
        else:
            pairs += zip(reader.shape(parameter), argument.shape)
    known: dict[Atom, Expr] = {own.atom: size for own, size in reversed(pairs) if own.atom}

    def translate(own: Expr) -> Expr:
        if any(atom not in known and not atom.operands for atom in own.atoms):
            raise builder.refuse("the size of a tensor cannot depend on data")
        return builder.equations.resolve(own.replace(known.get))

    for own, size in pairs:
        builder.require_equal(translate(own), size)
    results = [
        builder.create(str(each.type.element_type), list(map(translate, reader.shape(each))))
        for each in parameters[len(arguments) :]
    ]
    node = Opaque((builder.label,), str(module), tuple(arguments), tuple(results))
    builder.flow.nodes.append(node)
    for value, result in zip(op.results, results):
        if isinstance(value.type, ir.RankedTensorType):
            scalars.tensors[value] = result
        else:
            scalars.terms[value] = read_element(result, [])


def without_copy(node: Opaque, source: Storage, result: Storage) -> Opaque | None:
    """`node` without its first statement, if that copies `source`, which nothing else reads."""
    module = parse_text(node.text, None, is_ours=True)
    function, given = module.body.operations[0], [*node.arguments, *node.results]
    storages = [each.storage if isinstance(each, Tensor) else None for each in given]
    if storages.count(source) != 1:
        return None
    old, new = (body_of(function).arguments[storages.index(each)] for each in (source, result))
    with module.context:
        analysis = Analysis(function)
        first = next(op for op in body_of(function) if analysis.accesses_in(op))
        load, store, *others = *analysis.accesses_in(first), None
        is_copy = (
            store is not None
            and others == [None]
            and analysis.accesses_to(old) == [load]
            and load is not None
            and store.buffer == new
            and list(store.op.operands)[:1] == list(load.op.results)
            and store.indices == load.indices
        )
    if not is_copy:
        return None
    first.operation.erase()
    return replace(node, text=str(module))
