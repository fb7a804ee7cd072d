"""Finding things in a function: ops, and the names and types of its values."""

from collections.abc import Iterator

from mlir import ir

from tirbridge import _native
from tirbridge.dialects import tir
from tirbridge.ir.dtypes import to_dtype
from tirbridge.ir.ops import Role, look_up, may_write_operand


def from_capsule(capsule: object) -> ir.OpView:
    """An op that the extension returned."""
    return ir.Operation._CAPICreate(capsule).opview


def collect(root: ir.OpView, *names: str) -> list[ir.OpView]:
    """The ops with one of `names` in `root`, itself included, outermost and first first."""
    return list(map(from_capsule, _native.collect(root.operation, names)))


def name_of(op: ir.OpView) -> str:
    """Such as `tir.for`. On a function, `name` would give the symbol."""
    return str(op.operation.name)


def role_of(op: ir.OpView) -> Role:
    return look_up(name_of(op)).role


def ops_in(op: ir.OpView) -> Iterator[ir.OpView]:
    """Every op inside `op`, at any depth."""
    for inner in (each for region in op.regions for body in region for each in body.operations):
        yield inner
        yield from ops_in(inner)


def body_of(op: ir.OpView) -> ir.Block:
    return op.regions[0].blocks[0]


def ancestors(op: ir.OpView) -> Iterator[ir.OpView]:
    """The ops around `op`, from the inside out to its function."""
    parent = op.operation.parent
    while parent is not None and parent.name != "builtin.module":
        yield parent.opview
        parent = parent.parent


def contains(outer: ir.OpView, inner: ir.OpView) -> bool:
    """Whether `inner` is `outer`, or lies inside it."""
    return bool(outer == inner) or outer in ancestors(inner)


def owner_of(value: ir.Value) -> ir.OpView:
    """The op that gives `value` as a result, or as an argument of its body."""
    owner = value.owner
    return (owner.owner if isinstance(owner, ir.Block) else owner).opview


def is_argument(value: ir.Value) -> bool:
    # The class mostly tells, and thirty times as fast as the owner.
    if isinstance(value, ir.OpResult):
        return False
    return isinstance(value, ir.BlockArgument) or isinstance(value.owner, ir.Block)


def position_of(value: ir.Value) -> int:
    return int(ir.BlockArgument(value).arg_number)


def is_parameter(value: ir.Value) -> bool:
    if not is_argument(value) or name_of(function := owner_of(value)) != "func.func":
        return False
    return bool(value.owner == body_of(function))


def is_buffer(value: ir.Value) -> bool:
    return isinstance(value.type, ir.MemRefType)


def is_view(buffer: ir.Value) -> bool:
    return not is_argument(buffer) and role_of(owner_of(buffer)) is Role.VIEW


def origin_of(buffer: ir.Value) -> ir.Value:
    """What is left of `buffer` once every view is peeled off."""
    while is_view(buffer):
        buffer = owner_of(buffer).operands[0]
    return buffer


def find_symbol(user: ir.OpView, key: str) -> ir.OpView | None:
    """The function or the global that the attribute `key` of `user` names."""
    module, name = user.operation, user.attributes[key].value
    while module.parent is not None and module.name not in ("builtin.module", "gpu.module"):
        module = module.parent
    named = (op for op in body_of(module).operations if "sym_name" in op.attributes)
    return next((op for op in named if op.attributes["sym_name"].value == name), None)


def is_mutable_global(buffer: ir.Value) -> bool:
    if is_argument(buffer) or name_of(op := owner_of(buffer)) != "memref.get_global":
        return False
    declared = find_symbol(op, "name")
    return declared is None or "constant" not in declared.attributes


def is_dense(buffer: ir.Value) -> bool:
    """Whether a buffer's type has the identity layout."""
    identity = ir.AffineMap.get_identity(buffer.type.rank, buffer.context)
    return bool(buffer.type.layout == ir.AffineMapAttr.get(identity))


def _parameter_attributes(value: ir.Value) -> dict[str, ir.Attribute]:
    attributes = owner_of(value).attributes
    if "arg_attrs" not in attributes:
        return {}
    return {entry.name: entry.attr for entry in attributes["arg_attrs"][position_of(value)]}


def buffer_attributes(buffer: ir.Value) -> dict[str, ir.Attribute]:
    """Those of a parameter, or of the op that allocates scratch."""
    if is_parameter(buffer):
        return _parameter_attributes(buffer)
    attributes = owner_of(buffer).attributes
    return {name: attributes[name] for name in attributes}


def set_buffer_attribute(buffer: ir.Value, name: str, value: ir.Attribute | None) -> None:
    """`None` removes it."""
    attributes = owner_of(buffer).attributes
    if is_parameter(buffer):
        lists = [_parameter_attributes(each) for each in buffer.owner.arguments]
        own = lists[position_of(buffer)]
        own.pop(name, None)
        own.update({} if value is None else {name: value})
        attributes["arg_attrs"] = ir.ArrayAttr.get(list(map(ir.DictAttr.get, lists)))
    elif value is not None:
        attributes[name] = value
    elif name in attributes:
        del attributes[name]


def value_name(value: ir.Value) -> str | None:
    """The name that the user gave a parameter, buffer, loop, iterator or local value."""
    owner = owner_of(value)
    if is_parameter(value):
        name = _parameter_attributes(value).get("tir.name")
        return f"arg{position_of(value)}" if name is None else str(name.value)
    if isinstance(owner, tir.BlockOp):
        return str(owner.iter_names[position_of(value)].value)
    for key in ("var_name", "buffer_name", "tir.name"):
        if key in owner.attributes:
            return str(owner.attributes[key].value)
    return str(owner.attributes["name"].value) if name_of(owner) == "memref.get_global" else None


def is_unsigned(value: ir.Value) -> bool:
    """Whether a parameter or scratch buffer holds unsigned integers."""
    if is_parameter(value):
        return "tir.unsigned" in _parameter_attributes(value)
    return "is_unsigned" in owner_of(value).attributes


def dtype_of(value: ir.Value) -> str:
    """The element type of a parameter or scratch buffer, as the script names it."""
    element = value.type.element_type if is_buffer(value) else value.type
    return to_dtype(element, is_unsigned(value))


def scope_of(buffer: ir.Value) -> str:
    space = buffer.type.memory_space
    return "global" if space is None else str(tir.parameters_of(space).get("scope", space))


def constant_of(value: ir.Value) -> int | float | None:
    """The value of an `arith.constant` scalar. Integers are read as signed."""
    owner = owner_of(value)
    if name_of(owner) != "arith.constant":
        return None
    number = tir.from_attribute(owner.attributes["value"])
    return number if isinstance(number, int | float) else None


def is_scratch(buffer: ir.Value) -> bool:
    """Whether `buffer` is memory that the function allocates, or a view of such."""
    origin = origin_of(buffer)
    name = None if is_argument(origin) else name_of(owner_of(origin))
    return name in ("tir.alloc", "memref.alloc", "memref.alloca")


def is_only_copied(loaded: ir.Value) -> bool:
    """Whether a value does nothing but go to scratch, so that it may be one that is unwritten."""

    def copies(op: ir.OpView, number: int) -> bool:
        if name_of(op) == "scf.yield" and name_of(branch := next(ancestors(op))) == "scf.if":
            return is_only_copied(branch.results[number])
        is_store = name_of(op) in ("memref.store", "vector.store", "affine.store")
        return is_store and number == 0 and is_scratch(op.operands[1])

    users = [(use.owner, use.operand_number) for use in loaded.uses]
    return bool(users) and all(copies(op, number) for op, number in users)


def declared_access(op: ir.OpView) -> dict[int, str]:
    """For each operand of a foreign op that is a buffer: `r`, `w` or `rw`."""
    buffers = (at for at, value in enumerate(op.operands) if is_buffer(value))
    return {at: mode.value for at, mode in zip(buffers, op.attributes["access"])}


def find_writes(buffer: ir.Value) -> Iterator[ir.OpOperand]:
    """The uses that may write `buffer`, directly or through a view."""
    for use in buffer.uses:
        if role_of(use.owner) is Role.VIEW:
            yield from find_writes(use.owner.results[0]) if use.operand_number == 0 else ()
        elif role_of(use.owner) is Role.FOREIGN:
            yield from [use] if declared_access(use.owner)[use.operand_number] != "r" else ()
        elif may_write_operand(name_of(use.owner), use.operand_number):
            yield use


def is_written(buffer: ir.Value) -> bool:
    """Whether the function may write the memory of `buffer`, under any name."""
    origin = origin_of(buffer)
    is_own = is_parameter(origin) or role_of(owner_of(origin)) is Role.ALLOCATION
    return not is_own or is_mutable_global(origin) or next(find_writes(origin), None) is not None
