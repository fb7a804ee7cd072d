"""Operators that arrive as linalg on tensors."""

import torch

import tirbridge as tb
from families.definition import Operator, show_shape
from families.products import PLAIN, called_on, linear_peers
from families.windows import Window, convolution_peers


def _tensor(*shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


def literal_convolution(channels, size, filters, extent):
    """A convolution that keeps its image's size, and whose weight is an `arith.constant`."""
    pad, image, result = extent // 2, (1, channels, size, size), (1, filters, size, size)
    shape = filters, channels, extent, extent

    def weight():
        return torch.randn(shape, generator=torch.Generator().manual_seed(1))

    def build():
        x, w, y = _tensor(*image), _tensor(*shape), _tensor(*result)
        padded = _tensor(1, channels, size + 2 * pad, size + 2 * pad)
        return tb.from_linalg(f"""
            func.func @main(%x: {x}) -> {y} {{
              %zero = arith.constant 0.0 : f32
              %w = arith.constant dense<"0x{weight().numpy().tobytes().hex()}"> : {w}
              %p = tensor.pad %x low[0, 0, {pad}, {pad}] high[0, 0, {pad}, {pad}] {{
              ^bb0(%n: index, %c: index, %i: index, %j: index):
                tensor.yield %zero : f32
              }} : {x} to {padded}
              %empty = tensor.empty() : {y}
              %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
              %y = linalg.conv_2d_nchw_fchw ins(%p, %w : {padded}, {w}) outs(%zeros : {y}) -> {y}
              return %y : {y}
            }}""")

    return Operator(
        f"linalg {extent}x{extent} convolution {show_shape(*image)} to {filters}, arith.constant",
        {"X": image, "Y": result},
        build,
        lambda x: torch.conv2d(x, weight().double(), padding=pad),
        lambda x: convolution_peers(Window("NCHW", extent, 1, pad), 1, PLAIN, True, x, weight()),
        2 * channels * filters * (size * extent) ** 2,
    )


def reshaped_matmul(batch, length, n, k):
    """A dense layer on tokens, which a `tensor.reshape` of dynamic size puts in rows."""
    x, flat, w, y = _tensor("?", "?", k), _tensor("?", k), _tensor(k, n), _tensor("?", n)
    text = f"""
        func.func @main(%x: {x}, %w: {w} {{tir.name = "W"}}) -> {y} {{
          %zero = arith.constant 0.0 : f32
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %k = arith.constant {k} : index
          %batch = tensor.dim %x, %c0 : {x}
          %length = tensor.dim %x, %c1 : {x}
          %rows = arith.muli %batch, %length : index
          %matrix = tensor.from_elements %rows, %k : tensor<2xindex>
          %flat = tensor.reshape %x(%matrix) : ({x}, tensor<2xindex>) -> {flat}
          %empty = tensor.empty(%rows) : {y}
          %zeros = linalg.fill ins(%zero : f32) outs(%empty : {y}) -> {y}
          %y = linalg.matmul ins(%flat, %w : {flat}, {w}) outs(%zeros : {y}) -> {y}
          return %y : {y}
        }}"""

    def peers(x, w):
        rows = x.flatten(0, 1)
        return called_on(rows, linear_peers(rows, w.T, is_constant=True))

    return Operator(
        f"linalg reshape and matmul {show_shape(batch, length, n, k)}",
        {"X": (batch, length, k), "W": (k, n), "Y": (batch * length, n)},
        lambda: tb.from_linalg(text),
        lambda x, w: x.flatten(0, 1) @ w,
        peers,
        int(2 * batch * length * n * k),
        constants=("W",),
    )
