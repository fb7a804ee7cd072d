"""Upstream linalg comes in as blocks, and computes what NumPy does."""

import re

import numpy as np
import pytest
from mlir import ir
from numpy.lib.stride_tricks import sliding_window_view

import tirbridge as tb
from support.running import run_both
from tirbridge import script as T

TYPES = {"f32": "float32", "i8": "int8", "i32": "int32"}
PRELUDE = """%c0 = arith.constant 0 : index
%c1 = arith.constant 1 : index
%zero = arith.constant 0.0 : f32
"""


def function(parameters, body, results=""):
    """`[4x8]` is a tensor of f32, and `<|4x8|>` is a memref."""
    text = f"func.func @f({parameters}) -> ({results}) {{\n{PRELUDE}{body}\n}}"
    text = re.sub(r"\[((?:[\d?]+x)+[\d?]+|[\d?]+x)\]", r"tensor<\1xf32>", text)
    return re.sub(r"<\|(.*?)\|>", r"memref<\1xf32>", text).replace("xxf32", "xf32")


def one_op(op, inputs, output, rest="", element="f32"):
    """`op` accumulates into zeros."""
    names = [f"%a{at}" for at in range(len(inputs))]
    arrow = "" if "dimensions" in rest or "permutation" in rest else f"-> {output}"
    body = f"""%none = arith.constant {"0.0" if element == "f32" else 0} : {element}
    %e = tensor.empty() : {output}
    %z = linalg.fill ins(%none : {element}) outs(%e : {output}) -> {output}
    %r = linalg.{op} ins({", ".join(names)} : {", ".join(inputs)}) outs(%z : {output}) {rest}{arrow}
    return %r : {output}"""
    return function(", ".join(map(": ".join, zip(names, inputs))), body, output)


def blocks(f):
    return re.findall(r'tir\.block "(\w+)"', str(f))


def check(text, reference, names, size=6):
    """Inputs are read-only, so the call fails if the kernel may write one."""
    f = tb.from_linalg(text)["f"]
    random, inputs = np.random.default_rng(0), []
    for shape, element in re.findall(r"tensor<([\d?x]*)(\w+)>", text.partition("->")[0]):
        sizes = [size if each == "?" else int(each) for each in shape.split("x")[:-1]]
        inputs.append(np.array(random.integers(-4, 5, sizes), TYPES[element]))
        inputs[-1].flags.writeable = False
    expected = reference(*inputs)
    expected = expected if isinstance(expected, tuple) else (expected,)
    outputs = [np.full(np.shape(each), 99, each.dtype) for each in expected]
    tb.compile(f)(*inputs, *outputs)
    for output, each in zip(outputs, expected):
        np.testing.assert_allclose(output, each, rtol=1e-5)
    assert blocks(f) == names.split()
    if "memref.global" not in str(f):
        assert tb.structural_equal(T.from_source(f.script()), f)
    return f


def windows(x, side, stride, dilation):
    reach = (side - 1) * dilation + 1
    every = sliding_window_view(x, (reach, reach), (1, 2))
    return every[:, ::stride, ::stride, :, ::dilation, ::dilation]


def maps(dims, *results):
    return f"indexing_maps = [{', '.join(f'affine_map<({dims}) -> ({r})>' for r in results)}]"


STEPS = "{strides = dense<2> : tensor<2xi64>, dilations = dense<3> : tensor<2xi64>}"
OPS = [
    ("matmul", ["[4x6]", "[6x5]"], "[4x5]", "", np.matmul),
    (
        "matmul " + maps("i, j, k", "k, i", "j, k", "i, j"),
        ["[6x4]", "[5x6]"],
        "[4x5]",
        "",
        lambda a, b: a.T @ b.T,
    ),
    ("batch_matmul", ["[2x4x?]", "[2x?x5]"], "[2x4x5]", "", np.matmul),
    ("dot", ["[?x]", "[?x]"], "tensor<f32>", "", np.dot),
    (
        "conv_2d_nhwc_hwcf " + STEPS,
        ["[1x8x8x3]", "[2x2x3x4]"],
        "[1x3x3x4]",
        "",
        lambda x, w: np.einsum("nhwcij,ijcf->nhwf", windows(x, 2, 2, 3), w),
    ),
    (
        "pooling_nhwc_max " + STEPS,
        ["[1x8x8x3]", "[2x2]"],
        "[1x3x3x3]",
        "",
        lambda x, _: windows(x, 2, 2, 3).max((4, 5), initial=0),
    ),
    (
        "transpose",
        ["[2x3x4]"],
        "[4x2x3]",
        "permutation = [2, 0, 1]",
        lambda a: a.transpose(2, 0, 1),
    ),
    ("broadcast", ["[3x]"], "[2x3]", "dimensions = [0]", lambda a: np.stack([a, a])),
    ("reduce {arith.addf}", ["[2x3x4]"], "[3x]", "dimensions = [0, 2]", lambda a: a.sum((0, 2))),
    ("elementwise kind=#linalg.elementwise_kind<sub>", ["[2x3]"] * 2, "[2x3]", "", np.subtract),
]


@pytest.mark.parametrize(("op", "inputs", "output", "rest", "reference"), OPS)
def test_a_named_op_is_one_block_with_no_scratch(op, inputs, output, rest, reference):
    f = check(one_op(op, inputs, output, rest), reference, op.split()[0])
    assert "tir.alloc" not in str(f)
    assert ("tir.init" in str(f)) == ("reduce %" in str(f))


def test_unsigned_casts():
    op, inputs = "matmul {cast = #linalg.type_fn<cast_unsigned>}", ["tensor<4x4xi8>"] * 2
    text = one_op(op, inputs, "tensor<4x4xi32>", element="i32")
    check(text, lambda a, b: a.view("uint8").astype("int32") @ b.view("uint8"), "matmul")


LAYERS = function(
    "%x: [?x?], %w: [?x?]",
    """%m = tensor.dim %x, %c0 : [?x?]
    %n = tensor.dim %w, %c1 : [?x?]
    %e = tensor.empty(%m, %n) : [?x?]
    %z = linalg.fill ins(%zero : f32) outs(%e : [?x?]) -> [?x?]
    %h = linalg.matmul ins(%x, %w : [?x?], [?x?]) outs(%z : [?x?]) -> [?x?]
    %y = linalg.matmul ins(%h, %w : [?x?], [?x?]) outs(%z : [?x?]) -> [?x?]
    %r = linalg.map {math.absf} ins(%y : [?x?]) outs(%e : [?x?])
    return %r : [?x?]""",
    "[?x?]",
)


def softmax(a):
    return np.exp(a) / np.exp(a).sum(1, keepdims=True)


PROGRAMS = {
    "a shared fill": (LAYERS, lambda x, w: abs(x @ w @ w), "matmul matmul_1 map"),
    "an input as the accumulator, returned twice": (
        function(
            "%a: [4x4], %c: [4x4]",
            """%r = linalg.matmul ins(%a, %a : [4x4], [4x4]) outs(%c : [4x4]) -> [4x4]
            %s = tensor.extract %r[%c0, %c1] : [4x4]
            return %r, %r, %a, %s : [4x4], [4x4], [4x4], f32""",
            "[4x4], [4x4], [4x4], f32",
        ),
        lambda a, c: (c + a @ a, c + a @ a, a, (c + a @ a)[0, 1]),
        "copy matmul copy_1 copy_2",
    ),
    "argmax": (
        function(
            "%a: [3x?]",
            f"""%low = arith.constant dense<-9.0> : [3x]
            %none = arith.constant dense<0> : tensor<3xi64>
            %r:2 = linalg.generic {{{maps("i, k", "i, k", "i", "i")},
                iterator_types = ["parallel", "reduction"], tir.name = "argmax"}}
                ins(%a : [3x?]) outs(%low, %none : [3x], tensor<3xi64>) {{
            ^bb0(%x: f32, %best: f32, %at: i64):
              %k = linalg.index 1 : index
              %here = arith.index_cast %k : index to i64
              %wins = arith.cmpf ogt, %x, %best : f32
              %value = arith.select %wins, %x, %best : f32
              %place = arith.select %wins, %here, %at : i64
              linalg.yield %value, %place : f32, i64
            }} -> ([3x], tensor<3xi64>)
            return %r#0, %r#1 : [3x], tensor<3xi64>""",
            "[3x], tensor<3xi64>",
        ),
        lambda a: (a.max(1), a.argmax(1)),
        "argmax",
    ),
    "softmax": (
        function(
            "%a: [?x5]",
            "%r = linalg.softmax dimension(1) ins(%a : [?x5]) outs(%a : [?x5]) -> [?x5]\n"
            "return %r : [?x5]",
            "[?x5]",
        ),
        softmax,
        "softmax_max softmax_exp softmax_sum softmax",
    ),
    "pad and concat": (
        function(
            "%a: [?x3], %b: [?x5]",
            """%p = tensor.pad %a low[1, 2] high[2, 0] {
            ^bb0(%i: index, %j: index): tensor.yield %zero : f32 } : [?x3] to [?x5]
            %r = tensor.concat dim(0) %p, %b : ([?x5], [?x5]) -> [?x5]
            return %r : [?x5]""",
            "[?x5]",
        ),
        lambda a, b: np.concat([np.pad(a, [(1, 2), (2, 0)]), b]),
        "fill copy copy_1 copy_2",
    ),
    "slices and reshapes": (
        function(
            "%a: [2x4x6], %b: [4x6]",
            """%s = tensor.extract_slice %a[1, 0, 1] [1, 4, 3] [1, 1, 2] : [2x4x6] to [4x3]
            %c = tensor.collapse_shape %s [[0, 1]] : [4x3] into [12x]
            %x = tensor.expand_shape %c [[0, 1]] output_shape [2, 6] : [12x] into [2x6]
            %n = arith.negf %x : [2x6]
            %i = tensor.insert_slice %n into %b[1, 0] [2, 6] [2, 1] : [2x6] into [4x6]
            %r = tensor.collapse_shape %i [[0, 1]] : [4x6] into [24x]
            return %r : [24x]""",
            "[24x]",
        ),
        lambda a, b: np.concat([b[0], -a[1, :2, 1::2].ravel(), b[2], -a[1, 2:, 1::2].ravel()]),
        "copy generic copy_1 copy_2",
    ),
    "dynamic reshapes": (
        function(
            "%a: [?x?]",
            """%n = math.absf %a : [?x?]
            %r = tensor.collapse_shape %n [[0, 1]] : [?x?] into [?x]
            return %r : [?x]""",
            "[?x]",
        ),
        lambda a: abs(a).ravel(),
        "generic",
    ),
    "pack and unpack": (
        function(
            "%a: [3x6]",
            """%e = tensor.empty() : [2x3x4]
            %p = linalg.pack %a padding_value(%zero : f32) outer_dims_perm = [1, 0]
                inner_dims_pos = [1] inner_tiles = [4] into %e : [3x6] -> [2x3x4]
            %n = arith.negf %p : [2x3x4]
            %u = linalg.unpack %n outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [4]
                into %a : [2x3x4] -> [3x6]
            return %p, %u : [2x3x4], [3x6]""",
            "[2x3x4], [3x6]",
        ),
        lambda a: (np.pad(a, [(0, 0), (0, 2)]).reshape(3, 2, 4).transpose(1, 0, 2), -a),
        "fill copy pack generic unpack copy_1",
    ),
    "constants": (
        function(
            "%a: [3x]",
            """%w = arith.constant dense<[1.0, 2.0, 3.0]> : [3x]
            %two = arith.constant dense<2.0> : [3x]
            %p = arith.mulf %a, %w : [3x]
            %r = arith.addf %p, %two : [3x]
            return %r : [3x]""",
            "[3x]",
        ),
        lambda a: a * np.float32([1, 2, 3]) + 2,
        "generic generic_1",
    ),
    "a tiled loop": (
        function(
            "%a: [?x]",
            """%n = tensor.dim %a, %c0 : [?x]
            %c4 = arith.constant 4 : index
            %e = tensor.empty(%n) : [?x]
            %r = scf.for %i = %c0 to %n step %c4 iter_args(%all = %e) -> [?x] {
              %size = affine.min affine_map<(i)[n] -> (4, n - i)>(%i)[%n]
              %x = tensor.extract_slice %a[%i] [%size] [1] : [?x] to [?x]
              %y = tensor.extract_slice %all[%i] [%size] [1] : [?x] to [?x]
              %z = linalg.exp ins(%x : [?x]) outs(%y : [?x]) -> [?x]
              %next = tensor.insert_slice %z into %all[%i] [%size] [1] : [?x] into [?x]
              scf.yield %next : [?x]
            }
            return %r : [?x]""",
            "[?x]",
        ),
        np.exp,
        "exp",
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs(name):
    check(*PROGRAMS[name])


def test_the_blocks_take_a_schedule_and_the_call_checks_sizes():
    sch = tb.Schedule(tb.from_linalg(LAYERS))
    i, j, k = sch.get_loops("matmul_1")
    with pytest.raises(tb.ScheduleError):
        sch.parallel(k)
    j0, j1 = sch.split(j, [None, 8])
    sch.reorder(j0, k, j1)
    sch.vectorize(j1)
    sch.reverse_compute_at("map", i)
    sch.parallel(i)
    kernel, random = tb.compile(sch), np.random.default_rng(0)
    x, w, y = (random.integers(-3, 4, (rows, 11)).astype("float32") for rows in (5, 11, 5))
    kernel(x, w, y)
    np.testing.assert_array_equal(y, abs(x @ w @ w))
    for wrong in (x, w[:10], y), (x, w, y[:4]):
        with pytest.raises(ValueError, match="shape"):
            kernel(*wrong)


def test_buffers_are_written_in_place_and_a_fill_that_is_read_stays():
    body = """linalg.fill ins(%zero : f32) outs(%c : <|4x4|>)
    linalg.copy ins(%c : <|4x4|>) outs(%seen : <|4x4|>)
    linalg.matmul ins(%a, %a : <|4x4|>, <|4x4|>) outs(%c : <|4x4|>)
    linalg.softmax dimension(1) ins(%c : <|4x4|>) outs(%a : <|4x4|>)
    return"""
    f = tb.from_linalg(function("%a: <|4x4|>, %c: <|4x4|>, %seen: <|4x4|>", body))["f"]
    a, c, seen = np.random.default_rng(0).random((3, 4, 4), "float32")
    product = a @ a
    tb.compile(f)(a, c, seen)
    np.testing.assert_allclose([a, c, seen], [softmax(product), product, 0 * c], rtol=1e-5)


def test_a_reshape_that_does_not_divide_is_refused_by_the_call():
    body = """%n = tensor.dim %a, %c0 : [?x]
    %c4 = arith.constant 4 : index
    %m = arith.divsi %n, %c4 : index
    %q = arith.negf %a : [?x]
    %r = tensor.expand_shape %q [[0, 1]] output_shape [%m, 4] : [?x] into [?x4]
    return %r : [?x4]"""
    kernel = tb.compile(tb.auto_schedule(tb.from_linalg(function("%a: [?x]", body, "[?x4]"))))
    a, found = np.arange(10, dtype="float32"), np.zeros((3, 4), "float32")
    with pytest.raises(Exception, match="differ in size"):
        kernel(a, found[:2])
    kernel(a[:8], found[:2])
    assert found.ravel().tolist() == [*-a[:8], 0, 0, 0, 0]


def test_a_narrow_loop_that_ends_far_below_its_start_is_empty():
    body = """%ten = arith.constant 10 : i8
    %one = arith.constant 1 : i8
    scf.for %i = %ten to %n step %one : i8 { memref.store %i, %last[] : memref<i8> }
    return"""
    kernel = tb.compile(tb.from_linalg(function("%n: i8, %last: memref<i8>", body)))
    for end, expected in (-120, 0), (13, 12):
        kernel(end, last := np.zeros((), "int8"))
        assert last == expected


@pytest.mark.parametrize("count", [0, 1, 3])
def test_a_loop_that_replaces_its_tensor(count):
    body = """%z = arith.constant dense<0.0> : [3x3]
    %r = scf.for %i = %c0 to %n step %c1 iter_args(%x = %a) -> [3x3] {
      %y = linalg.matmul ins(%x, %a : [3x3], [3x3]) outs(%z : [3x3]) -> [3x3]
      scf.yield %y : [3x3]
    }
    return %r : [3x3]"""
    a, found = np.arange(9, dtype="float32").reshape(3, 3), np.zeros((3, 3), "float32")
    tb.compile(tb.from_linalg(function("%a: [3x3], %n: index", body, "[3x3]")))(a, count, found)
    np.testing.assert_array_equal(found, np.linalg.matrix_power(a, count + 1))


def test_a_module_or_bytecode_is_read_and_left_as_it_was():
    from tirbridge.ir.context import to_bytecode

    module = ir.Module.parse(LAYERS, ir.Context())
    before, expected = str(module), tb.from_linalg(LAYERS)
    for form in module, module.body.operations[0], to_bytecode(module.operation):
        assert tb.structural_equal(tb.from_linalg(form), expected)
    assert str(module) == before


def test_a_function_brings_its_callees_and_another_op_is_refused():
    body = "%r = call @g(%a) : ([3x]) -> [3x]\nreturn %r : [3x]"
    callee = function("%a: [3x]", "%r = arith.negf %a : [3x]\nreturn %r : [3x]", "[3x]")
    text = function("%a: [3x]", body, "[3x]") + callee.replace("@f", "@g")
    module = ir.Module.parse(text, ir.Context())
    caller, found = module.body.operations[0], np.zeros(3, "float32")
    (f,) = tb.from_linalg(caller).values()
    tb.compile(f)(np.float32([1, 2, 3]), found)
    assert found.tolist() == [-1, -2, -3]
    with pytest.raises(TypeError, match=r"not func\.call"):
        tb.from_linalg(caller.regions[0].blocks[0].operations[3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "has no function"),
        ("func.func @f(%a: tensor<*xf32>) { return }", "needs a rank"),
        (one_op("matmul", ["[4x6]", "[7x5]"], "[4x5]"), "to be 6, but found 7"),
        (
            function(
                "%n: tensor<index>",
                """%size = tensor.extract %n[] : tensor<index>
                %e = tensor.empty(%size) : [?x]
                %r = linalg.fill ins(%zero : f32) outs(%e : [?x]) -> [?x]
                return %r : [?x]""",
                "[?x]",
            ),
            "depends on data",
        ),
    ],
)
def test_bad_input(text, cause):
    with pytest.raises(tb.ScriptError, match=cause) as caught:
        tb.from_linalg(text)
    assert len(str(caught.value).splitlines()) <= 3


@pytest.mark.parametrize("destination", ["%e", "%b"])
def test_a_while_loop_carries_a_tensor(destination):
    body = f"""%limit = arith.constant 100.0 : f32
    %y = scf.while (%a = %x) : ([3x]) -> [3x] {{
      %first = tensor.extract %a[%c0] : [3x]
      %more = arith.cmpf olt, %first, %limit : f32
      scf.condition(%more) %a : [3x]
    }} do {{
    ^bb0(%b: [3x]):
      %e = tensor.empty() : [3x]
      %next = linalg.add ins(%b, %x : [3x], [3x]) outs({destination} : [3x]) -> [3x]
      scf.yield %next : [3x]
    }}
    return %y : [3x]"""
    x, y = np.array([30, 1, -2], "float32"), np.zeros(3, "float32")
    x.flags.writeable = False
    tb.compile(tb.from_linalg(function("%x: [3x]", body, "[3x]")))(x, y)
    np.testing.assert_array_equal(y, 4 * x)


def test_a_narrow_loop_from_linalg():
    module = tb.from_linalg("""
        func.func @main(%a: memref<1xi32>, %b: memref<1xi32>) {
          %from = arith.constant -100 : i8
          %to = arith.constant 100 : i8
          %one = arith.constant 1 : i8
          scf.for %i = %from to %to step %one : i8 {
            linalg.add ins(%a, %b : memref<1xi32>, memref<1xi32>) outs(%b : memref<1xi32>)
          }
          return
        }""")
    results = run_both(module, np.ones(1, "int32"), np.zeros(1, "int32"))
    assert [b[0] for _, b in results] == [200, 200]
