"""Functions that copy a matrix out of a view of a `?x4x6` parameter."""

from collections.abc import Callable
from typing import NamedTuple

import tirbridge as tb

SOURCE = "memref<?x4x6xf32>"


class View(NamedTuple):
    ops: str
    """They end in `%V`, and may use `%n`, the dynamic size, and `%rows`, four times that."""
    type: str
    rows: str
    columns: str
    reference: Callable


VIEWS = {
    "window": View(
        f"%V = memref.subview %X[1, 2, 1] [2, 1, 3] [2, 1, 2] : {SOURCE} to TYPE",
        "memref<2x3xf32, strided<[48, 2], offset: 37>>",
        "%c2",
        "%c3",
        lambda x: x[1:4:2, 2, 1::2],
    ),
    "collapse": View(
        f"%V = memref.collapse_shape %X [[0, 1], [2]] : {SOURCE} into TYPE",
        "memref<?x6xf32>",
        "%rows",
        "%c6",
        lambda x: x.reshape(-1, 6),
    ),
    "expand": View(
        f"""%F = memref.collapse_shape %X [[0, 1, 2]] : {SOURCE} into memref<?xf32>
        %V = memref.expand_shape %F [[0, 1]] output_shape [%n, 24] : memref<?xf32> into TYPE""",
        "memref<?x24xf32>",
        "%n",
        "%c24",
        lambda x: x.reshape(-1, 24),
    ),
    "reshape": View(
        f"""%shape = memref.alloca() : memref<2xindex>
        memref.store %rows, %shape[%c0] : memref<2xindex>
        memref.store %c6, %shape[%c1] : memref<2xindex>
        %V = memref.reshape %X(%shape) : ({SOURCE}, memref<2xindex>) -> TYPE""",
        "memref<?x?xf32>",
        "%rows",
        "%c6",
        lambda x: x.reshape(-1, 6),
    ),
    "strides": View(
        f"""%V = memref.reinterpret_cast %X to offset: [0], sizes: [6, %rows], strides: [1, 6]
        : {SOURCE} to TYPE""",
        "memref<6x?xf32, strided<[1, 6]>>",
        "%c6",
        "%rows",
        lambda x: x.reshape(-1, 6).T,
    ),
}


def through(name, columns=None):
    view = VIEWS[name]
    rows, columns = view.rows, columns or view.columns
    constants = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 6, 24))
    return tb.parse(f"""
    func.func @f(%X: {SOURCE}, %Y: memref<?x?xf32>) {{
      {constants}
      %n = memref.dim %X, %c0 : {SOURCE}
      %rows = arith.muli %n, %c4 : index
      tir.match_shape %Y[{rows}, {columns}] : memref<?x?xf32>
      {view.ops.replace("TYPE", view.type)}
      tir.for serial %i from %c0 extent {rows} step %c1 {{
        tir.for serial %j from %c0 extent {columns} step %c1 {{
          tir.block "copy" (spatial %vi from %c0 extent {rows} = %i,
                            spatial %vj from %c0 extent {columns} = %j) {{
            %x = memref.load %V[%vi, %vj] : {view.type}
            memref.store %x, %Y[%vi, %vj] : memref<?x?xf32>
          }}
        }}
      }}
      return
    }}""")
