"""Small programs that between them use every op of the table.

Each copies some elements of `X` to `Y`, which are 4 by 6. `%c4` is the index 4, `M` is their type,
and `copy i, j -> k, l` loads and stores one element.
"""

import re
from typing import NamedTuple

import numpy as np

M = "memref<4x6xi32>"
X = np.arange(24, dtype="int32").reshape(4, 6)
at = np.s_


class Sample(NamedTuple):
    body: str
    written: object
    """An index into `Y`."""
    values: object
    is_exact: bool = True
    """Whether the analysis knows just which elements it reads and writes."""
    callees: str = ""


def function_text(name, body, parameters="%X: M, %Y: M"):
    count = iter(range(1000))

    def copy(match):
        value = f"%copied{next(count)}"
        source, target = (re.sub(r"\b(?=\w)", "%", each) for each in match.groups())
        return f"{value} = memref.load %X[{source}] : M memref.store {value}, %Y[{target}] : M"

    body = re.sub(r"\bcopy (\w+, \w+) -> (\w+, \w+)", copy, body)
    numbers = sorted(set(re.findall(r"%c(\d+)\b", body)))
    constants = " ".join(f"%c{n} = arith.constant {n} : index" for n in numbers)
    parameters = re.sub(r"%(\w+): M", r'\g<0> {tir.name = "\1"}', parameters)
    text = f"func.func @{name}({parameters}) {{ {constants}\n{body}\nreturn }}\n"
    return re.sub(r"\bM\b", "memref<?x6xi32>" if "match_shape" in body else M, text)


SAMPLES = {
    "blocks": Sample(
        """tir.for serial %i from %c0 extent %c8 step %c1 {
          %r = tir.floordiv %i, %c4 : index
          %q = tir.floormod %i, %c4 : index
          tir.block "B" (spatial %vr from %c0 extent %c2 = %r,
                         reduce %vq from %c0 extent %c4 = %q) {
            tir.init { copy vr, c1 -> vr, c0 }
          }
        }""",
        at[:2, 0],
        X[:2, 1],
    ),
    "launch": Sample(
        'tir.launch_thread "threadIdx.x" %t extent %c4 { copy t, c1 -> t, c2 }', at[:, 2], X[:, 1]
    ),
    "branch": Sample(
        """%n = memref.dim %X, %c0 : M
        tir.match_shape %X[%n] : M
        tir.match_shape %Y[%n] : M
        %ok = arith.cmpi slt, %c1, %n : index
        cf.assert %ok, "too short"
        scf.if %ok { copy c0, c0 -> c1, c1 }""",
        at[1, 1],
        0,
    ),
    "counter": Sample(
        """%K = tir.alloc() : memref<i64>
        %zero = arith.constant 0 : i64 %one = arith.constant 1 : i64 %end = arith.constant 3 : i64
        memref.store %zero, %K[] : memref<i64>
        scf.while : () -> () {
          %k = memref.load %K[] : memref<i64>
          %more = arith.cmpi slt, %k, %end : i64
          scf.condition(%more)
        } do {
          %k = memref.load %K[] : memref<i64>
          %i = arith.index_cast %k : i64 to index
          copy c1, i -> c2, i
          %next = arith.addi %k, %one : i64
          memref.store %next, %K[] : memref<i64>
          scf.yield
        }""",
        at[2, :3],
        X[1, :3],
        is_exact=False,
    ),
    "lanes": Sample(
        """%v = vector.load %X[%c1, %c1] : M, vector<4xi32>
        %f = vector.bitcast %v : vector<4xi32> to vector<4xf32>
        %s = vector.shuffle %f, %f [3, 2, 1, 0] : vector<4xf32>, vector<4xf32>
        %r = vector.bitcast %s : vector<4xf32> to vector<4xi32>
        %least = vector.reduction <minsi>, %v : vector<4xi32> into i32
        %w = vector.insert %least, %r[3] : i32 into vector<4xi32>
        %e = vector.extract %v[0] : i32 from vector<4xi32>
        %b = vector.broadcast %e : i32 to vector<2xi32>
        %p = vector.from_elements %least, %e : vector<2xi32>
        %x = arith.sitofp %b : vector<2xi32> to vector<2xf32>
        %y = arith.sitofp %p : vector<2xi32> to vector<2xf32>
        %d = arith.subf %x, %y : vector<2xf32>
        %z = vector.fma %d, %x, %y : vector<2xf32>
        %back = arith.fptosi %z : vector<2xf32> to vector<2xi32>
        vector.store %w, %Y[%c0, %c0] : M, vector<4xi32>
        vector.store %back, %Y[%c0, %c4] : M, vector<2xi32>""",
        at[0],
        [10, 9, 8, 7, 7, 7],
    ),
    "rows": Sample(
        """%v = vector.load %X[%c2, %c0] : M, vector<12xi32>
        vector.store %v, %Y[%c1, %c0] : M, vector<12xi32>""",
        at[1:3],
        X[2:],
    ),
    "masked": Sample(
        """%on = vector.create_mask %c3 : vector<4xi1>
        %two = vector.constant_mask [2] : vector<4xi1>
        %pad = arith.constant dense<22> : vector<4xi32>
        %v = vector.maskedload %X[%c3, %c4], %two, %pad
          : M, vector<4xi1>, vector<4xi32> into vector<4xi32>
        vector.maskedstore %Y[%c0, %c3], %on, %v : M, vector<4xi1>, vector<4xi32>""",
        at[0, 3:],
        [22, 23, 22],
    ),
    "gathered": Sample(
        """%lane = vector.step : vector<4xindex>
        %five = vector.broadcast %c5 : index to vector<4xindex>
        %apart = arith.muli %lane, %five : vector<4xindex>
        %on = arith.cmpi slt, %apart, %five : vector<4xindex>
        %all = arith.constant dense<true> : vector<4xi1>
        %down = arith.constant dense<[18, 12, 6, 0]> : vector<4xi32>
        %v = vector.gather %X[%c0, %c2][%apart], %all, %down
          : M, vector<4xindex>, vector<4xi1>, vector<4xi32> into vector<4xi32>
        vector.scatter %Y[%c0, %c1][%down], %all, %v
          : M, vector<4xi32>, vector<4xi1>, vector<4xi32>
        vector.maskedstore %Y[%c3, %c5], %on, %v : M, vector<4xi1>, vector<4xi32>""",
        ([3, 2, 1, 0, 3], [1, 1, 1, 1, 5]),
        [2, 7, 12, 17, 2],
    ),
    "transferred": Sample(
        """%pad = arith.constant 10 : i32
        %on = vector.create_mask %c3 : vector<4xi1>
        %v = vector.transfer_read %X[%c1, %c4], %pad : M, vector<4xi32>
        vector.transfer_write %v, %Y[%c2, %c1], %on {in_bounds = [true]} : vector<4xi32>, M""",
        at[2, 1:4],
        [10, 11, 10],
    ),
    "window": Sample(
        """%a = memref.subview %X[1, %c1][2, 3][2, 2]
          : M to memref<2x3xi32, strided<[12, 2], offset: ?>>
        %t = memref.transpose %a (i, j) -> (j, i)
          : memref<2x3xi32, strided<[12, 2], offset: ?>>
          to memref<3x2xi32, strided<[2, 12], offset: ?>>
        %b = memref.subview %Y[1, 4][3, 2][1, 1] : M to memref<3x2xi32, strided<[6, 1], offset: 10>>
        affine.for %i = 0 to 3 { affine.for %j = 0 to 2 {
          %v = affine.load %t[%i, %j] : memref<3x2xi32, strided<[2, 12], offset: ?>>
          affine.store %v, %b[%i, %j] : memref<3x2xi32, strided<[6, 1], offset: 10>>
        } }""",
        at[1:, 4:],
        X[1::2, 1::2].T,
    ),
    "reshaped": Sample(
        """%flat = memref.collapse_shape %X [[0, 1]] : M into memref<24xi32>
        %any = memref.cast %flat : memref<24xi32> to memref<?xi32>
        %same = memref.assume_alignment %any, 4 : memref<?xi32>
        %cube = memref.expand_shape %Y [[0], [1, 2]] output_shape [4, 2, 3]
          : M into memref<4x2x3xi32>
        %rank = memref.rank %X : M
        memref.prefetch %X[%c0, %c0], read, locality<3>, data : M
        %v = memref.load %same[%c17] : memref<?xi32>
        memref.store %v, %cube[%c3, %c1, %rank] : memref<4x2x3xi32>""",
        at[3, 5],
        17,
    ),
    "reinterpreted": Sample(
        """%base, %offset, %sizes:2, %strides:2 = memref.extract_strided_metadata %X
          : M -> memref<i32>, index, index, index, index, index
        %diagonal = memref.reinterpret_cast %base to offset: [1], sizes: [4], strides: [7]
          : memref<i32> to memref<4xi32, strided<[7], offset: 1>>
        scf.for %i = %c0 to %c4 step %c2 {
          %v = memref.load %diagonal[%i] : memref<4xi32, strided<[7], offset: 1>>
          memref.store %v, %Y[%i, %c0] : M
        }""",
        at[::2, 0],
        [1, 15],
    ),
    "by_shape": Sample(
        """%shape = memref.get_global @shape : memref<2xindex>
        %r = memref.reshape %X(%shape) : (M, memref<2xindex>) -> memref<3x8xi32>
        %v = memref.load %r[%c2, %c3] : memref<3x8xi32>
        memref.store %v, %Y[%c0, %c0] : M""",
        at[0, 0],
        19,
        callees='memref.global "private" constant @shape : memref<2xindex> = dense<[3, 8]>',
    ),
    "bytes": Sample(
        """%raw = tir.alloc() : memref<16xi8>
        %all = memref.view %raw[%c0][] : memref<16xi8> to memref<4xi32>
        %end = memref.view %raw[%c8][] : memref<16xi8> to memref<2xi32>
        %v = memref.load %X[%c2, %c2] : M
        memref.store %v, %all[%c3] : memref<4xi32>
        %w = memref.load %end[%c1] : memref<2xi32>
        memref.store %w, %Y[%c0, %c1] : M""",
        at[0, 1],
        14,
    ),
    "heap": Sample(
        """%S = memref.alloc() : M
        %U = memref.alloca() : M
        %T = memref.memory_space_cast %S : M to memref<4x6xi32, 0>
        memref.copy %X, %T : M to memref<4x6xi32, 0>
        memref.copy %S, %U : M to M
        memref.copy %U, %Y : M to M
        memref.dealloc %S : M""",
        at[:],
        X,
    ),
    "atomic": Sample(
        """%v = memref.load %X[%c1, %c2] : M
        %old = memref.atomic_rmw maxs %v, %Y[%c3, %c0] : (i32, M) -> i32""",
        at[3, 0],
        8,
    ),
    "affine": Sample(
        """affine.for %i = 0 to 4 {
          affine.for %j = 1 to min affine_map<(d) -> (6, d + 3)>(%i) step 2 {
            affine.if affine_set<(d0, d1) : (d0 - 1 >= 0, (d0 + d1) mod 2 == 0)>(%i, %j) {
              %v = affine.load %X[%i floordiv 2, %j - 1] : M
              affine.store %v, %Y[%i, %j] : M
            }
          }
        }
        %a = affine.apply affine_map<()[s] -> (s ceildiv 2)>()[%c3]
        %b = affine.min affine_map<()[s] -> (s, 4)>()[%c5]
        %d = affine.max affine_map<()[s] -> (s - 9, 0)>()[%c5]
        copy a, b -> d, d""",
        ([1, 1, 3, 3, 3, 0], [1, 3, 1, 3, 5, 0]),
        [0, 2, 6, 8, 10, 16],
    ),
    "nests": Sample(
        """scf.parallel (%i, %j) = (%c0, %c1) to (%c2, %c6) step (%c1, %c2) { copy i, j -> i, j }
        scf.forall (%i, %j) = (2, 1) to (%c3, 6) step (1, 2) { copy i, j -> i, j }
        affine.parallel (%i, %j) = (3, 1) to (4, min(6, 8)) step (1, 2) { copy i, j -> i, j }""",
        at[:, 1::2],
        X[:, 1::2],
    ),
    "reduced": Sample(
        """%zero = arith.constant 0 : i32
        %most = scf.parallel (%i) = (%c0) to (%c4) step (%c1) init (%zero) -> i32 {
          %v = memref.load %X[%i, %c0] : M
          memref.store %v, %Y[%i, %c0] : M
          scf.reduce(%v : i32) {
          ^step(%a: i32, %b: i32):
            %m = arith.maxsi %a, %b : i32
            scf.reduce.return %m : i32
          }
        }
        memref.store %most, %Y[%c0, %c1] : M""",
        ([0, 1, 2, 3, 0], [0, 0, 0, 0, 1]),
        [0, 6, 12, 18, 18],
    ),
    "scopes": Sample(
        """scf.for %i = %c0 to %c3 step %c1 {
          scf.index_switch %i
          case 1 { scf.execute_region { copy i, c1 -> i, c1
            scf.yield }
            scf.yield }
          default { memref.alloca_scope { copy i, c0 -> i, c0 }
            scf.yield }
        }""",
        ([0, 1, 2], [0, 1, 0]),
        [0, 7, 12],
    ),
    "called": Sample(
        "func.call @row(%Y, %X, %c2) : (M, M, index) -> ()",
        at[2, :3],
        X[1, :3],
        callees=function_text(
            "row",
            "scf.for %j = %c0 to %c3 step %c1 { copy c1, j -> i, j }",
            "%Y: M, %X: M, %i: index",
        ).replace("func.func", "func.func private"),
    ),
    "exits": Sample(
        """tir.for serial %i from %c0 extent %c9 step %c1 {
          %is_last = arith.cmpi sge, %i, %c3 : index
          scf.if %is_last { tir.break }
          %is_skipped = arith.cmpi eq, %i, %c1 : index
          scf.if %is_skipped { tir.continue }
          copy i, c0 -> i, c0
        }
        %has_ptx = tir.has_ptx
        scf.if %has_ptx { tir.return }
        %is_done = arith.cmpi slt, %c1, %c3 : index
        scf.if %is_done { tir.return }
        copy c3, c3 -> c3, c3""",
        ([0, 2], [0, 0]),
        [0, 12],
        is_exact=False,
    ),
    "swapped": Sample(
        """%v = memref.load %X[%c1, %c2] : M
        %blank = arith.constant -1 : i32
        %old = tir.atomic_cas %blank, %v, %Y[%c3, %c1] : M
        %was = memref.atomic_rmw maxs %v, %Y[%c3, %c2] : (i32, M) -> i32
        tir.print [""]""",
        at[3, 1:3],
        8,
    ),
    "chosen": Sample(
        """%S = tir.alloc() : M
        %v = memref.load %X[%c0, %c3] : M
        %first = arith.index_cast %v : i32 to index
        %is = arith.cmpi eq, %first, %c3 : index
        %Z = arith.select %is, %Y, %S : M
        memref.store %v, %Z[%c1, %c1] : M""",
        at[1, 1],
        3,
        is_exact=False,
    ),
}
