"""Prints functions as script text that reads back structurally equal."""

import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.devices import DEVICE, carriers_of, placed_in
from tirbridge.ir.equality import is_one_expression, is_pure, significant_attributes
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
    buffer_attributes,
    collect,
    constant_of,
    is_argument,
    is_buffer,
    is_dense,
    is_unsigned,
    name_of,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.script.effect_printer import EFFECTS, EffectPrinter
from tirbridge.script.expr_printer import (
    SUM,
    ExprText,
    annotation,
    infix,
    quoted,
    refuse,
    script_type,
    spell_device,
    with_type,
)
from tirbridge.script.layout_printer import layout_options
from tirbridge.script.printer_inlining import Inlining

_RESERVED = ("T", "I", "range", "float")
_LOOPS = {"unrolled": "unroll"}
_LONGEST_LINE = 100
_MOST_TERMS = 200
_KNOWN_ATTRIBUTES = {
    *("kind", "thread", "annotations", "block_name", "iter_kinds", "operandSegmentSizes"),
    *("is_unsigned", "align", "tir.layout", "tir.separators", "tir.tensorized", "msg", DEVICE),
    "tir.uniform",
}


def _indent(lines: Sequence[str]) -> list[str]:
    return ["    " + line if line else line for line in lines or ["pass"]]


def _tuple(items: Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _promised(branch: ir.OpView, test: str) -> str:
    return f"T.tvm_thread_invariant({test})" if "tir.uniform" in branch.attributes else test


def _identifier(name: str | None, default: str) -> str:
    text = name or default
    if not text.isidentifier() or unicodedata.normalize("NFKC", text) != text:
        text = re.sub(r"[^A-Za-z0-9_]", "_", text)
    text = "_" + text if text[0].isdigit() else text
    return text + "_" if keyword.iskeyword(text) or text == "__debug__" else text


def _fresh(taken: set[str], name: str | None, default: str) -> str:
    base = _identifier(name, default)
    candidates = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(1)))
    fresh = next(each for each in candidates if each not in taken)
    taken.add(fresh)
    return fresh


class _Printer:
    def __init__(self, function: ir.OpView, parts: Mapping[str, str]) -> None:
        """`parts` has the Python name of each private function, by its symbol."""
        self._function, self._parts = function, parts
        self._inlining = Inlining(function)
        self._phrases = EffectPrinter()
        self._has_devices = bool(placed_in(function))
        self._device: ir.Attribute | None = None
        """That of the `T.on_device` which would place a block here."""
        self._taken = {*_RESERVED, *parts.values()}
        self._domains: dict[ir.Value, list[str]] = {}
        """The bounds of each variable that `T.axis.remap` can take."""

    def _fresh(self, name: str | None, default: str) -> str:
        return _fresh(self._taken, name, default)

    def _name(self, value: ir.Value, default: str, dtype: str) -> str:
        name = self._fresh(value_name(value), default)
        self._phrases.names[value] = ExprText(name, dtype)
        return name

    @contextmanager
    def _scope(self) -> Iterator[None]:
        outer, self._taken = self._taken, set(self._taken)
        yield
        self._taken = outer

    def print(self, private_name: str | None = None) -> list[str]:
        function, body = self._function, body_of(self._function)
        if len(function.type.results):
            refuse(function, "a function that returns a value")
        symbol = function.attributes["sym_name"].value
        name, parameters = private_name or _identifier(symbol, "main"), self._parameters()
        heading = [f"def {name}({', '.join(parameters)}):"]
        if len(heading[0]) > _LONGEST_LINE:
            heading = [f"def {name}(", *_indent([each + "," for each in parameters]), "):"]
        lines = self._suite(body)
        # The parser takes an outermost block of this name for the function itself.
        blocks = (op for op in body if isinstance(op, tir.BlockOp))
        if any(op.block_name.value == "root" for op in blocks):
            lines = ['with T.block("root"):', *_indent(lines)]
        if attributes := function.attributes.get("tir.attrs"):
            lines.insert(0, f"T.func_attr({annotation(attributes)})")
        if name != symbol:
            lines.insert(0, f"T.func_name({quoted(symbol)})")
        return ["@T.prim_func" + "(private=True)" * bool(private_name), *heading, *_indent(lines)]

    def _parameters(self) -> list[str]:
        function, phrases = self._function, self._phrases
        values = list(body_of(function).arguments)
        dtypes = [self._element_type(function, value) for value in values]
        names = [self._fresh(value_name(value), "arg") for value in values]
        entries = [(v, ExprText(name, dtype)) for v, name, dtype in zip(values, names, dtypes)]
        # A shape can use scalars and symbols, but no buffer.
        phrases.names.update(entry for entry in entries if not is_buffer(entry[0]))
        symbols = find_symbols(function)
        given: dict[ParameterAxis, str | None] = {}
        for op in collect(function, "memref.dim"):
            if (axis := axis_read_by(op.result)) in symbols and value_name(op.result):
                given.setdefault(symbols[axis], value_name(op.result))
        for axis, first in symbols.items():
            known, (position, at) = phrases.symbols.get(first), first
            stride, rank = at - values[position].type.rank, values[position].type.rank
            part = "offset" if stride == rank else f"stride{stride}"
            default = "n" if stride < 0 else f"{names[position]}_{part}"
            phrases.symbols[axis] = known or self._fresh(given.get(first), default)
        for op in filter(reads_strides, collect(function, "memref.extract_strided_metadata")):
            for result in list(op.results)[1:]:
                if (axis := axis_read_by(result)) in symbols:
                    phrases.names[result] = ExprText(phrases.symbols[axis], "index")
        texts = []
        for position, (value, name) in enumerate(entries):
            if not is_buffer(value):
                texts.append(f"{name.text}: T.{name.dtype}")
                continue
            shape = [
                str(size)
                if isinstance(size, int)
                else quoted(phrases.symbols.get((position, axis)) or self._in_one_piece(size))
                for axis, size in enumerate(declared_numbers(value))
            ]
            texts.append(f"{name.text}: T.Buffer({self._buffer_type(value, shape, name.dtype)})")
        phrases.names.update(entries)
        return texts

    def _in_one_piece(self, value: ir.Value) -> str:
        """For where no local can hold a part of the expression."""
        terms = [value]
        for term in terms:
            if term not in self._phrases.names and not is_argument(term):
                terms.extend(owner_of(term).operands)
            if len(terms) > _MOST_TERMS:
                refuse(owner_of(value), f"a size or a condition of more than {_MOST_TERMS} terms")
        is_index = isinstance(value.type, ir.IndexType)
        return with_type(self._phrases.loose(value, wide=is_index)).text

    def _element_type(self, op: ir.OpView, value: ir.Value) -> str:
        kind = value.type
        if is_buffer(value):
            space = kind.memory_space
            if (not is_dense(value) and strided_layout(value) is None) or (
                space is not None and not str(space).startswith("#tir.scope")
            ):
                refuse(op, f"the type {kind}")
        element = kind.element_type if is_buffer(value) else kind
        if isinstance(element, ir.VectorType):
            refuse(op, f"the type {kind}")
        return script_type(op, element, is_unsigned(value))

    @staticmethod
    def _buffer_type(buffer: ir.Value, numbers: list[str], dtype: str) -> str:
        rank, scope = buffer.type.rank, scope_of(buffer)
        parts = [_tuple(numbers[:rank]), quoted(dtype)]
        if scope != "global":
            parts.append(f"scope={quoted(scope)}")
        if strides := numbers[rank:-1]:
            parts.append(f"strides={_tuple(strides)}")
        if len(numbers) > rank and numbers[-1] != "0":
            parts.append(f"elem_offset={numbers[-1]}")
        return ", ".join([*parts, *layout_options(buffer_attributes(buffer))])

    def _suite(self, block: ir.Block) -> list[str]:
        return [line for op in self._inlining.lines(block) for line in self._statement(op)]

    def _statement(self, op: ir.OpView) -> list[str]:
        name = name_of(op)
        if self._inlining.is_expression(op) and name != "memref.subview":
            phrase = with_type(self._phrases.spell(op))
            return [f"{self._name(op.result, 'v', phrase.dtype)} = {phrase.text}"]
        if name in EFFECTS:
            phrase = self._phrases.spell_effect(op)
            is_named = any(list(each.uses) or "is_pure" in op.attributes for each in op.results)
            is_named |= "tir.name" in op.attributes
            return [
                f"{self._name(op.result, 'v', phrase.dtype)} = {phrase.text}"
                if is_named
                else phrase.text
            ]
        method = getattr(self, "_" + name.replace(".", "_"), None) or refuse(op, f"`{name}`")
        for key in significant_attributes(op).keys() - _KNOWN_ATTRIBUTES:
            refuse(op, f"the attribute `{key}`")
        if not self._has_devices:
            return list(method(op))
        marks = [each.attributes.get(DEVICE) for each in carriers_of(op)]
        is_common = len(set(map(str, marks))) == 1
        mark, outer = op.attributes.get(DEVICE) or (marks[0] if is_common else None), self._device
        # A `with` reaches no further than the outermost blocks.
        self._device = None if isinstance(op, tir.BlockOp) or DEVICE in op.attributes else mark
        lines, self._device = list(method(op)), outer
        if mark is None or (outer is not None and mark == outer):
            return lines
        return [f"with T.on_device({spell_device(mark)}):", *_indent(lines)]

    def _memref_store(self, op: ir.OpView) -> Iterator[str]:
        value, buffer, *indices = op.operands
        target = self._phrases.subscript(buffer, indices)
        is_constant = constant_of(value) is not None and value not in self._phrases.names
        sign = target.dtype.startswith("u") if is_constant else None
        yield f"{target.text} = {self._phrases.loose(value, sign).text}"

    def _vector_store(self, op: ir.OpView) -> Iterator[str]:
        yield self._phrases.vector_access(op).text

    def _tir_alloc(self, op: ir.OpView) -> Iterator[str]:
        shape = [
            str(size) if isinstance(size, int) else self._in_one_piece(size)
            for size in declared_numbers(op.result)
        ]
        dtype = self._element_type(op, op.result)
        text = self._buffer_type(op.result, shape, dtype)
        if numbers := list(op.attributes.get("align") or ()):
            text += f", align={list(zip(numbers[::3], numbers[1::3], numbers[2::3]))}"
        yield f"{self._name(op.result, 'buffer', dtype)} = T.alloc_buffer({text})"

    def _bound(self, value: ir.Value) -> ExprText:
        return self._phrases.loose(value, False, wide=isinstance(value.type, ir.IndexType))

    def _span(self, low: ir.Value, extent: ir.Value) -> list[ExprText]:
        """The stop, or the start and the stop, from which the parser gets the same extent."""
        start, length = self._bound(low), self._bound(extent)
        if length.is_literal and length.text.startswith("-"):
            length = with_type(length)
        if start.text == "0":
            return [length]
        if start.is_literal and length.is_literal:
            return [start, length._replace(text=str(int(start.text) + int(length.text)))]
        if (stop := self._operand_beside(extent, "arith.subi", 1, start)) is not None:
            end = self._bound(stop)
            is_sum = self._operand_beside(stop, "arith.addi", 0, start) is not None
            if not is_sum and not (start.is_literal and end.is_literal):
                return [start, end]
        return [start, infix(start, "+", length, SUM, start.dtype)]

    def _operand_beside(
        self, value: ir.Value, name: str, at: int, known: ExprText
    ) -> ir.Value | None:
        """The other operand, if `value` is written as the op `name` with `known` at `at`."""
        op = owner_of(value)
        if value in self._phrases.names or name_of(op) != name or significant_attributes(op):
            return None
        return op.operands[1 - at] if self._bound(op.operands[at]).text == known.text else None

    def _variable(self, value: ir.Value, default: str, span: list[ExprText]) -> str:
        dtype = script_type(owner_of(value), value.type)
        if dtype == "index" and not any(part.loads for part in span):
            self._domains[value] = [part.text for part in span]
        return self._name(value, default, dtype)

    @staticmethod
    def _dtype_option(op: ir.OpView) -> list[str]:
        dtype = script_type(op, op.induction_variable.type)
        return [] if dtype == "index" else [f"dtype={quoted(dtype)}"]

    def _loop_options(self, op: ir.OpView) -> list[str]:
        options = [] if op.thread is None else [f"thread={quoted(op.thread.value)}"]
        if (step := self._bound(op.step).text) != "1":
            options.append(f"step={step}")
        if op.annotations:
            options.append(f"annotations={annotation(op.annotations)}")
        return options + self._dtype_option(op)

    def _tir_for(self, op: ir.OpView) -> Iterator[str]:
        span, options = self._span(op.min, op.extent), self._loop_options(op)
        bounds = [part.text for part in span]
        is_plain = op.kind == "serial" and not options
        with self._scope():
            names = [self._variable(op.induction_variable, "i", span)]
            while is_plain and len(span) == 1 and (inner := self._next_in_grid(op, names)):
                op, span = inner, self._span(inner.min, inner.extent)
                bounds.append(span[0].text)
                names.append(self._variable(op.induction_variable, "i", span))
            function = "range" if is_plain else f"T.{_LOOPS.get(op.kind, op.kind)}"
            function = "T.grid" if len(names) > 1 else function
            yield f"for {', '.join(names)} in {function}({', '.join(bounds + options)}):"
            yield from _indent(self._suite(op.body))

    def _next_in_grid(self, op: ir.OpView, names: list[str]) -> ir.OpView | None:
        lines = self._inlining.lines(op.body)
        if len(lines) != 1 or not isinstance(inner := lines[0], tir.ForOp):
            return None
        span = self._span(inner.min, inner.extent)
        is_plain = inner.kind == "serial" and not self._loop_options(inner) and len(span) == 1
        is_fixed = not span[0].loads and not set(re.findall(r"\w+", span[0].text)) & set(names)
        is_known = significant_attributes(inner).keys() <= _KNOWN_ATTRIBUTES
        is_plain = is_plain and not collect(inner, "tir.break")
        return inner if is_plain and is_fixed and is_known else None

    def _tir_launch_thread(self, op: ir.OpView) -> Iterator[str]:
        extent = self._bound(op.extent)
        arguments = [quoted(op.thread.value), extent.text, *self._dtype_option(op)]
        with self._scope():
            name = self._variable(op.induction_variable, "t", [extent])
            yield f"with T.launch_thread({', '.join(arguments)}) as {name}:"
            yield from _indent(self._suite(op.body))

    def _tir_block(self, op: ir.OpView) -> Iterator[str]:
        yield f"with T.block({quoted(op.block_name.value)}):"
        with self._scope():
            lines = list(self._iterators(op))
            if op.predicate is not None:
                lines.append(f"T.where({self._phrases.typed(op.predicate).text})")
            if op.annotations:
                lines.append(f"T.block_attr({annotation(op.annotations)})")
            if "tir.tensorized" in op.attributes:
                lines.append(self._tensorized(op))
            yield from _indent(lines + self._suite(op.body))

    def _tensorized(self, op: ir.OpView) -> str:
        fields = op.attributes["tir.tensorized"]
        parts = [self._parts.get(fields[key].value) for key in ("desc", "impl")]
        if None in parts:
            refuse(op, "an intrinsic that is not two private functions of the module")
        windows = ", ".join(
            f'{{"access": {each["access"].value}, "axes": {list(each["axes"])}, '
            f'"offsets": {list(each["offsets"])}}}'
            for each in fields["windows"]
        )
        name = quoted(fields["name"].value)
        return f"T.tensorized({name}, {parts[0]}, {parts[1]}, windows=[{windows}])"

    def _iterators(self, op: ir.OpView) -> Iterator[str]:
        rows = []
        for iterator, value in zip(op.iterators, op.body.arguments):
            span = self._span(iterator.min, iterator.extent)
            bounds = [part.text for part in span]
            remaps = iterator.kind != "opaque" and self._domains.get(iterator.binding) == bounds
            domain = bounds[0] if len(bounds) == 1 else f"({', '.join(bounds)})"
            binding = self._bound(iterator.binding).text
            rows.append((remaps, self._variable(value, "v", span), iterator.kind, domain, binding))
        for remaps, run in itertools.groupby(rows, key=lambda row: row[0]):
            _, names, kinds, domains, bindings = zip(*run)
            if remaps and len(names) > 1:
                letters = "".join(kind[0].upper() for kind in kinds)
                yield f'{", ".join(names)} = T.axis.remap("{letters}", [{", ".join(bindings)}])'
            else:
                for row in zip(names, kinds, domains, bindings):
                    yield "{} = T.axis.{}({}, {})".format(*row)

    def _tir_init(self, op: ir.OpView) -> Iterator[str]:
        earlier = itertools.takewhile(lambda each: each != op, op.operation.block)
        is_first = all(is_pure(name) or name == "tir.alloc" for name in map(name_of, earlier))
        yield "with T.init():" if is_first else "with T.init(hoist=False):"
        with self._scope():
            yield from _indent(self._suite(op.body))

    def _tir_break(self, op: ir.OpView) -> Iterator[str]:
        is_last = name_of(op) == "tir.return" and name_of(op.parent) == "func.func"
        # The parser drops a function's last `return`.
        yield "T.thread_return()" if is_last else name_of(op).removeprefix("tir.")

    _tir_continue = _tir_return = _tir_break

    def _cf_assert(self, op: ir.OpView) -> Iterator[str]:
        test = self._phrases.typed(op.operands[0])
        yield f"assert {test.text}, {quoted(op.attributes['msg'].value)}"

    def _scf_while(self, op: ir.OpView) -> Iterator[str]:
        *test, condition = body_of(op)
        if op.operands or op.results or not is_one_expression(test):
            refuse(op, "an `scf.while` that carries values, or writes in its condition,")
        yield f"while {_promised(op, self._in_one_piece(condition.operands[0]))}:"
        with self._scope():
            yield from _indent(self._suite(op.regions[1].blocks[0]))

    def _scf_if(self, op: ir.OpView) -> Iterator[str]:
        phrases = self._phrases
        yield f"if {_promised(op, phrases.typed(op.operands[0]).text)}:"
        names = [self._fresh(value_name(result), "v") for result in op.results]
        blocks = [block for region in op.regions for block in region]
        suites = []
        for block in blocks:
            with self._scope():
                suites.append(self._suite(block))
                for name, value in zip(names, list(block)[-1].operands):
                    suites[-1].append(f"{name} = {phrases.typed(value, False).text}")
        for name, result in zip(names, op.results):
            phrases.names[result] = ExprText(name, script_type(op, result.type))
        yield from _indent(suites[0])
        if len(suites) == 1 or not suites[1]:
            return
        if (
            not names
            and len(self._inlining.lines(blocks[1])) == 1
            and suites[1][0].startswith("if ")
        ):
            yield from ["el" + suites[1][0], *suites[1][1:]]
        else:
            yield from ["else:", *_indent(suites[1])]


class _Parts:
    """The descriptions and implementations that tensorized blocks name. They are printed first."""

    def __init__(self, functions: Sequence[ir.OpView]) -> None:
        self.lines: list[str] = []
        symbols = (function.attributes["sym_name"].value for function in functions)
        self._taken = {*_RESERVED, "Module", *(_identifier(name, "main") for name in symbols)}
        self._names: dict[tuple[str, ...], str] = {}
        """By their text, so that the functions of a module share them."""

    def add(self, function: ir.OpView) -> dict[str, str]:
        """Gives the Python name of each symbol that `function` needs."""
        marks = (op.attributes.get("tir.tensorized") for op in collect(function, "tir.block"))
        wanted = {fields[key].value for fields in marks if fields for key in ("desc", "impl")}
        names = {}
        for op in function.operation.block if wanted else ():
            is_part = name_of(op) == "func.func" and op != function and len(op.regions[0].blocks)
            if is_part and (symbol := op.attributes["sym_name"].value) in wanted:
                text = (symbol, *_Printer(op, {}).print())
                if text not in self._names:
                    self._names[text] = _fresh(self._taken, symbol, "part")
                    self.lines += [*_Printer(op, {}).print(self._names[text]), "", ""]
                names[symbol] = self._names[text]
        return names


def print_function(function: ir.OpView) -> str:
    parts = _Parts([function])
    lines = _Printer(function, parts.add(function)).print()
    return "\n".join([*parts.lines, *lines]) + "\n"


def print_module(functions: Sequence[ir.OpView]) -> str:
    parts = _Parts(functions)
    lines = [line for each in functions for line in ["", *_Printer(each, parts.add(each)).print()]]
    return "\n".join([*parts.lines, "@T.ir_module", "class Module:", *_indent(lines[1:])]) + "\n"
