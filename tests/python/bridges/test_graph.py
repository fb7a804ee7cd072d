"""`tb.Graph`, from linalg and from exported programs."""

import pickle
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim, export

import tirbridge as tb
from support.paths import MLIR_OPT, SAMPLES

WEIGHT = np.random.default_rng(0).standard_normal(80).astype("float32")
X = np.random.default_rng(1).standard_normal(80).astype("float32")
HEX = WEIGHT.tobytes().hex()


def linalg(weight, before="", after=""):
    return f"""{before}
    func.func @forward(%x: tensor<80xf32> {{tir.name = "x"}}) -> tensor<80xf32> {{
      %w = {weight} : tensor<80xf32>
      %again = {weight} : tensor<80xf32>
      %two = arith.constant dense<2.0> : tensor<80xf32>
      %a = linalg.mul ins(%x, %w : tensor<80xf32>, tensor<80xf32>) outs(%x : tensor<80xf32>) -> tensor<80xf32>
      %b = linalg.div ins(%a, %two : tensor<80xf32>, tensor<80xf32>) outs(%x : tensor<80xf32>) -> tensor<80xf32>
      %c = linalg.sub ins(%b, %again : tensor<80xf32>, tensor<80xf32>) outs(%x : tensor<80xf32>) -> tensor<80xf32>
      return %c : tensor<80xf32>
    }}
    {after}"""  # noqa: E501


FORMS = {
    "dense": linalg(f'arith.constant dense<"0x{HEX}">'),
    "resource": linalg(
        "arith.constant dense_resource<w>",
        "ml_program.global private mutable @global_seed(dense<0> : tensor<i64>) : tensor<i64>",
        f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{HEX}" }} }} #-}}',
    ),
    "global": linalg(
        "ml_program.global_load_const @w",
        f'ml_program.global private @w(dense<"0x{HEX}"> : tensor<80xf32>) : tensor<80xf32>',
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_large_constants_become_weights(form):
    graph = tb.Graph.from_linalg(FORMS[form])
    assert repr(graph) == "<Graph (x: tensor<80xf32>) -> (tensor<80xf32>), 1 weight of 320 bytes>"
    np.testing.assert_array_equal(tb.compile(graph)(x=X), X * WEIGHT / 2 - WEIGHT)


def test_a_graph_from_linalg_needs_no_torch():
    script = """import sys, tirbridge as tb
print(tb.Graph.from_linalg(sys.stdin.read()))
assert "torch" not in sys.modules"""
    done = subprocess.run(
        [sys.executable, "-c", script], input=FORMS["dense"], capture_output=True, text=True
    )
    assert HEX.upper() in done.stdout
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("module {}", "one public function, but m.mlir has none"),
        ("func.func @a() { return }\nfunc.func @b() { return }", "has 2: a, b"),
        (
            'module attributes {tirbridge.interface = "[1]"} { func.func @a() { return } }',
            "`tirbridge.interface` of m.mlir does not describe its function",
        ),
        ("module attributes {tir.version = 99} {}", "format version 99"),
    ],
)
def test_a_module_that_is_no_graph_is_refused(text, message):
    with pytest.raises(tb.ScriptError, match=message):
        tb.Graph.from_linalg(text, filename="m.mlir")


@dataclass
class Result:
    total: torch.Tensor
    rest: list


torch.export.register_dataclass(Result, serialized_type_name="test_graph.Result")


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(3, 4).t())
        self.second = self.first
        self.unused = nn.Parameter(torch.randn(100))
        self.register_buffer("keep", torch.tensor([True, False, True]), persistent=False)
        self.plain = torch.randn(3, dtype=torch.bfloat16)

    def forward(self, x, past, *, double=False):
        total = (x * self.first + past["a"][0] * self.second) * self.keep + self.plain
        return Result(total * (1 + double), [past["a"][1] + 1, None, x, total])


@pytest.fixture(scope="module")
def nested():
    module, inputs = Nested(), (torch.randn(4, 3), {"a": [torch.randn(3), torch.arange(2)]})
    graph = tb.Graph.from_torch(export(module, inputs, {"double": True}))
    expected = vars(module(*inputs, double=True))
    # The graph has its own copy.
    module.first.data.zero_()
    return graph, inputs, expected


def test_named_tuples_and_dataclasses_are_taken():
    pair = namedtuple("Pair", "low high")

    class Spread(nn.Module):
        def forward(self, ends, result):
            return pair(ends.low * result.total, ends.high + result.rest[0])

    inputs = pair(*torch.randn(2, 5)), Result(torch.randn(5), [torch.randn(5)])
    model = tb.compile(tb.Graph.from_torch(export(Spread(), inputs)))
    torch.testing.assert_close(model(*inputs), tuple(Spread()(*inputs)))


def test_an_exported_program_keeps_its_names_and_its_nesting(nested):
    graph, (x, past), expected = nested
    model = tb.compile(graph)
    torch.testing.assert_close(model(past=past, x=x, double=True), expected)
    assert repr(graph).endswith("3 weights of 57 bytes>")
    with pytest.raises(ValueError, match="`double` was fixed at True"):
        model(x, past, double=False)


def through_mlir_opt(graph):
    return subprocess.run([MLIR_OPT], input=str(graph), capture_output=True, text=True).stdout


@pytest.mark.parametrize("store", [str, tb.Graph.bytecode, through_mlir_opt, pickle.dumps])
def test_a_graph_reads_back(nested, store):
    graph, inputs, expected = nested
    again = (pickle.loads if store is pickle.dumps else tb.Graph.from_linalg)(store(graph))
    assert "arith.constant dense_resource<p_" in str(again)
    assert repr(again) == repr(graph)
    torch.testing.assert_close(tb.compile(again)(*inputs), expected)


def test_the_sample_of_a_graph_opens():
    """It is what a release wrote. Never write it again."""
    model = tb.compile(tb.Graph.from_linalg((SAMPLES / "v1" / "graph.mlir").read_text()))
    result = model(inputs={"x": X[:6].reshape(2, 3)}, negate=True)
    np.testing.assert_array_equal(result["y"][0], -X[:6].reshape(2, 3) * np.float32([0.5, 1.5, 4]))


def exported(function, *inputs, sizes=None):
    class Module(nn.Module):
        def forward(self, x, y=None):
            return function(x) if y is None else function(x, y)

    return tb.Graph.from_torch(export(Module(), inputs, dynamic_shapes=sizes))


def test_dynamic_sizes_keep_their_ranges_and_relations():
    n = Dim("n", min=3, max=9)
    graph = exported(lambda x, y: y[::2] * x, torch.ones(4), torch.ones(8), sizes=[[n], [2 * n]])
    model = tb.compile(graph)
    for size in 3, 9:
        np.testing.assert_array_equal(model(X[:size], X[: 2 * size]), X[: 2 * size : 2] * X[:size])
    for x, y, message in (2, 4, "at least"), (10, 20, "at most"), (4, 9, "`y` must have shape"):
        with pytest.raises(ValueError, match=message):
            model(X[:x], X[:y])


def test_a_size_that_squeeze_kept_must_not_be_one():
    graph = exported(lambda x: x.squeeze(0).softmax(0), torch.ones(4, 3), sizes=[{0: Dim("n")}])
    model, x = tb.compile(graph), torch.randn(2, 3)
    torch.testing.assert_close(model(x), x.softmax(0))
    with pytest.raises(ValueError, match="must not be 1"):
        model(x[:1])


def test_a_module_may_take_any_number_of_inputs():
    class Sum(torch.nn.Module):
        def forward(self, *xs):
            return xs[0] + xs[1]

    x, y, n = torch.randn(5), torch.randn(5), Dim("n")
    program = export(Sum(), (x[:3], y[:3]), dynamic_shapes={"xs": ([n], [n])})
    torch.testing.assert_close(tb.compile(tb.Graph.from_torch(program))(x, y), x + y)
    with pytest.raises(TypeError, match="from_torch"):
        tb.compile(program)


def test_a_branch_on_a_size_is_checked():
    graph = exported(
        lambda x: x + 1 if x.shape[0] % 3 else x - 1, torch.ones(4), sizes=[[Dim.AUTO]]
    )
    model = tb.compile(graph)
    np.testing.assert_array_equal(model(X[:5]), X[:5] + 1)
    with pytest.raises(ValueError, match=r"exported for .*x.shape\[0\] % 3"):
        model(X[:6])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x + torch.rand(3), r"test_graph.py:\d+: a graph cannot hold aten.rand.default"),
        (lambda x: x.nonzero(), "cannot hold aten.nonzero.default"),
        (lambda x: x.add_(1), "writes to the input `x`"),
    ],
)
def test_what_a_graph_cannot_hold_is_named(function, message):
    with pytest.raises(tb.CompileError, match=message):
        exported(function, torch.ones(3))


def test_from_torch_needs_an_exported_program():
    with pytest.raises(TypeError, match=r"what `torch.export.export` returns, not Linear"):
        tb.Graph.from_torch(nn.Linear(1, 1))
