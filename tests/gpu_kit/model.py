"""A small whole model for the kit: an embedding and two layers, on any number of tokens."""

import numpy as np

import tirbridge as tb

_TEXT = """
#all = affine_map<(i, j) -> (i, j)>
#columns = affine_map<(i, j) -> (j)>
#scalar = affine_map<(i, j) -> ()>
!hidden = tensor<?x48xf32>
!rows = tensor<?x32xf32>
func.func @main(%ids: tensor<?xi64> {{tir.name = "ids"}}, %x: !rows {{tir.name = "x"}},
                %scale: tensor<f32> {{tir.name = "scale"}}) -> !rows {{
  %table = arith.constant dense<"0x{table}"> : tensor<20x32xf32>
  %up = arith.constant dense<"0x{up}"> : tensor<32x48xf32>
  %bias = arith.constant dense<"0x{bias}"> : tensor<48xf32>
  %down = arith.constant dense<"0x{down}"> : tensor<48x32xf32>
  %first = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %first : !rows
  %rows = tensor.empty(%n) : !rows
  %hidden = tensor.empty(%n) : !hidden
  %embedded = linalg.generic {{
    indexing_maps = [affine_map<(i, j) -> (i)>, #all, #scalar, #all],
    iterator_types = ["parallel", "parallel"]
  }} ins(%ids, %x, %scale : tensor<?xi64>, !rows, tensor<f32>) outs(%rows : !rows) {{
  ^bb0(%id: i64, %own: f32, %by: f32, %out: f32):
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %found = tensor.extract %table[%row, %column] : tensor<20x32xf32>
    %scaled = arith.mulf %own, %by : f32
    %sum = arith.addf %found, %scaled : f32
    linalg.yield %sum : f32
  }} -> !rows
  %zeros = linalg.fill ins(%zero : f32) outs(%hidden : !hidden) -> !hidden
  %wide = linalg.matmul ins(%embedded, %up : !rows, tensor<32x48xf32>) outs(%zeros : !hidden)
    -> !hidden
  %active = linalg.generic {{
    indexing_maps = [#all, #columns, #all], iterator_types = ["parallel", "parallel"]
  }} ins(%wide, %bias : !hidden, tensor<48xf32>) outs(%hidden : !hidden) {{
  ^bb0(%own: f32, %shift: f32, %out: f32):
    %sum = arith.addf %own, %shift : f32
    %positive = arith.maximumf %sum, %zero : f32
    linalg.yield %positive : f32
  }} -> !hidden
  %y = linalg.matmul ins(%active, %down : !hidden, tensor<48x32xf32>) outs(%embedded : !rows)
    -> !rows
  return %y : !rows
}}"""


def make_weights():
    random = np.random.default_rng(0)
    shapes = {"table": (20, 32), "up": (32, 48), "bias": (48,), "down": (48, 32)}
    return {name: random.standard_normal(shape, "float32") for name, shape in shapes.items()}


def make_graph():
    digits = {name: each.tobytes().hex() for name, each in make_weights().items()}
    return tb.Graph.from_linalg(_TEXT.format(**digits))


def write_model(folder, target):
    tb.compile(make_graph(), target).export(folder / "model.so")
    np.savez(folder / "model.npz", **make_weights())
