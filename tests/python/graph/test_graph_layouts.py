"""Images keep their channels last between kernels, and come out as they would without that."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import tirbridge as tb
from tirbridge.graph.driver import compile_graph
from tirbridge.graph.lowering import lower_graph
from tirbridge.ir.context import parse_text

NET = """
!image = tensor<{n}x16x6x5xf32>
!half = tensor<{n}x16x3x2xf32>
func.func @net(%x: tensor<{n}x3x6x5xf32>, %w: tensor<16x3x3x3xf32>, %v: tensor<16x32x1x1xf32>)
    -> ({types}) {{
  %zero = arith.constant 0.0 : f32
  %low = arith.constant -1.0e30 : f32
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<{n}x3x6x5xf32>
  %p = tensor.pad %x low[0, 0, 1, 1] high[0, 0, 1, 1] {{
  ^bb0(%i: index, %j: index, %k: index, %l: index):
    tensor.yield %zero : f32
  }} : tensor<{n}x3x6x5xf32> to tensor<{n}x3x8x7xf32>
  %e = tensor.empty({size}) : !image
  %z = linalg.fill ins(%zero : f32) outs(%e : !image) -> !image
  %a = linalg.conv_2d_nchw_fchw ins(%p, %w : tensor<{n}x3x8x7xf32>, tensor<16x3x3x3xf32>)
    outs(%z : !image) -> !image
  %b = linalg.max ins(%a, %z : !image, !image) outs(%e : !image) -> !image
  %c = tensor.concat dim(1) %a, %b : (!image, !image) -> tensor<{n}x32x6x5xf32>
  %d = linalg.conv_2d_nchw_fchw ins(%c, %v : tensor<{n}x32x6x5xf32>, tensor<16x32x1x1xf32>)
    outs(%b : !image) -> !image
  %h = tensor.empty({size}) : !half
  %l = linalg.fill ins(%low : f32) outs(%h : !half) -> !half
  %window = tensor.empty() : tensor<2x2xf32>
  %m = linalg.pooling_nchw_max {{strides = dense<2> : tensor<2xi64>}}
    ins(%d, %window : !image, tensor<2x2xf32>) outs(%l : !half) -> !half
  return {results} : {types}
}}
"""


def net(batch, results="%m", types="!half"):
    text = NET.format(n=batch, size="%n" * (batch == "?"), results=results, types=types)
    return parse_text(text, None)


def shapes_of(module, target="cpu"):
    return [buffer.shape for buffer in lower_graph(module, [1, 2], tb.Target(target)).main.buffers]


@pytest.mark.parametrize(("batch", "count"), [(1, 1), ("?", 3)])
def test_an_image_that_is_also_a_result_stays_plain(batch, count):
    x, w, v = torch.randn(count, 3, 6, 5), torch.randn(16, 3, 3, 3), torch.randn(16, 32, 1, 1)
    a = functional.conv2d(x, w, padding=1)
    d = functional.conv2d(torch.cat([a, a.relu()], 1), v) + a.relu()
    compiled = compile_graph(net(batch, "%m, %b", "!half, !image"), [1, 2], tb.Target())
    results = compiled.bind([w.numpy(), v.numpy()])(x)
    for result, expected in zip(results, [functional.max_pool2d(d, 2), a.relu()], strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-4)


def test_channels_stay_last_from_the_first_convolution_to_the_result():
    shapes = [shape for shape in shapes_of(net(2)) if len(shape) == 4 and shape[0] == 2]
    assert shapes[:2] == [(2, 3, 6, 5), (2, 16, 3, 2)]
    assert {*shapes[2:]} == {(2, 6, 5, 16), (2, 6, 5, 32)}


def test_a_gpu_keeps_the_plain_layout():
    assert (2, 32, 6, 5) in shapes_of(net(2), "cuda")
