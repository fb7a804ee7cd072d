"""Hopper kernels of the `gpu` dialect, written by hand, for the simulator.

A line that looks like a Python call is shorthand for the method of `_Writer` with that name. Its
arguments are integer expressions of `t` (the thread), `b` (the block), names from `let` and `loop`,
and shared buffers, which stand for their addresses. Any other line is MLIR.
"""

import ast
import itertools
import math
import re

from support.gpu_text import SHARED, from_text

_OPERATORS = {
    ast.Add: "addi", ast.Sub: "subi", ast.Mult: "muli", ast.FloorDiv: "divsi",
    ast.Mod: "remsi", ast.BitXor: "xori", ast.BitOr: "ori", ast.LShift: "shli",
}  # fmt: skip
_RELATIONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.GtE: "sge"}
_PLAIN = {
    "syncthreads": "gpu.barrier",
    "init_fence": "nvvm.fence.mbarrier.init",
    "proxy_fence": "nvvm.fence.proxy {kind = #nvvm.proxy_kind<async.shared>, "
    "space = #nvvm.shared_space<cta>}",
    "cluster_arrive": "nvvm.cluster.arrive",
    "cluster_wait": "nvvm.cluster.wait",
    "wgmma_fence": "nvvm.wgmma.fence.aligned",
    "wgmma_commit": "nvvm.wgmma.commit.group.sync.aligned",
    "store_commit": "nvvm.cp.async.bulk.commit.group",
}


def _shape_of(kind):
    *shape, element = kind.split("x")
    return list(map(int, shape)), element


class _Writer:
    def __init__(self, types, sums):
        self._types, self._sums, self._numbers, self._ops = types, sums, itertools.count(), []

    def expand(self, line):
        if not (match := re.fullmatch(r"\s*(\w+\(.*\))( {)?", line)):
            return line.replace("SUMS", self._sums).replace("SHARED", SHARED)
        call, self._ops = ast.parse(match[1]).body[0].value, []
        if call.func.id in _PLAIN:
            return _PLAIN[call.func.id]
        last = getattr(self, call.func.id)(*call.args, **{k.arg: k.value for k in call.keywords})
        return " ".join([*self._ops, last, match[2] or ""])

    def _emit(self, text):
        self._ops.append(f"%v{(number := next(self._numbers))} = {text}")
        return f"%v{number}"

    def _index(self, node):
        if isinstance(node, ast.Name):
            if node.id not in self._types:
                return f"%{node.id}"
            source = f"%{node.id} : {self._types[node.id]}"
            return self._emit(f"memref.extract_aligned_pointer_as_index {source} -> index")
        if isinstance(node, ast.BinOp):
            left, right = self._index(node.left), self._index(node.right)
            return self._emit(f"arith.{_OPERATORS[type(node.op)]} {left}, {right} : index")
        return self._emit(f"arith.constant {ast.literal_eval(node)} : index")

    def _int(self, node, kind="i32"):
        return self._emit(f"arith.index_cast {self._index(node)} : index to {kind}")

    def _pointer(self, node):
        return self._emit(f"llvm.inttoptr {self._int(node)} : i32 to !llvm.ptr<3>")

    def _element(self, node):
        indices = ", ".join(map(self._index, getattr(node.slice, "elts", [node.slice])))
        return f"%{node.value.id}[{indices}] : {self._types[node.value.id]}"

    def let(self, name, value):
        return f"%{name.id} = arith.addi {self._index(value)}, %zero : index"

    def when(self, test):
        left, right = self._index(test.left), self._index(test.comparators[0])
        relation = _RELATIONS[type(test.ops[0])]
        return f"scf.if {self._emit(f'arith.cmpi {relation}, {left}, {right} : index')}"

    def loop(self, name, count):
        return f"scf.for %{name.id} = %zero to {self._index(count)} step %one"

    def copy(self, target, source):
        value = self._emit(f"memref.load {self._element(source)}")
        return f"memref.store {value}, {self._element(target)}"

    def put(self, target, vector, at):
        value = f"vector.extract %{vector.id}[{self._index(at)}]"
        value = self._emit(f"{value} : {self._sums[-4:-1]} from {self._sums}")
        return f"memref.store {value}, {self._element(target)}"

    def sync(self, number, count):
        return f"nvvm.barrier id = {self._int(number)} number_of_threads = {self._int(count)}"

    def signal(self, number, count):
        return self.sync(number, count).replace("barrier", "barrier.arrive")

    def syncwarp(self):
        return f"nvvm.bar.warp.sync {self._emit('arith.constant -1 : i32')} : i32"

    def init(self, barrier, count):
        operands = f"{self._pointer(barrier)}, {self._int(count)}"
        return f"nvvm.mbarrier.init {operands} : !llvm.ptr<3>, i32"

    def arrive(self, barrier, rank=None):
        pointer, kind = self._pointer(barrier), "!llvm.ptr<7>" if rank else "!llvm.ptr<3>"
        if rank:
            pointer = self._emit(f"nvvm.mapa {pointer}, {self._int(rank)} : !llvm.ptr<3> -> {kind}")
        return f"nvvm.mbarrier.arrive {pointer} : {kind}"

    def expect(self, barrier, size):
        operands = f"{self._pointer(barrier)}, {self._int(size)}"
        return f"nvvm.mbarrier.arrive.expect_tx {operands} : !llvm.ptr<3>, i32"

    def wait(self, barrier, parity):
        ticks = self._emit("arith.constant 1000 : i32")
        operands = f"{self._pointer(barrier)}, {self._int(parity)}, {ticks}"
        return f"nvvm.mbarrier.try_wait.parity {operands} : !llvm.ptr<3>, i32, i32"

    def _box(self, corner):
        return f"box[{', '.join(map(self._int, reversed(corner)))}]"

    def tma_load(self, target, barrier, tensor, *corner, mask=None):
        cast = f"llvm.addrspacecast {self._pointer(target)} : !llvm.ptr<3> to !llvm.ptr<7>"
        operands = f"{self._emit(cast)}, %map{tensor.id}, {self._pointer(barrier)}"
        multicast = f"multicast_mask = {self._int(mask, 'i16')}" if mask else ""
        return (
            f"nvvm.cp.async.bulk.tensor.shared.cluster.global {operands}, {self._box(corner)} "
            f"{multicast} : !llvm.ptr<7>, !llvm.ptr"
        )

    def tma_store(self, source, tensor, *corner):
        return (
            f"nvvm.cp.async.bulk.tensor.global.shared.cta %map{tensor.id}, "
            f"{self._pointer(source)}, {self._box(corner)} : !llvm.ptr, !llvm.ptr<3>"
        )

    def store_wait(self, count):
        return f"nvvm.cp.async.bulk.wait_group {count.value} {{read}}"

    def wgmma_wait(self, count):
        return f"nvvm.wgmma.wait.group.sync.aligned {count.value}"

    def pin(self, result, vector):
        return f'%{result.id} = "tir.pin"(%{vector.id}) : ({self._sums}) -> {self._sums}'

    def wgmma(self, result, a, b, c, kinds=None, flags=None):
        """`a` is a descriptor, or the name of a vector in quotes."""
        first, second = ast.literal_eval(kinds) if kinds else ("f16", "f16")
        is_vector = isinstance(getattr(a, "value", None), str)
        a, kind = (
            (f"%{a.value}", f"vector<8x{first}>") if is_vector else (self._int(a, "i64"), "i64")
        )
        attributes = [f'a_type = "{first}"', f'b_type = "{second}"']
        attributes += flags.value.split() if flags else []
        return (
            f'%{result.id} = "tir.wgmma"({a}, {self._int(b, "i64")}, %{c.id}) '
            f"{{{', '.join(attributes)}}} : ({kind}, i64, {self._sums}) -> {self._sums}"
        )


def descriptor(start, leading, stride, swizzle):
    """An expression. The offsets are in bytes."""
    code = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    return f"(({start}) // 16 | {leading // 16} << 16 | {stride // 16} << 32 | {code} << 62)"


def _tensor_map(name, kind, box, swizzle=0, extents=None, first=None):
    shape, _ = _shape_of(kind)
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape) - 1)]
    groups = first or [0] * len(shape), extents or shape, strides
    numbers = list(itertools.chain(*groups))
    names = [f"%{name}_{at}" for at in range(len(numbers))]
    return " ".join(f"{x} = arith.constant {n} : index" for x, n in zip(names, numbers)) + (
        f' %map{name} = "tir.tensor_map"(%{name}, {", ".join(names)}) '
        f"{{box = array<i64: {', '.join(map(str, box))}>, swizzle = {swizzle} : i64, "
        f"operandSegmentSizes = array<i32: 1, {', '.join(str(len(each)) for each in groups)}>}} "
        f": (memref<{kind}>{', index' * len(numbers)}) -> !llvm.ptr"
    )


def hopper_kernel(*arguments, **options):
    return from_text(write_module(*arguments, **options), arch="sm_90a")


def write_module(body, buffers, shared, maps=(), grid=1, block=128, cluster=1, sums="4xf32"):
    """Launches `body` once. Line n of it is line n of `kernel.mlir`.

    `maps` gives the box, and then maybe the swizzle, the extents and the first element, of each
    buffer that has a tensor map. Each buffer in `shared` is aligned to 1024 bytes.
    """
    params, scratch = (dict(x.split(": ") for x in text.split(", ")) for text in (buffers, shared))
    types = {name: f"memref<{kind}>" for name, kind in params.items()}
    maps, start, whole = dict(maps), 0, f"memref<?xi8, {SHARED}>"
    declared = ", ".join(f'%{name}: {types[name]} {{tir.name = "{name}"}}' for name in params)
    passed = {**types, **{f"map{name}": "!llvm.ptr" for name in maps}}
    prologue = f"%whole = gpu.dynamic_shared_memory : {whole}"
    for name, kind in scratch.items():
        (shape, element), types[name] = _shape_of(kind), f"memref<{kind}, {SHARED}>"
        prologue += (
            f" %at{name} = arith.constant {start} : index %{name} = memref.view "
            f'%whole[%at{name}][] {{tir.name = "{name}"}} : {whole} to {types[name]}'
        )
        start += -(-math.prod(shape) * int(element.lstrip("bfi")) // 8192) * 1024
    writer = _Writer(types, f"vector<{sums}>")
    arguments = ", ".join(f"%{name}: {kind}" for name, kind in passed.items())
    constants = "%zero = arith.constant 0 : index %one = arith.constant 1 : index"
    text = f"""module attributes {{gpu.container_module}} {{ gpu.module @kernels {{ \
        gpu.func @kernel({arguments}) kernel \
        attributes {{nvvm.cluster_dim = array<i32: {cluster}, 1, 1>}} {{ {constants} {prologue} \
        %zeros = arith.constant dense<{"0.0" if "f" in sums else "0"}> : vector<{sums}> \
        %t = gpu.thread_id x %b = gpu.block_id x"""
    text += "\n".join(" " + writer.expand(line) for line in body.split("\n"))
    text += f"""
        gpu.return }} }}
        func.func @main({declared}) {{ {constants}
          {" ".join(_tensor_map(name, params[name], *maps[name]) for name in maps)}
          %grid = arith.constant {grid} : index %block = arith.constant {block} : index
          %bytes = arith.constant {start} : i32
          gpu.launch_func @kernels::@kernel blocks in (%grid, %one, %one)
            threads in (%block, %one, %one) dynamic_shared_memory_size %bytes args({arguments})
          return }} }}"""
    return text
