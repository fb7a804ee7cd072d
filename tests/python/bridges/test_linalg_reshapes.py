"""Reshapes of dynamic size come in as subscripts, and a call checks that their sizes agree."""

import numpy as np
import pytest

import tirbridge as tb
from support.reshaped import Builder, arguments, attention, mlp
from support.running import assert_round_trips


def imported(text):
    f = tb.from_linalg(text)["f"]
    assert_round_trips(f)
    return f


def run(kernel, inputs, shape):
    kernel(*inputs, result := np.full(shape, np.nan, "float32"))
    return result


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layer", [mlp(8, 12), attention(2, 4)], ids=["mlp", "attention"])
def test_a_layer_has_two_symbols_no_check_and_at_last_no_division(layer):
    text, reference = layer
    sch = tb.Schedule(imported(text))
    script = sch.func.script()
    assert "n1" in script
    assert not any(word in script for word in ("n2", "assert", "Select", "copy", "fill"))
    sch.unflatten("root")
    assert not any(word in sch.func.script() for word in ("//", "%", "* n"))
    kernel = tb.compile(sch)
    for sizes in (3, 5), (1, 1), (2, 0):
        inputs = arguments(text, *sizes)
        found = run(kernel, inputs, inputs[0].shape)
        np.testing.assert_allclose(found, reference(*inputs), atol=1e-5)


def reshaping(source, *shape):
    """A string in `shape` is the position of a size of the source."""
    f = Builder(x=source)
    (x,) = f.inputs
    sizes = (x[1][int(n)] if type(n) is str else n for n in shape)
    return f, f.reshape(f.structured("negf", [x], x[1]), *sizes)


@pytest.mark.parametrize("is_result", [True, False])
@pytest.mark.parametrize(
    ("source", "shape", "given"),
    [
        (["b", "n", 6], [-1, 6], (2, 5, 6)),
        (["b", "n", 6], ["0", "1", 2, 3], (2, 5, 6)),
        (["b", "n", 6], ["1", -1], (2, 5, 6)),
        (["b", "n", "c"], ["2", 1, "0", "1"], (2, 5, 3)),
        (["b", 6], [-1, 4], (6, 6)),
        (["b", "n"], [3, -1, 2], (4, 9)),
        ([4, 6], [3, 8], (4, 6)),
    ],
)
@pytest.mark.sampled(5)
def test_a_reshape_is_numpys(source, shape, given, is_result):
    f, y = reshaping(source, *shape)
    function = imported(f.finish(y if is_result else f.structured("abs", [y], y[1])))
    x = np.arange(np.prod(given), dtype="float32").reshape(given)
    expected = x.reshape([given[int(n)] if type(n) is str else n for n in shape])
    sch = tb.Schedule(function)
    sch.unflatten("root")
    for program in function, sch:
        found = run(tb.compile(program), [x], expected.shape)
        np.testing.assert_array_equal(found, -expected if is_result else expected)


@pytest.mark.parametrize(
    ("shape", "given", "result"),
    [([-1, 4], (3, 5), (3, 4)), (["0", "0"], (3, 2), (3, 3)), (["0", "0"], (2, 3), (2, 2))],
)
def test_sizes_that_disagree_are_an_error_before_any_write(shape, given, result):
    f, y = reshaping(["b", "n"], *shape)
    kernel, found = tb.compile(imported(f.finish(y))), np.ones(result, "float32")
    with pytest.raises(Exception, match="reshape differ in size"):
        kernel(np.zeros(given, "float32"), found)
    assert found.all()


def test_a_shape_that_is_data_is_checked():
    f = imported("""
    func.func @f(%x: tensor<?xf32>, %shape: tensor<2xi32>) -> f32 {
      %c1 = arith.constant 1 : index
      %y = tensor.reshape %x(%shape) : (tensor<?xf32>, tensor<2xi32>) -> tensor<?x?xf32>
      %z = tensor.extract %y[%c1, %c1] : tensor<?x?xf32>
      return %z : f32
    }""")
    kernel, x = tb.compile(f), np.arange(12, dtype="float32")
    assert [run(kernel, [x, np.int32(shape)], ()) for shape in ([3, 4], [4, 3])] == [5, 4]
    for shape, cause in ([5, 2], "differ"), ([-3, -4], "negative"), ([12, 1], "out of bounds"):
        with pytest.raises(Exception, match=cause):
            run(kernel, [x, np.int32(shape)], ())


def test_a_maximum_drops_its_unused_index_and_a_broadcast_its_idle_test():
    f = imported("""
    #all = affine_map<(i, k) -> (i, k)>
    #row = affine_map<(i, k) -> (i, 0)>
    func.func @f(%x: tensor<3x?xf32>) -> tensor<3x1xf32> {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c1 : tensor<3x?xf32>
      %low = arith.constant dense<-9.0> : tensor<3x1xf32>
      %none = arith.constant dense<0> : tensor<3x1xindex>
      %r:2 = linalg.generic {indexing_maps = [#all, #row, #row],
                             iterator_types = ["parallel", "reduction"]}
          ins(%x : tensor<3x?xf32>) outs(%low, %none : tensor<3x1xf32>, tensor<3x1xindex>) {
      ^bb0(%own: f32, %best: f32, %at: index):
        %k = linalg.index 1 : index
        %spreads = arith.cmpi eq, %n, %c1 : index
        %from = arith.select %spreads, %c0, %k : index
        %first = tensor.extract %x[%c0, %from] : tensor<3x?xf32>
        %term = arith.addf %own, %first : f32
        %wins = arith.cmpf ogt, %term, %best : f32
        %value = arith.maximumf %term, %best : f32
        %place = arith.select %wins, %k, %at : index
        linalg.yield %value, %place : f32, index
      } -> (tensor<3x1xf32>, tensor<3x1xindex>)
      return %r#0 : tensor<3x1xf32>
    }""")
    assert "Select" not in f.script()
    assert "T.init" in f.script()
    x = np.random.default_rng(0).random((3, 5), "float32")
    np.testing.assert_array_equal(run(tb.compile(f), [x], (3, 1))[:, 0], (x + x[0]).max(1))
