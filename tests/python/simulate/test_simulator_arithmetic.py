"""The simulator's arrays compute what the interpreter's numbers do."""

import itertools

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_text import kernel
from support.running import assert_same, numpy_type

INTEGERS = {"i32": "int32", "i1": "bool", "i8": "int8", "i16": "int16", "i64": "int64"}
FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16", "f64": "float64"}
DTYPES = {name: numpy_type(dtype) for name, dtype in (INTEGERS | FLOATS).items()}


def edges(kind):
    if kind in FLOATS:
        numbers = [0.0, -0.0, 1, -1, 0.3, -2.5, 127.6, -129, 300, 2.0**31, 2.0**63, 1e20, 1e-6]
        with np.errstate(over="ignore"):
            return np.array([*numbers, np.inf, -np.inf, np.nan]).astype(DTYPES[kind])
    bits = 8 * DTYPES[kind].itemsize
    numbers = [0, 1, -1, 2, 7, -7, 100, bits - 1, bits, 2 ** (bits - 1) - 1, -(2 ** (bits - 1))]
    return np.array(numbers).astype(DTYPES[kind])


def compare(op, kind, arity, result):
    """`op` computes `%y` from `%x0`, `%x1` and so on."""
    columns = zip(*itertools.product(edges(kind), repeat=arity))
    inputs = [np.array(column, DTYPES[kind]) for column in columns]
    size = len(inputs[0])
    types = {f"X{at}": f"{size}x{kind}" for at in range(arity)} | {"Y": f"{size}x{result}"}
    loads = [f"%x{at} = memref.load %X{at}[%g] : memref<{size}x{kind}>" for at in range(arity)]
    body = "\n".join([*loads, op, f"memref.store %y, %Y[%g] : memref<{types['Y']}>"])
    parameters = ", ".join(f"%{name}: memref<{each}>" for name, each in types.items())
    serial = f"func.func @main({parameters}) {{ affine.for %g = 0 to {size} {{ {body} }} return }}"
    buffers = ", ".join(f"{name}: {each}" for name, each in types.items())
    got, expected = np.zeros((2, size), DTYPES[result])
    kernel(body, buffers, grid=size, block=1)(*inputs, got)
    tb.interpret(tb.parse(serial))(*inputs, expected)
    assert_same(got, expected, label=op)
    if result in FLOATS:
        zeros = expected == 0
        assert_same(np.signbit(got[zeros]), np.signbit(expected[zeros]), label=op)


def compare_all(names, kind, arity, result=None, prefix=""):
    operands = ", ".join(f"%x{at}" for at in range(arity))
    for name in names.split():
        compare(f"%y = {prefix.format(name)} {operands} : {kind}", kind, arity, result or kind)


@pytest.mark.parametrize("kind", INTEGERS)
@pytest.mark.sampled(5)
def test_integers(kind):
    binary = "addi subi muli andi ori xori minsi maxsi minui maxui divsi divui remsi remui"
    compare_all(f"{binary} floordivsi ceildivsi shli shrsi shrui", kind, 2, prefix="arith.{}")
    compare_all("absi ctpop ctlz", kind, 1, prefix="math.{}")
    compare_all("eq ne slt sle sgt sge ult ule ugt uge", kind, 2, "i1", "arith.cmpi {},")
    compare(f"%low, %y = arith.mului_extended %x0, %x1 : {kind}", kind, 2, kind)


def test_reductions_of_bits():
    pair = "%v = vector.from_elements %x0, %x1 : vector<2xi1>"
    for kind in ("add", "mul", "minsi", "maxsi", "minui", "maxui"):
        compare(f"{pair} %y = vector.reduction <{kind}>, %v : vector<2xi1> into i1", "i1", 2, "i1")


def test_a_stray_attribute_changes_nothing():
    compare("%y = arith.cmpi slt, %x0, %x1 {is_unsigned} : i8", "i8", 2, "i1")


@pytest.mark.parametrize("kind", FLOATS)
@pytest.mark.sampled(4)
def test_floats(kind):
    compare_all("addf subf mulf divf remf minimumf maximumf", kind, 2, prefix="arith.{}")
    compare_all("minnumf maxnumf", kind, 2, prefix="arith.{}")
    compare_all(
        "arith.negf math.absf math.sqrt math.floor math.round math.erf", kind, 1, None, "{}"
    )
    compare_all("copysign", kind, 2, prefix="math.{}")
    if kind in ("f32", "f64"):
        compare_all("fma", kind, 3, prefix="math.{}")
    predicates = "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true"
    compare_all(predicates, kind, 2, "i1", "arith.cmpf {},")


@pytest.mark.parametrize(
    ("kind", "a", "b", "c", "expected"),
    [
        ("f32", 1 + 2**-12, 1 + 2**-12, 2**-80, 1 + 2**-11 + 2**-23),
        ("f32", 1 + 2**-12, 1 + 3 * 2**-12, -(2**-80), 1 + 2**-10 + 2**-23),
        ("f64", 1 + 2**-26, 1 + 2**-27, 2**-200, 1 + 3 * 2**-27 + 2**-52),
        ("f64", 2.0**1023, 2, -(2.0**1023), 2.0**1023),
        ("f64", 2**-1074, 0.5, 2**-1074, 2**-1073),
    ],
)
def test_a_fused_multiply_add_rounds_once(kind, a, b, c, expected):
    memref = f"memref<4x{kind}>"
    loads = "".join(f"%x{at} = memref.load %X[%c{at}] : {memref}\n" for at in range(3))
    body = f"{loads} %y = math.fma %x0, %x1, %x2 : {kind} memref.store %y, %X[%c3] : {memref}"
    constants = "".join(f"%c{at} = arith.constant {at} : index\n" for at in range(4))
    serial = tb.parse(f"func.func @main(%X: {memref}) {{ {constants} {body} return }}")
    for run in tb.interpret(serial), kernel(body, f"X: 4x{kind}", block=1):
        run(x := np.array([a, b, c, 0], DTYPES[kind]))
        assert x[3].item() == expected


@pytest.mark.parametrize("source", DTYPES)
@pytest.mark.sampled(6)
def test_casts(source):
    for result in DTYPES:
        growth = int(result.lstrip("bfi")) - int(source.lstrip("bfi"))
        names = {
            (True, True): ["extf"] * (growth > 0) + ["truncf"] * (growth < 0),
            (True, False): ["fptosi", "fptoui"],
            (False, True): ["sitofp", "uitofp"],
            (False, False): ["extsi", "extui"] * (growth > 0) + ["trunci"] * (growth < 0),
        }[source in FLOATS, result in FLOATS]
        for name in names + ["bitcast"] * (growth == 0 and source not in FLOATS):
            compare(f"%y = arith.{name} %x0 : {source} to {result}", source, 1, result)


V = "vector<4xf32>"
MASK = "%n = arith.remui %t, %c5 : index %m = vector.create_mask %n : vector<4xi1>"
SPOTS = "%s = arith.constant dense<[3, 0, 2, 1]> : vector<4xi32>"
X = np.arange(64, dtype="float32").reshape(16, 4) + 1
THREAD, COMPONENT = np.indices(X.shape)
KEPT = COMPONENT < THREAD % 5


@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        (f"%y = vector.shuffle %x, %z [2, 4, 0, 3] : {V}, {V}", X[:, [2, 0, 0, 3]] * [1, 0, 1, 1]),
        (f"%y = vector.fma %x, %x, %x : {V}", X * X + X),
        (f"{MASK} %y = arith.select %m, %x, %z : vector<4xi1>, {V}", X * KEPT),
        (
            f"%e = vector.reduction <add>, %x, %f1 : {V} into f32"
            f" %y = vector.insert %e, %z[1] : f32 into {V}",
            (X.sum(1, keepdims=True) + 1) * (COMPONENT == 1),
        ),
        (
            f"%n = arith.remui %t, %c4 : index %e = vector.extract %x[%n] : f32 from {V}"
            f" %y = vector.insert %e, %z[%n] : f32 into {V}",
            X * (COMPONENT == THREAD % 4),
        ),
        (
            f"%e:4 = vector.to_elements %x : {V}"
            f" %y = vector.from_elements %e#3, %e#2, %e#1, %e#0 : {V}",
            X[:, ::-1],
        ),
        (
            f"%h = vector.bitcast %x : {V} to vector<2xi64>"
            " %r = vector.shuffle %h, %h [1, 0] : vector<2xi64>, vector<2xi64>"
            f" %y = vector.bitcast %r : vector<2xi64> to {V}",
            X[:, [2, 3, 0, 1]],
        ),
        (
            "%h = vector.extract_strided_slice %x {offsets = [2], sizes = [2], strides = [1]}"
            f" : {V} to vector<2xf32> %y = vector.insert_strided_slice %h, %z"
            f" {{offsets = [1], strides = [1]}} : vector<2xf32> into {V}",
            X[:, [0, 2, 3, 0]] * [0, 1, 1, 0],
        ),
        (
            f"{MASK} %y = vector.maskedload %A[%at], %m, %z"
            f" : memref<64xf32>, vector<4xi1>, {V} into {V}",
            X * KEPT,
        ),
        (
            f"{MASK} {SPOTS} %u = vector.gather %A[%at][%s], %m, %z"
            f" : memref<64xf32>, vector<4xi32>, vector<4xi1>, {V} into {V}"
            " vector.scatter %B[%at][%s], %m, %u"
            f" : memref<64xf32>, vector<4xi32>, vector<4xi1>, {V}"
            f" %y = vector.load B[%at], {V}",
            X * KEPT[:, [1, 3, 2, 0]],
        ),
        (
            f"{MASK} vector.maskedstore %B[%at], %m, %x : memref<64xf32>, vector<4xi1>, {V}"
            f" %y = vector.load B[%at], {V}",
            X * KEPT,
        ),
        (
            "%row = memref.subview %A[%at][4][1]"
            " : memref<64xf32> to memref<4xf32, strided<[1], offset: ?>>"
            f" {MASK} %p = arith.cmpi ult, %n, %c4 : index %e = scf.if %p -> f32 {{"
            " %e = memref.load %row[%n] : memref<4xf32, strided<[1], offset: ?>> scf.yield %e : f32"
            f" }} else {{ scf.yield %f0 : f32 }} %y = vector.broadcast %e : f32 to {V}",
            (X * (COMPONENT == THREAD % 5)).sum(1, keepdims=True) + 0 * X,
        ),
    ],
)
def test_vectors(ops, expected):
    body = f"""%at = arith.muli %t, %c4 : index
        %x = vector.load A[%at], {V}
        %z = arith.constant dense<0.0> : {V}
        {ops}
        vector.store %y, B[%at], {V}"""
    kernel(body, block=16)(X.ravel(), got := np.zeros(64, "float32"))
    np.testing.assert_array_equal(got.reshape(X.shape), expected)


@pytest.mark.parametrize(
    ("kind", "elements", "expected"),
    [
        ("bf16", "1.5", [1.5, 1.5]),
        ("bf16", "[-0.3, 0x7F80]", [-0.30078125, np.inf]),
        ("f16", "[1.5, -2.0]", [1.5, -2]),
        ("i8", "[3, -2]", [3, -2]),
        ("i1", "[false, true]", [False, True]),
        ("i1", "true", [True, True]),
    ],
)
def test_vector_constants(kind, elements, expected):
    body = f"""%v = arith.constant dense<{elements}> : vector<2x{kind}>
        %x = vector.extract %v[%t] : {kind} from vector<2x{kind}>
        store %x, Y[%t]"""
    kernel(body, f"Y: 2x{kind}", block=2)(got := np.zeros(2, DTYPES[kind]))
    assert got.tolist() == expected
